"""An agent for each protocol, and one with a scripted model to set them against."""

import os

from benchmarks.agents import LIMITS, act, all_rounds_played, checked
from roundsman import Agent, Model, Price


def agent_on(protocol: str, path: str) -> Agent:
    url, price = os.environ["PROVIDER_URL"] + path, Price(input=1, output=2)
    model = Model(f"{protocol}:bench", base_url=url, price=price, context_window=200_000)
    return Agent(protocol, model=model, tools=[act], done_when=all_rounds_played, limits=LIMITS)


scripted = checked
responses = agent_on("openai", "/v1")
chat = agent_on("openai-chat", "/v1")
messages = agent_on("anthropic", "")
