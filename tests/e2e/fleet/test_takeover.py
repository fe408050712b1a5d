"""Workers that die, sleep or leave in the middle of a call."""

import signal

from tests.support.processes import Fleet, until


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


def test_a_worker_whose_loop_is_blocked_leaves_the_messages_to_the_others(new_fleet, world):
    new_fleet.start(workers=2)
    blocker = new_fleet.submit(["block_the_loop", {"after": "unblocked"}])
    until(lambda: world.seen("effect", blocker.id))
    other = new_fleet.submit(*[["pay", {"n": n}] for n in range(10)])
    assert other.wait(timeout=40).reason == "end_turn"
    world.open("unblocked")
    assert blocker.wait(timeout=30).reason == "end_turn"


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


def test_a_drained_worker_hands_back_no_message_whose_round_it_played(new_fleet, world):
    (worker,) = new_fleet.start()
    runs = [new_fleet.submit(["pay", {"after": "all"}], limits={"max_rounds": 1}) for _ in range(5)]
    until(lambda: len(world.seen("effect")) == len(runs))
    worker.signal(signal.SIGTERM)
    worker.await_log("draining")
    world.open("all")

    assert worker.popen.wait(30) == 0
    assert new_fleet.server.redis.llen(f"{new_fleet.prefix}.rounds.default") == 0


def test_a_drain_that_runs_out_leaves_its_calls_and_their_secrets_to_a_takeover(new_fleet, world):
    password = "tulip-48213-anvil"
    (old,) = new_fleet.start(ROUNDSMAN_DRAIN_S="0.2", MODEL_KNOWS=password)
    unsafe = new_fleet.submit(["pay", {"after": "never"}])
    secret = new_fleet.submit(["sign_in", {"after": "gone"}])
    until(lambda: world.seen("effect") and world.seen("signed in"))
    new = new_fleet.add_worker()
    assert old.stop() == 1
    assert old.logged("drain ran out of time")[0]["rounds"] == 2
    world.open("gone")

    assert (unsafe.wait(timeout=30).reason, len(world.seen("effect"))) == ("effect_unknown", 1)
    assert secret.wait(timeout=30).reason == "end_turn"
    # The new worker's model never knew the password: it can only have come sealed, in the log.
    assert [(fact["pid"], fact["password"]) for fact in world.seen("signed in")] == [
        (worker.popen.pid, password) for worker in (old, new)
    ]
    stored = new_fleet.server.stored_text()
    assert secret.id in stored
    assert password not in stored + old.log + new.log


def test_a_worker_killed_with_its_children_is_taken_over_when_its_lease_expires(
    server, tmp_path, world
):
    with Fleet(server, tmp_path) as fleet:
        (doomed,) = fleet.start(own_group=True)
        run = fleet.submit(["run_child", {}])
        until(lambda: world.seen("began"))
        fleet.add_worker()
        doomed.kill()
        expires_ms, killed_by_ms = fleet.due_ms(run.id), server.now_ms()
        packet = run.wait(timeout=60)

        (takeover,) = fleet.history(run.id, "taken_over")
        assert expires_ms <= killed_by_ms + 6000
        assert takeover["at_ms"] >= expires_ms
        assert f":{doomed.popen.pid}:" in takeover["worker"]
        assert (packet.reason, packet.actions[0].result) == ("end_turn", 2)
