"""A shop's returns desk: a batch of tickets that wait for customers and parcels, and a digest.

It needs no model key. Start the fleet, and then the backend in another terminal:

    roundsman up examples/returns.py
    python examples/returns.py
"""

from pydantic import BaseModel

from roundsman import (
    Agent,
    Call,
    Client,
    RunHandle,
    RunView,
    Say,
    Schedule,
    Scripted,
    ToolContext,
    WaitFor,
    ask_user,
    tool,
)

TICKETS = {"77": "The lamp came broken.", "78": "The chair is too small.", "79": "Wrong colour."}


class Parcel(BaseModel):
    intact: bool


@tool(effect="idempotent", cost_usd=0.05)
def collect(ctx: ToolContext, order: str) -> WaitFor:
    """Have the carrier collect an order, and wait until the warehouse has it."""
    # A real carrier would be given ctx.run_id to quote in its webhook, and ctx.idempotency_key.
    return WaitFor("parcel", timeout_s=3 * 86400, result=Parcel)


def play_the_model(run: RunView) -> Call | Say:
    match [action.result for action in run.actions]:
        case []:
            return Call("ask_user", question="Which order do you mean?")
        case [str(order)]:
            return Call("collect", order=order)
        case [order, {"intact": intact}]:
            return Say(f"{order} is back, {'intact' if intact else 'damaged'}.")
        case _:
            return Say("Nobody replied in time.")


returns = Agent("returns", model=Scripted(play_the_model), tools=[ask_user, collect])

digest = Agent(
    "digest",
    model=Scripted([Say("Good morning. All returns are dealt with.")]),
    schedules=[Schedule("0 7 * * 1-5", "Write the digest.", tz="Europe/Oslo", name="morning")],
)


def play_customer_and_warehouse(run: RunHandle, ticket: str) -> None:
    """In a real shop, a chat page and a webhook's handler would do this, days apart."""
    for event in run.events():
        if event.type == "waiting" and event.data["kind"] == "question":
            print(f"Ticket {ticket}: {event.data['question']}")
            run.answer(f"A-{ticket}")
        elif event.type == "waiting":
            run.signal("parcel", {"intact": ticket != "77"}, idempotency_key="scan-1")


def main() -> None:
    with Client() as client:
        jobs = [{"prompt": text, "tags": {"ticket": ticket}} for ticket, text in TICKETS.items()]
        batch = client.submit_batch("returns", jobs, max_cost_usd=1)
        for ticket in TICKETS:
            (newest,) = client.runs(tags={"ticket": ticket}, limit=1)
            play_customer_and_warehouse(client.run(newest.id), ticket)
        print(f"The batch spent ${batch.wait().spend_usd:.2f}.")
        for packet in batch.packets():
            print(f"Ticket {packet.tags['ticket']}: {packet.output}")
        print(client.fire_schedule("digest:morning").wait().output)  # with no wait for 07:00


if __name__ == "__main__":
    main()
