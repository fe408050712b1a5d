"""Connections are few and short-lived, and no child outlives its worker."""

import asyncio
import subprocess
import threading
from contextlib import suppress

import psutil

from roundsman import MCP, Call
from roundsman.runtime.settings import Settings
from roundsman.store.store import Store
from roundsman_worker.tools.credentials import Credentials
from roundsman_worker.tools.mcp.listing import list_all_tools
from roundsman_worker.tools.mcp.server import Server
from tests.integration.mcp.credentials import ACME
from tests.integration.mcp.plain_server import text
from tests.support.processes import ROUNDSMAN, Fleet, until


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def test_the_longest_idle_connection_makes_room(fleet_of, plain):
    fleet = fleet_of([Call("plain_do")], plain(max_connections=2))
    for tenant in "abac":
        fleet.run("Go.", tenant=tenant)
    a, b, a_again, c = plain.calls()
    assert a == a_again
    assert [is_running(pid) for pid in (a, b, c)] == [True, False, True]
    fleet.close()
    assert not any(map(is_running, (a, c)))


def test_an_idle_connection_closes_and_the_next_call_opens_another(fleet_of, plain, site):
    steps = [Call("plain_do"), Call("s_do")]
    fleet = fleet_of(steps, plain(idle_s=0.2), MCP("s", url=site.url, idle_s=0.2))
    fleet.run("Go.")
    until(lambda: not is_running(plain.calls()[0]) and not site.sessions, "them to close")
    assert [(a.status, a.attempts) for a in fleet.run("Go.").actions] == [("succeeded", 1)] * 2


def test_a_command_that_died_while_idle_leaves_no_doubt(fleet_of, plain):
    steps = [Call("plain_look"), Call("plain_do")]
    fleet = fleet_of(steps, plain(rules={"do": {"approval": True}}))
    packet = fleet.run("Go.")
    psutil.Process(pid := plain.calls()[0]).kill()
    until(lambda: not psutil.pid_exists(pid), "its death")
    assert fleet.resolve(packet, "approve").actions[1].status == "succeeded"


def test_reads_share_a_connection_and_run_together(play, site):
    everyone = threading.Barrier(4, timeout=30)

    def answer(arguments):
        everyone.wait()
        return text(str(arguments["n"]))

    site.call = answer
    declared = MCP("s", url=site.url, effect="read", max_connections=1)
    packet = play([[Call("s_look", n=n) for n in range(4)]], declared)
    assert [action.result for action in packet.actions] == ["0", "1", "2", "3"]
    assert len(site.asked("initialize")) == 1


def test_more_tenants_than_connections_take_turns(site, server):
    async def crowd():
        store = Store.open(settings)
        shop = Server(MCP("s", url=site.url, max_connections=3), Credentials(store, settings), ())
        try:
            return await asyncio.gather(
                *(shop.ask(t, list_all_tools, connect_s=60) for t in tenants)
            )
        finally:
            await shop.close()
            await store.close()

    tenants = "abcdefghij"
    settings, open_at_once = Settings(redis_url=server.url), []
    site.before = lambda seen: open_at_once.append(len(site.sessions))
    assert [len(tools) for tools in asyncio.run(crowd())] == [2] * 10
    assert max(open_at_once) <= 3
    assert (len(site.asked("initialize")), site.sessions) == (10, set())


def test_a_worker_killed_in_mid_call(server, tmp_path, plain):
    with Fleet(server, tmp_path, app="tests.integration.mcp.app", lease_s=2) as fleet:
        fleet.env["CALLS"] = str(tmp_path / "calls")
        command = [*ROUNDSMAN, "vault", "set", "acme", "plain"]
        subprocess.run(command, input=ACME.encode(), env=fleet.env, check=True)
        workers = fleet.start(workers=2)
        run = fleet.client.submit("clerk", "Go.", tenant="acme")
        child = psutil.Process(until(plain.calls, "the call")[0])
        (grandchild,) = until(child.children, "the server's own child")

        next(worker for worker in workers if worker.popen.pid == child.ppid()).kill()
        until(lambda: not is_running(child.pid) and not is_running(grandchild.pid), "their death")
        packet = run.wait(60)
        assert (packet.reason, plain.calls()) == ("effect_unknown", [child.pid])

        fleet.client.resolve(packet.id, "settle", by="on-call", happened=True)
        assert run.wait(60).reason == "end_turn"
        assert next(worker for worker in workers if worker.alive).stop() == 0
        assert not is_running(plain.calls()[1])
    assert "sEcReT" not in server.stored_text() + "".join(worker.log for worker in workers)
