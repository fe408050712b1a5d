"""Work on many items shares its round trips to Redis. These tests count them."""

import asyncio

import pytest

from roundsman import StoreUnavailable
from roundsman.store.redis.clock import Clock
from roundsman.store.redis.connection import AsyncConnection, BlockingConnection, run_blocking
from roundsman.store.redis.database import AT_ONCE, Database
from roundsman.store.redis.durability import DurabilityCheck, NotDurable
from tests.support.round_trips import counted_round_trips

MANY = 3 * AT_ONCE


@pytest.fixture(params=["blocking", "async"])
def on_database(request, own_server):
    """Runs a function of a `Database`, on each kind of connection."""
    is_async = request.param == "async"
    connection = (AsyncConnection if is_async else BlockingConnection.to)(own_server.url)

    async def use(work):
        try:
            await connection.call_durably("PING")
            return await work(Database(connection, "test", Clock()))
        finally:
            await connection.close()

    return lambda work: (asyncio.run if is_async else run_blocking)(use(work))


def test_each_item_gets_its_own_replies_however_many_steps_it_takes(on_database):
    async def count_all(db):
        async def count_to(number):
            return [await db.call("INCR", f"n{number}") for _ in range(number % 4)]

        with counted_round_trips() as trips:
            return await db.each(count_to, range(MANY)), len(trips)

    counts, trips = on_database(count_all)

    assert counts == [list(range(1, number % 4 + 1)) for number in range(MANY)]
    assert trips <= 3 * 3 + 2


def test_work_within_work_shares_round_trips_too(on_database):
    async def echo_all(db):
        async def row(tens):
            return await db.each(lambda units: db.call("ECHO", 10 * tens + units), range(10))

        with counted_round_trips() as trips:
            return await db.each(row, range(10)), len(trips)

    rows, trips = on_database(echo_all)

    assert [int(cell) for row in rows for cell in row] == list(range(100))
    assert trips <= 4


def test_an_error_lets_those_that_have_begun_finish_and_starts_no_more(on_database, own_server):
    async def fail_one(db):
        async def two_steps(number):
            await db.call("SADD", "begun", number)
            if number == 1:
                raise ValueError("the second")
            await db.call("SADD", "done", number)

        await db.each(two_steps, range(MANY))

    with pytest.raises(ValueError, match="the second"):
        on_database(fail_one)

    assert own_server.redis.scard("begun") == AT_ONCE
    assert own_server.redis.scard("done") == AT_ONCE - 1


def test_a_write_among_reads_still_waits_to_be_durable(on_database, monkeypatch):
    async def refuse(*_):
        raise NotDurable("No replica has it.")

    async def write_one(db):
        monkeypatch.setattr(DurabilityCheck, "confirm", refuse)
        calls = [db.connection.call, db.connection.call_durably, db.connection.call]
        await db.each(lambda call: call("SET", "a", 1), calls)

    with pytest.raises(NotDurable):
        on_database(write_one)


def test_an_outage_is_reported_as_one(on_database, own_server):
    async def lose_the_server(db):
        own_server.kill()
        await db.each(lambda number: db.call("ECHO", number), range(MANY))

    with pytest.raises(StoreUnavailable):
        on_database(lose_the_server)
