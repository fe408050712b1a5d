"""The usual agent, and one that waits for a signal and has a schedule."""

from roundsman import Agent, Call, Say, Schedule, Scripted, WaitFor, tool
from tests.support.fleet_app import doer  # noqa: F401 (it is served too)


@tool(effect="read")
def parcel() -> WaitFor:
    return WaitFor("parcel", result=str)


porter = Agent(
    "porter",
    model=Scripted([Call("parcel"), Say("It came.")]),
    tools=[parcel],
    schedules=[Schedule("* * * * * *", "Mind the door.", name="door")],
)
