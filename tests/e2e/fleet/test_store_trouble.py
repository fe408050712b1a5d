"""A Redis that restarts, stalls, fills up, may evict, or has a replica that lags."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from roundsman import Rejected
from tests.support.processes import Fleet, http_get, until


def refusal(fleet):
    with pytest.raises(Rejected) as refused:
        fleet.submit()
    return refused.value.code


def assert_no_process_starts(fleet, *told):
    for process in (fleet.spawn("worker", fleet.app), fleet.spawn("dispatcher", "--port", "0")):
        assert process.popen.wait(60) == 1
        (line,) = process.log.splitlines()
        assert all(words in line for words in told), line


def test_a_fleet_and_its_clients_ride_out_two_restarts(own_server, tmp_path, world):
    with Fleet(own_server, tmp_path) as fleet, ThreadPoolExecutor(1) as thread:
        (worker,) = fleet.start("--health-port", "0")
        port = worker.await_log("health probe ready")["port"]

        def await_health(status):
            until(lambda: http_get(port, "/healthz")[0] == status, f"health to be {status}")

        await_health(200)
        run = fleet.submit(["pay", {"before": "down"}], ["pay", {"n": 2}])
        waiter = thread.submit(run.wait, 90)
        until(lambda: world.seen("began") and own_server.blocked_in("xread"))

        own_server.kill()
        await_health(503)
        world.open("down")
        until(lambda: world.seen("effect"))
        own_server.start()
        until(lambda: own_server.blocked_in("blmpop"), "the worker to consume again")
        own_server.kill()
        await_health(503)
        own_server.start()

        assert fleet.submit(["pay", {}]).wait(timeout=60).reason == "end_turn"
        await_health(200)
        packet = waiter.result()
        assert [(action.result, action.attempts) for action in packet.actions] == [("done", 1)] * 2
        assert (packet.reason, len(world.seen("effect", run.id))) == ("end_turn", 2)


def test_a_stall_of_two_leases_costs_only_a_dead_worker_its_runs(own_server, tmp_path, world):
    with Fleet(own_server, tmp_path, lease_s=2) as fleet:
        (doomed,) = fleet.start()
        orphan = fleet.submit(["put", {"after": "thawed"}])
        until(lambda: world.seen("effect"))
        doomed.signal(signal.SIGTERM)  # so that it takes no more
        doomed.await_log("draining")
        fleet.add_worker()
        runs = [fleet.submit(["pay", {"after": "thawed"}]) for _ in range(40)]
        until(lambda: len(world.seen("effect")) == 41)

        own_server.signal(signal.SIGSTOP)
        doomed.kill()
        time.sleep(4)
        own_server.signal(signal.SIGCONT)
        until(lambda: fleet.history(orphan.id, "taken_over"), "the dead worker's run")
        world.open("thawed")
        assert {run.wait(timeout=30).reason for run in (orphan, *runs)} == {"end_turn"}
        assert fleet.metric("roundsman_takeovers_total") == 1


def test_on_a_full_store_runs_keep_their_leases_and_results_and_wait_for_room(
    own_server, tmp_path, world
):
    with Fleet(own_server, tmp_path, lease_s=2) as fleet:
        fleet.start()
        early = fleet.submit(["pay", {"before": "nearly full"}], ["pay", {"n": 2}])
        waits, cancelled = (
            fleet.submit(["pay", {"before": "full"}], ["pay", {"n": 2}]) for _ in range(2)
        )
        until(lambda: len(world.seen("began")) == 3)

        own_server.redis.setrange("ballast", 30_000_000, "x")
        used = own_server.redis.info("memory")["used_memory"]
        own_server.redis.config_set("maxmemory", round(used / 0.85))
        assert refusal(fleet) == "store_full"
        world.open("nearly full")
        assert early.wait(timeout=30).reason == "end_turn"

        own_server.redis.config_set("maxmemory", used // 2)
        assert refusal(fleet) == "store_full"
        expires_ms = fleet.due_ms(waits.id)
        until(lambda: fleet.due_ms(waits.id) > expires_ms + 2000, "renewals for a whole lease")
        world.open("full")
        until(lambda: fleet.metric("roundsman_runs_ready") == 2, "both to be queued again")
        for run in (waits, cancelled):
            assert [entry["result"] for entry in fleet.history(run.id, "closed")] == ["done"]
            assert len(world.seen("began", run.id)) == len(fleet.history(run.id, "attempted")) == 1
        assert cancelled.cancel()
        assert cancelled.wait(timeout=30).reason == "user_cancel"
        assert waits.packet() is None

        own_server.redis.delete("ballast")
        assert waits.wait(timeout=60).reason == "end_turn"
        assert len(world.seen("effect", waits.id)) == 2
        assert (len(fleet.client.runs()), fleet.metric("roundsman_takeovers_total")) == (3, 0)


def test_an_evicting_store_takes_no_new_job_or_process(own_server, tmp_path, world):
    with Fleet(own_server, tmp_path) as fleet:
        fleet.start()
        run = fleet.submit(["pay", {"before": "evicts"}])
        own_server.redis.config_set("maxmemory-policy", "allkeys-lru")
        assert refusal(fleet) == "store_evicts"

        assert_no_process_starts(fleet, "allkeys-lru", "noeviction")
        own_server.redis.config_set("maxmemory-policy", "noeviction")
        world.open("evicts")
        assert run.wait(timeout=30).reason == "end_turn"


def test_with_appendonly_off_no_process_starts_and_no_tool_writes_until_it_is_on(
    own_server, tmp_path, world
):
    with Fleet(own_server, tmp_path) as fleet:
        (worker,) = fleet.start()
        run = fleet.submit(["look", {"after": "off"}], ["pay", {}])
        until(lambda: world.seen("effect"))
        own_server.redis.config_set("appendonly", "no")
        world.open("off")
        told = worker.await_log("the store could lose writes, so work waits")
        assert "appendonly yes" in told["error"]
        assert refusal(fleet) == "store_not_durable"

        assert_no_process_starts(fleet, "appendonly yes", "ROUNDSMAN_ASSUME_DURABLE")
        assert len(world.seen("began")) == len(fleet.client.runs()) == 1
        own_server.redis.config_set("appendonly", "yes")
        assert run.wait(timeout=30).reason == "end_turn"
        assert len(world.seen("effect")) == 2


def test_an_unsafe_tool_waits_for_its_intent_to_reach_a_replica(
    own_server, replica, tmp_path, world
):
    with Fleet(own_server, tmp_path) as fleet:
        fleet.start()
        run = fleet.submit(["look", {"after": "lagging"}], ["pay", {"before": "checked"}])
        until(lambda: world.seen("effect"))
        replica.signal(signal.SIGSTOP)
        world.open("lagging")
        until(lambda: own_server.blocked_in("wait") or len(world.seen("began")) == 2)
        caught_up_at = time.time()
        replica.signal(signal.SIGCONT)

        (began,) = until(lambda: world.seen("began")[1:])
        _, intent = fleet.history(run.id, "attempted")
        assert began["at"] >= caught_up_at
        until(lambda: intent in fleet.history(run.id, server=replica))
        world.open("checked")
        assert run.wait(timeout=30).reason == "end_turn"
