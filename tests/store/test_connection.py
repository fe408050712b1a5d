"""The connection that batches commands, under the loops and the trouble that users bring."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from roundsman import Client, StoreUnavailable
from roundsman.store.redis.connection import AsyncConnection, BlockingConnection, run_blocking
from roundsman.store.redis.routing import RETRIES
from tests.store.slow_link import SlowLink
from tests.support.processes import until


def test_it_serves_one_loop_after_another_and_several_at_once_and_leaves_no_socket(server):
    connection = AsyncConnection(f"{server.url}?client_name=many-loops")

    async def echo(text):
        return await asyncio.gather(connection.call("ECHO", text), connection.wait("ECHO", text))

    with ThreadPoolExecutor(3) as threads:
        echoes = list(threads.map(lambda n: asyncio.run(echo(str(n))), range(12)))
    assert echoes == [[str(n)] * 2 for n in range(12)]
    until(lambda: "many-loops" not in {each["name"] for each in server.redis.client_list()})


def test_a_task_can_still_clean_up_when_its_loop_shuts_down(server):
    connection, said = AsyncConnection(server.url), []

    async def chatter():
        try:
            await connection.call("ECHO", "cut off")
        finally:
            said.append(await asyncio.wait_for(connection.call("ECHO", "goodbye"), 10))

    async def leave():
        return asyncio.create_task(chatter())

    asyncio.run(leave())
    assert said == ["goodbye"]


def test_each_caller_gets_its_own_answer_through_cancels_refusals_and_cut_connections(own_server):
    connection = AsyncConnection(own_server.url)

    async def ask(n):
        await asyncio.sleep(n % 10 / 1000)
        if n == 104:
            own_server.redis.client_kill_filter(_type="normal", skipme=True)
        if n % 7 == 0:
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        return await connection.call("NONSENSE" if n % 5 == 0 else "ECHO", n)

    async def ask_all():
        return await asyncio.gather(*map(ask, range(300)), return_exceptions=True)

    for n, answer in enumerate(asyncio.run(ask_all())):
        if n % 7 == 0:
            assert isinstance(answer, asyncio.CancelledError)
        elif n % 5 == 0:
            assert f"'{n}'" in str(answer)
        else:
            assert answer == str(n)


def test_a_server_that_keeps_hanging_up_is_tried_only_a_few_times():
    tries = []

    async def main():
        def hang_up(_, writer):
            tries.append(writer.close())

        async with await asyncio.start_server(hang_up, "127.0.0.1") as listener:
            port = listener.sockets[0].getsockname()[1]
            with pytest.raises(StoreUnavailable):
                await AsyncConnection(f"redis://:password@127.0.0.1:{port}").call("PING")

    asyncio.run(main())
    assert len(tries) == 1 + RETRIES


def test_a_value_may_take_longer_than_the_time_out_while_it_keeps_moving(server):
    value = "é" * 1_000_000

    async def both_ways(call):
        return await call("ECHO", value) == value

    with SlowLink(server.port, bytes_per_s=1_300_000) as link, ThreadPoolExecutor(3) as threads:
        url = f"{link.url}?socket_timeout=1"
        blocking, connection = BlockingConnection.to(url), AsyncConnection(url)
        echoes = [
            threads.submit(run_blocking, both_ways(blocking.call)),
            threads.submit(asyncio.run, both_ways(connection.call)),
            threads.submit(asyncio.run, both_ways(connection.wait)),
        ]
        assert [echo.result() for echo in echoes] == [True] * 3
        run_blocking(blocking.close())


def test_small_commands_overtake_large_ones_and_large_replies(server):
    key, value = f"large-{os.urandom(4).hex()}", "x" * 3_000_000
    server.redis.set(key, value, ex=100)

    async def main(connection):
        commands = [
            ("ECHO", "before"),
            *[("GET", key)] * 6,
            *[("ECHO", value)] * 6,
            ("ECHO", "after"),
        ]
        before, *large, after = [asyncio.create_task(connection.call(*each)) for each in commands]
        assert (await before, await after) == ("before", "after")
        assert await connection.call("ECHO", "later") == "later"
        assert not any(each.done() for each in large)
        link.bytes_per_s = float("inf")
        assert await asyncio.gather(*large) == [value] * 12

    with SlowLink(server.port, bytes_per_s=50_000) as link:
        asyncio.run(main(AsyncConnection(link.url)))


def test_a_server_that_is_frozen_for_longer_than_the_time_out_costs_only_retries(own_server):
    async def main(connection):
        await connection.call("PING")
        own_server.signal(signal.SIGSTOP)
        asyncio.get_running_loop().call_later(1.6, own_server.signal, signal.SIGCONT)
        calls = [connection.call, connection.call_durably] * 300
        return await asyncio.gather(*(call("ECHO", n) for n, call in enumerate(calls)))

    echoes = asyncio.run(main(AsyncConnection(f"{own_server.url}?socket_timeout=1")))
    assert echoes == [str(n) for n in range(600)]


def test_a_client_with_no_fleet_is_told_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setenv("ROUNDSMAN_HOME", str(tmp_path))
    with pytest.raises(StoreUnavailable, match=r"roundsman up APP.*ROUNDSMAN_REDIS_URL"):
        Client().agents()
