"""What a web process does with a fleet. It is run as a script, with only the client installed."""

import asyncio

from agents import greeter, returns

from roundsman import AsyncClient, Client, Rejected

RESULTS = ["A1", {"weight_kg": 2}, "$100 for A1"]


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except Rejected as error:
        return error.code


def blocking(client):
    run = client.submit(returns.name, "It came broken.", tenant="acme", tags={"order": "A1"})
    for event in run.events():
        if event.type == "waiting" and event.data["kind"] == "question":
            run.answer("A1")
        elif event.type == "waiting":
            assert refusal(run.signal, "parcel", {"weight_kg": "some"}) == "invalid_payload"
            run.signal("parcel", {"weight_kg": 2})
    packet = run.wait()
    assert packet.id in [each.id for each in client.handoffs()]
    assert refusal(client.resolve, packet.id, "approve", by="ann", arguments={"usd": "all"})
    client.resolve(packet.id, "approve", by="ann", arguments={"order": "A1", "usd": 100})
    assert [action.result for action in run.wait(final=True).actions] == RESULTS
    assert "refund" in repr(run.trace())
    assert run.id in [each.id for each in client.runs(tags={"order": "A1"})]
    run.export("run.json")

    batch = client.submit_batch(greeter.name, [{"prompt": "Hi."}] * 2, max_cost_usd=1)
    assert batch.wait().by_reason == {"end_turn": 2}
    assert [each.id for each in client.schedules()] == ["greeter:leap"]


async def awaiting():
    async with AsyncClient() as client:
        run = await client.submit(returns.name, "It came broken.")
        await run.signal("parcel", {"weight_kg": 2})
        async for event in run.events():
            if event.type == "waiting" and event.data["kind"] == "question":
                await run.answer("A1")
        packet = await run.wait()
        await client.resolve(packet.id, "approve", by="ann", arguments={"order": "A1", "usd": 100})
        assert [action.result for action in (await run.wait(final=True)).actions] == RESULTS


with Client() as client:
    blocking(client)
asyncio.run(awaiting())
print("done")
