"""Workers that die, sleep or leave in the middle of a call."""

import signal

from tests.support.processes import until


def test_a_killed_workers_calls_go_on_by_their_effect_class(new_fleet, world):
    (doomed,) = new_fleet.start()
    steps = {
        "read": ["look", {"after": "kill"}],
        "idempotent": ["put", {"after": "kill"}],
        "unsafe": ["pay", {"after": "kill"}],
        "landed": ["pay_checked", {"after": "kill"}],
        "not landed": ["pay_checked", {"before": "kill"}],
    }
    runs = {
        name: new_fleet.client.submit("doer", "go", data=[step]) for name, step in steps.items()
    }
    until(lambda: len(world.seen("began")) == 5 and len(world.seen("effect")) == 4)
    new_fleet.add_worker()
    doomed.kill()
    world.open("kill")

    def outcome(run):
        packet = run.wait(timeout=30)
        keys = [effect["key"] for effect in world.seen("effect", run.id)]
        assert set(keys) == {packet.actions[0].idempotency_key}
        assert [ask["round"] for ask in world.seen("asked", run.id)].count(1) == 1
        return packet.reason, packet.actions[0].status, len(keys)

    assert {name: outcome(run) for name, run in runs.items()} == {
        "read": ("end_turn", "succeeded", 2),
        "idempotent": ("end_turn", "succeeded", 2),
        "unsafe": ("effect_unknown", "unknown", 1),
        "landed": ("end_turn", "succeeded", 1),
        "not landed": ("end_turn", "succeeded", 1),
    }
    assert new_fleet.metric("roundsman_takeovers_total") == 5


def test_a_paused_worker_is_fenced_out_and_its_result_is_shown_as_late(new_fleet, world):
    (paused,) = new_fleet.start()
    run = new_fleet.client.submit("doer", "go", data=[["pay_checked", {"before": "pause"}]])
    until(lambda: world.seen("began"))
    new_fleet.add_worker()
    paused.signal(signal.SIGSTOP)
    packet = run.wait(timeout=30)
    assert packet.reason == "effect_unknown"  # it has not happened, but it still may

    version = run.info().version
    world.open("pause")
    paused.signal(signal.SIGCONT)
    (late,) = until(lambda: run.packet().late_results)
    assert (late.action_id, late.result) == (packet.actions[0].id, "done")
    assert (run.info().version, len(world.seen("effect"))) == (version, 1)


def test_a_tool_that_sleeps_or_blocks_for_three_leases_keeps_its_lease(new_fleet, world):
    new_fleet.start(workers=2)
    runs = [
        new_fleet.client.submit("doer", "go", data=[[name, {"seconds": 6}]])
        for name in ("sleep", "block_the_loop")
    ]
    for run in runs:
        assert run.wait(timeout=60).reason == "end_turn"
        assert [ask["round"] for ask in world.seen("asked", run.id)] == [1, 2]
        assert len(world.seen("effect", run.id)) == 1
    assert new_fleet.metric("roundsman_takeovers_total") == 0


def test_on_sigterm_a_worker_finishes_its_call_and_takes_nothing_more(new_fleet, world):
    (old,) = new_fleet.start()
    steps = [["pay", {"before": "drain"}], ["pay", {"n": 2}]]
    run = new_fleet.client.submit("doer", "go", data=steps)
    until(lambda: world.seen("began"))
    new = new_fleet.add_worker()
    old.signal(signal.SIGTERM)
    old.await_log("draining")

    others = [
        new_fleet.client.submit("doer", "go", data=[["sleep", {"seconds": 2.5}]]) for _ in range(6)
    ]
    assert {other.wait(timeout=30).reason for other in others} == {"end_turn"}
    world.open("drain")
    assert run.wait(timeout=30).reason == "end_turn"
    assert old.popen.wait(30) == 0

    by_old = [effect for effect in world.seen("effect") if effect["pid"] != new.popen.pid]
    assert [effect["key"] for effect in by_old] == [f"{run.id}-1-1"]
    assert [entry["pid"] for entry in world.seen("left")] == [old.popen.pid]
    assert new_fleet.metric("roundsman_takeovers_total") == 0
    assert all(line.startswith("{") for line in old.log.splitlines())
