"""Real workers whose tools hang, hog the GIL or use up the open files."""

import signal
import time

import psutil
import pytest

from roundsman_worker.process.identity import is_known_dead, new_worker_name
from tests.support.processes import Fleet, http_get, until
from tests.support.provider import Answer, Provider

APP = "tests.e2e.fleet.strained_app"


@pytest.fixture
def fleet(server, tmp_path):
    with Fleet(server, tmp_path, APP, lease_s=2) as fleet:
        yield fleet


def watchdog_of(worker):
    return psutil.Process(worker.await_log("worker ready")["watchdog"])


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def await_replacement(worker):
    until(lambda: len(worker.logged("worker ready")) == 2 or not worker.alive, "a replacement")
    assert worker.alive, worker.log


@pytest.mark.long
def test_a_clogged_worker_fails_its_probe_and_replaces_itself(fleet, world):
    (worker,) = fleet.start("--threads", "4", "--health-port", "0")
    port = worker.await_log("health probe ready")["port"]
    payer = fleet.submit(["wait_for", {"gate": "clogged"}], ["pay", {}])
    until(lambda: world.seen("began"))
    fleet.submit(["hang", {}, 3])
    until(lambda: http_get(port, "/healthz")[0] == 503, "the probe to fail")
    later = fleet.submit(["pay", {}])
    assert "clogged" in worker.await_log("replacing this worker")["why"]
    assert world.seen("asked", later.id) == []
    world.open("clogged")

    await_replacement(worker)
    assert [run.wait(timeout=30).reason for run in (payer, later)] == ["end_turn"] * 2
    assert len(world.seen("effect")) == 2
    assert fleet.metric("roundsman_takeovers_total") == 0


@pytest.mark.long
def test_hung_calls_are_bounded_and_nothing_that_hangs_outlasts_sigterm(fleet, world):
    (worker,) = fleet.start("--threads", "4", LIFESPAN_HANGS="1")
    watchdog = watchdog_of(worker)
    run = fleet.submit(["hang", {}, 16])
    until(lambda: len(fleet.history(run.id, "attempt_ended")) >= 4)

    assert worker.stop() == 0
    assert len(world.seen("hung")) == 4
    outcomes = [entry["outcome"] for entry in fleet.history(run.id, "attempt_ended")]
    assert (len(outcomes), outcomes.count("timed_out")) == (16, 4)  # the rest never started
    assert len(worker.logged("worker ready")) == 1
    until(lambda: has_ended(watchdog), "the watchdog to end")


@pytest.mark.long
def test_up_replaces_its_clogged_worker(fleet, world):
    up = fleet.spawn("up", APP, "--port", "0", "--threads", "2")
    until(lambda: "Console: " in up.log or not up.alive)
    fleet.submit(["hang", {}])
    await_replacement(up)
    assert fleet.submit(["pay", {}]).wait(timeout=30).reason == "end_turn"
    assert up.stop() == 0


@pytest.mark.long
def test_tools_that_hog_the_gil_cost_no_lease(fleet, world):
    fleet.start()
    holder = fleet.submit(["hold_the_gil", {"seconds": 4}])
    assert holder.wait(timeout=60).reason == "end_turn"
    spinners = [fleet.submit(["spin", {"until": time.time() + 3}, 16]) for _ in range(4)]
    assert {run.wait(timeout=60).reason for run in spinners} == {"end_turn"}
    assert fleet.metric("roundsman_takeovers_total") == 0


@pytest.mark.long
def test_a_worker_outlives_its_watchdog_and_is_killed_once_its_loop_is_dead(fleet, world):
    (worker,) = fleet.start(LOOP_DEAD_S="4")
    watchdog_of(worker).kill()
    await_replacement(worker)

    watchdog = psutil.Process(worker.logged("worker ready")[1]["watchdog"])
    watchdog.terminate()  # as its whole group is, when the worker is told to drain
    fleet.submit(["hold_the_gil", {"seconds": 120}])
    name = until(lambda: [*fleet.server.redis.hkeys(fleet.key("workers"))])[-1].decode()
    until(lambda: fleet.server.redis.exists(fleet.key("process", name)))
    assert worker.popen.wait(60) == -signal.SIGKILL
    until(lambda: has_ended(watchdog), "the watchdog to end")
    assert not fleet.server.redis.exists(fleet.key("process", name))


@pytest.mark.long
def test_a_worker_knows_that_the_one_it_replaced_is_dead():
    ours = new_worker_name()
    assert not is_known_dead(ours)
    assert is_known_dead(f"{ours.rpartition(':')[0]}:before")


@pytest.mark.long
def test_a_worker_whose_tools_use_up_its_files_keeps_its_store_and_its_models(
    own_server, tmp_path, world
):
    with Provider() as provider, Fleet(own_server, tmp_path, APP, lease_s=2) as fleet:
        provider.play([Answer("Done.")])
        env = {"OPEN_FILES": "256", "PROVIDER_URL": provider.url, "ROUNDSMAN_DRAIN_S": "30"}
        (worker,) = fleet.start("--health-port", "0", **env)
        port = worker.await_log("health probe ready")["port"]
        assert 32 <= worker.await_log("worker ready")["slots"] <= 128

        write = fleet.submit(["wait_for", {"gate": "cut"}])
        chat = fleet.client.submit("chat", "go", data="cut")
        until(lambda: len(world.seen("began")) == 2)
        hog = fleet.submit(["use_up_files", {"until": "freed"}])
        until(lambda: http_get(port, "/healthz") == (503, "out of open files\n"))
        own_server.redis.client_kill_filter(_type="normal")
        world.open("cut")
        until(lambda: fleet.history(write.id, "closed"), "the write's result to be stored")
        until(lambda: chat.packet() or fleet.history(chat.id, "ask_failed"), "the model call")
        assert fleet.history(chat.id, "ask_failed") == []
        world.open("freed")

        assert [each.wait(timeout=30).reason for each in (write, chat, hog)] == ["end_turn"] * 3
        assert fleet.metric("roundsman_takeovers_total") == 0

        leak = fleet.submit(["use_up_files", {"until": "leaked", "leak": True}], ["pay", {}])
        until(lambda: http_get(port, "/healthz")[0] == 503)
        world.open("leaked")
        await_replacement(worker)
        assert leak.wait(timeout=30).reason == "end_turn"
