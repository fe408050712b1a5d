"""The shared test agent, one that hands its whole job to it, and one with awkward tools."""

from roundsman import Agent, Call, Say, Scripted, WaitFor, ask_user, tool
from tests.support.fleet_app import doer, follow_data, held_at


@tool(effect="unsafe", approval=True, timeout_s=0.1)
def ship(gate: str, carrier: str = "post"):
    held_at(gate)
    return f"shipped by {carrier}"


@tool(effect="read")
def sprawl(chars: int):
    return "x" * chars


@tool(effect="read")
def count():
    return WaitFor("counted", result=int)


boss = Agent("boss", model=Scripted([Call("doer", task="go"), Say("all done")]), tools=[doer])

shipper = Agent("shipper", model=Scripted(follow_data), tools=[ship, sprawl, ask_user, count])
