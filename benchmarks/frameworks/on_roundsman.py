"""The agent on Roundsman. Its tool has no rule, so each call is "unsafe", the dearest kind."""

import os

from benchmarks.agents import LIMITS
from benchmarks.frameworks.agent import STREAM, new_agent
from benchmarks.work import MODEL_URL
from roundsman import Agent, Model, Price
from roundsman.harnesses.pydantic_ai import PydanticAI

model = Model(
    f"openai-chat:{STREAM}",
    base_url=f"{os.environ[MODEL_URL]}/v1",
    price=Price(input=1, output=2),
    context_window=200_000,
)
hosted = Agent("hosted", model=model, harness=PydanticAI(new_agent()), limits=LIMITS)
