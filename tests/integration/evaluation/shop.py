"""A small agent to store runs of, and to change. `DONE` lists whatever its tools really did."""

from roundsman import Agent, Call, Limits, Say, Scripted, ToolError, tool
from roundsman_kit import evaluate

DONE = []


@tool(effect="read")
def find(order: str, detailed: bool = False) -> dict:
    """Find an order."""
    DONE.append(("find", order))
    if order == "none":
        raise ToolError("There is no such order.")
    return {"order": order, "look": len(DONE)}


@tool(effect="unsafe", approval=lambda usd: usd > 100)
def refund(order: str, usd: float, note: str = "") -> str:
    """Refund an order."""
    DONE.append(("refund", order, usd))
    return f"Refunded {usd:g}."


FIND, SAY = Call("find", order="A"), Say("Done.")


def pay(usd=20, **more):
    return Call("refund", order="A", usd=usd, **more)


def clerk(*steps, tools=(find, refund), name="clerk", model=None, **terms):
    limits = {limit: terms.pop(limit) for limit in Limits.model_fields if limit in terms}
    model = model or Scripted([*steps, SAY])
    return Agent(name, model=model, tools=list(tools), limits=Limits(**limits), **terms)


def evaluated(fleet, agent, **options):
    """The evaluation, which must have called no real tool unless it may make reads."""
    before = list(DONE)
    found = evaluate(agent, client=fleet.client, **{"max_cost_usd": 1} | options)
    assert before == DONE or options.get("live_reads")
    return found


def compared(fleet, agent, **options):
    (only,) = evaluated(fleet, agent, **options).runs
    return only


def keep(seen):
    """A check that passes, and appends the stored run's outcome and then the rerun's."""
    return [lambda outcome: seen.append(outcome) is None]


def results(outcome):
    return [action.result or action.error for action in outcome.actions]
