"""The worker's app for a long run: one framework's agent, as the conformance suite builds it."""

import importlib
import os

from benchmarks.frameworks.growth import FRAMEWORK, SUPPORT
from benchmarks.work import MODEL_URL, random_text
from roundsman import Agent, Limits, Model, Price


async def act(turn: int) -> str:
    """Do one thing."""
    return random_text()


model = Model(
    "anthropic:long",
    base_url=os.environ[MODEL_URL],
    price=Price(input=0, output=0),
    context_window=1_000_000,
)
harness = importlib.import_module(f"{SUPPORT}.{os.environ[FRAMEWORK]}").harness([act])
hosted = Agent("hosted", model=model, harness=harness, limits=Limits(max_rounds=10_000))
