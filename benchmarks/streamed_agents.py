"""The work as Roundsman agents that call the loopback model: one for each stream and protocol."""

import os

from benchmarks.agents import LIMITS, act, all_rounds_played, checked, plain
from benchmarks.work import MODEL_URL, STREAMS
from roundsman import Agent, Model, Price

__all__ = ["checked", "plain"]

for protocol in ("openai", "openai-chat", "anthropic"):
    for stream in STREAMS:
        url = os.environ[MODEL_URL] + ("" if protocol == "anthropic" else "/v1")
        terms = {"base_url": url, "price": Price(input=1, output=2), "context_window": 200_000}
        name, model = f"{protocol}.{stream}", Model(f"{protocol}:{stream}", **terms)
        globals()[name] = Agent(name, model=model, tools=[act], limits=LIMITS)

streamed = Agent(
    "streamed",
    model=globals()["openai-chat.long"].model,
    tools=[act],
    limits=LIMITS,
    done_when=all_rounds_played,
)
"""Its runs complete, where the others stop at their limit of rounds with an open handoff."""
