"""The agents of the tests on real processes."""

import os

from roundsman import Agent, Limits, Model, Price, Say, Scripted
from tests.support.fleet_app import look

URL = os.environ["CONTEXT_PROVIDER"]
TERMS = {"price": Price(input=1, output=2), "context_window": 100_000}

thinker = Agent(
    "thinker",
    model=Model("anthropic:first", base_url=URL, **TERMS),
    fallback=[Model("openai:second", base_url=f"{URL}/v1", **TERMS)],
    tools=[look],
)

echo = Agent(
    "echo",
    model=Scripted(lambda run: Say(" ".join(run.messages) or "Nothing.")),
    limits=Limits(max_rounds=2),
)
