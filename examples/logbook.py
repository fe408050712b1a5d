"""An agent that reads a logbook over twice the size of its model's window.

    export OPENAI_API_KEY=...
    roundsman run examples/logbook.py logbook "What did the ferry lose in the storm?"

LOGBOOK_MODEL     openai:NAME, openai-chat:NAME or anthropic:NAME
LOGBOOK_BASE_URL  your own server, which is taken to cost nothing
"""

import os
import random

from roundsman import Agent, Ask, Limits, Model, Price, RunView, ToolError, tool

PAGES = 16
DAYS_PER_PAGE = 20
WINDOW_TOKENS = 4096
"""Small on any model, so that compaction has work to do."""

WEATHER = ("calm and clear", "grey and still", "warm and hazy", "cold and bright", "mild and damp")
CARGO = ("timber", "sheep", "flour", "bicycles", "apples", "bricks", "parcels", "wool")
PORTS = ("Northwick", "Gull Point", "Saltby", "Fairhaven", "Herring Bay")
INCIDENT = "A storm struck at noon, and the ferry lost its brass bell."


@tool(effect="read")
def read_page(number: int) -> str:
    """Read one page of the ferry's logbook.

    Args:
        number: The page, from 1.
    """
    if not 1 <= number <= PAGES:
        raise ToolError(f"The pages are 1 to {PAGES}.")
    days = range((number - 1) * DAYS_PER_PAGE + 1, number * DAYS_PER_PAGE + 1)
    text = "\n".join(map(entry, days))
    if number == PAGES:
        return f"{text} {INCIDENT}\nThis is the last page."
    return f"{text}\nThe logbook goes on. Now call read_page with number {number + 1}."


def entry(day: int) -> str:
    pick = random.Random(day).choice
    return (
        f"Day {day}. The morning was {pick(WEATHER)}. The ferry carried {pick(CARGO)} to "
        f"{pick(PORTS)}, and came home in the evening with {pick(CARGO)}."
    )


class AskAgainAtTheEnd:
    """A harness: by the last page, a small model has lost sight of the question."""

    def propose(self, run: RunView) -> Ask:
        at_the_end = run.actions and run.actions[-1].arguments == {"number": PAGES}
        return Ask(say=run.prompt if at_the_end else None)


def chosen_model() -> Model:
    base_url = os.environ.get("LOGBOOK_BASE_URL")
    return Model(
        os.environ.get("LOGBOOK_MODEL") or "openai:gpt-6.2-sol",
        base_url=base_url,
        price=Price(input=0, output=0) if base_url else None,
        context_window=WINDOW_TOKENS,
        max_output_tokens=400,
    )


logbook = Agent(
    "logbook",
    model=chosen_model(),
    instructions=(
        "The answer is in the logbook. Call read_page for one page at a time, starting with 1, "
        "until you have read the last page. Then answer in one sentence."
    ),
    tools=[read_page],
    harness=AskAgainAtTheEnd(),
    limits=Limits(max_rounds=2 * PAGES, max_cost_usd=1),
)
