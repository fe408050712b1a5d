"""The connection that batches commands, under the loops and the trouble that users bring."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from roundsman import Client, StoreUnavailable
from roundsman.store.connection import AsyncConnection
from roundsman.store.route import RETRIES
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


def test_a_client_with_no_fleet_is_told_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setenv("ROUNDSMAN_HOME", str(tmp_path))
    with pytest.raises(StoreUnavailable, match=r"roundsman up APP.*ROUNDSMAN_REDIS_URL"):
        Client().agents()
