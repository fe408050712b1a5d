"""`TestFleet.async_client`, as an application's async routes use it."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from roundsman import Agent, Say, Scripted
from roundsman_kit import TestFleet

NOW = datetime(2030, 1, 1, tzinfo=UTC)
greeter = Agent("greeter", model=Scripted([Say("Hello.")]))


def test_routes_can_await_endings_at_once():
    async def route(client):
        run = await client.submit("greeter", "Hi.")
        return (await run.wait(timeout=30)).output

    async def requests(client):
        return await asyncio.gather(*(route(client) for _ in range(5)))

    with TestFleet(greeter) as fleet:
        assert asyncio.run(requests(fleet.async_client)) == ["Hello."] * 5


def test_a_route_can_stream_events_and_await_a_batch():
    async def route(client):
        run = await client.submit("greeter", "Hi.")
        events = [event.type async for event in run.events()]
        batch = await client.submit_batch("greeter", [{"prompt": "Hi."}], max_cost_usd=1)
        return events[-1], (await batch.wait(timeout=30)).live

    with TestFleet(greeter) as fleet:
        assert asyncio.run(route(fleet.async_client)) == ("done", 0)


def test_the_clock_runs_while_a_route_waits_but_does_not_skip():
    async def route(client, delay_s, timeout):
        run = await client.submit("greeter", "Hi.", start_at=NOW + timedelta(seconds=delay_s))
        return (await run.wait(timeout=timeout)).output

    with TestFleet(greeter, now=NOW) as fleet:
        assert asyncio.run(route(fleet.async_client, 0.5, 30)) == "Hello."
        with pytest.raises(TimeoutError):
            asyncio.run(route(fleet.async_client, 3600, 0.05))
