"""An application's agents. Both its web process and its workers import them."""

from pydantic import BaseModel

from roundsman import Agent, Call, Say, Schedule, Scripted, WaitFor, ask_user, tool


class Parcel(BaseModel):
    weight_kg: float


@tool(effect="read")
def await_return(order: str) -> WaitFor:
    """Wait until the parcel is back."""
    return WaitFor("parcel", result=Parcel)


@tool(effect="unsafe", approval=True)
def refund(order: str, usd: int) -> str:
    """Refund an order."""
    return f"${usd} for {order}"


STEPS = [
    Call("ask_user", question="Which order?"),
    Call("await_return", order="A1"),
    Call("refund", order="A1", usd=250),
    Say("Refunded."),
]

returns = Agent("returns", model=Scripted(STEPS), tools=[ask_user, await_return, refund])
greeter = Agent(
    "greeter",
    model=Scripted([Say("Hello.")]),
    schedules=[Schedule("0 0 7 29 2 *", "Greet the leap day.", tz="Europe/Oslo", name="leap")],
)
