import pytest

from roundsman import Action
from roundsman.core import log
from roundsman.core.log.transcript import ToolCall, Turn
from roundsman.core.rules import endings
from roundsman.store.formats import dump
from roundsman.store.redis.connection import run_blocking
from roundsman.store.runs.journal import Fenced, Journal, OverBudget, read_run
from tests.store.conftest import LEASE_MS, ticking


def hold(micros):
    terms = {"input_bound": 1, "max_output_tokens": 1, "size": log.RequestSize()}
    return log.ModelRequested(origin="model", hold_micros=micros, **terms)


def write(journal, *entries, place="leased"):
    journal.extend(entries)
    return run_blocking(journal.send(journal.prepare(place))).cancelled_by


def test_a_doubled_or_stale_message_gets_no_lease(bench):
    bench.submit()
    bench.beat()
    (message,) = bench.tick()
    lease = bench.lease(message)
    assert bench.lease(message, "w2") is None
    write(bench.journal(lease), log.InstructionAdded(text="hi", by="code"), place="sent")
    assert bench.lease(message, "w2") is None
    assert bench.lease(message._replace(version=2), "w2").version == 2


def test_a_lease_lasts_while_it_is_renewed_and_is_fenced_once_taken_over(bench):
    lease = bench.leased()
    journal = bench.journal(lease)
    for _ in range(3):
        assert bench.tick(after_ms=5999) == []
        assert bench.beat(lease).lost == []

    bench.clock.advance(6000)
    bench.beat(worker="w2")
    (message,) = bench.tick()
    assert bench.beat(lease).lost == [lease.token]
    with pytest.raises(Fenced):
        write(journal, hold(1))
    taken = bench.lease(message, "w2")
    assert (taken.lost_by, taken.crashes, taken.version) == ("w1", 1, 1)
    assert taken.token != lease.token


@pytest.mark.parametrize("stalls_ms", [[8000], [600_000], [5000, 7000, 3000]])
def test_a_stall_of_the_store_costs_a_live_worker_no_lease(bench, stalls_ms):
    lease = bench.leased()
    ticking(bench, 1500)
    for stall_ms in stalls_ms:
        assert bench.tick(after_ms=stall_ms, next_within_ms=1000) == []
    assert ticking(bench, 2000) == []
    assert bench.beat(lease).lost == []


def test_a_heartbeat_that_was_sent_before_a_lease_and_a_stall_does_not_end_it(bench):
    lease = bench.leased()
    ticking(bench, 500)
    bench.clock.advance(8000)
    bench.beat()
    assert ticking(bench, 1000) == []
    assert bench.beat(lease).lost == []


def test_a_commit_is_fenced_if_the_record_that_it_follows_was_lost(bench, server):
    run = bench.submit()
    keys = [bench.db.key(kind, run.id) for kind in ("run", "log")]
    synced = {key: server.redis.dump(key) for key in keys}

    def opened():
        return run_blocking(Journal.open(bench.store, run.id))

    write(opened(), hold(1))
    has_read_it = opened()
    for key, dumped in synced.items():
        server.redis.restore(key, 0, dumped, replace=True)
    write(opened(), hold(2))
    with pytest.raises(Fenced):
        write(has_read_it, hold(3))


def test_a_worker_that_died_in_a_stall_is_taken_over_soon_after(bench):
    lease = bench.leased()
    ticking(bench, 500)
    bench.tick(after_ms=8000, next_within_ms=1000)
    ticking(bench, 5500)
    bench.beat(worker="w2")
    assert bench.lease(*ticking(bench, 500), "w2").lost_by == "w1"
    assert bench.beat(lease).lost == [lease.token]


def test_a_lease_that_a_healthy_worker_dropped_expires_on_time(bench):
    bench.leased()
    sent = []
    for _ in range(5):
        bench.beat()
        run_blocking(bench.store.fleet.vouch("w1", LEASE_MS, is_running=True))
        sent += ticking(bench, 1500)
    assert len(sent) == 1


def test_nobody_writes_to_a_leased_run_without_its_token(bench):
    lease = bench.leased()
    with pytest.raises(Fenced):
        write(run_blocking(Journal.open(bench.store, lease.id)), hold(1))


def test_a_cancel_reaches_the_lease_holder_and_fences_out_nothing(bench):
    lease = bench.leased()
    journal = bench.journal(lease)
    assert bench.client.run(lease.id).cancel()
    assert run_blocking(bench.store.fleet.await_cancel("w1", 1))
    assert bench.beat(lease).cancelled == [(lease.token, "a client")]
    assert write(journal, log.InstructionAdded(text="a result", by="code")) == "a client"


def test_a_cancel_that_loses_the_race_with_a_handoff_still_ends_the_run(bench):
    lease = bench.leased()
    journal, run = bench.journal(lease), bench.client.run(lease.id)
    run.cancel()
    journal.extend(endings.end(journal.run, endings.CRASH_LOOP, 0))
    write(journal, place="ended")
    assert run.packet() is None
    bench.tick()
    assert (run.packet().reason, bench.client.handoffs()) == ("user_cancel", [])


def test_the_store_itself_refuses_a_hold_past_the_cap(bench):
    lease = bench.leased(limits={"max_cost_usd": 1})
    with pytest.raises(OverBudget):
        write(bench.journal(lease), hold(1_000_001))
    assert write(bench.journal(lease), hold(1_000_000)) is None


def test_the_intent_to_start_a_child_is_written_durably(bench):
    """If Redis lost it and kept the lease, the child would start with no call to answer to."""
    journal = bench.journal(bench.leased())
    call = ToolCall(id="call_1", name="helper", arguments={"task": "Help."})
    journal.add(log.ModelResponded(round=1, turn=Turn(parts=(call,), origin="model")))
    assert not journal.prepare("leased").durable
    journal.add(log.ChildRequested(action_id="1-1"))
    assert journal.prepare("leased").durable


def test_a_hold_under_a_shared_cap_is_written_durably(bench, monkeypatch):
    """If Redis lost it, another run could be granted the same money."""
    lease = bench.leased()
    monkeypatch.setattr(bench.db.connection, "call", lambda *_: pytest.fail("not durable"))
    grant = run_blocking(bench.store.tenants.reserve(lease, committed=0, least=5, most=5))
    assert (grant.outcome, grant.micros) == ("ok", 5)


def test_scripts_that_are_sent_twice_act_once(bench):
    bench.send_everything_twice()
    run = bench.submit()
    bench.beat()
    bench.tick()  # its second answer is empty, so the message is lost
    del bench.db.connection.call, bench.db.connection.call_durably
    (message,) = bench.tick(after_ms=3000)

    bench.send_everything_twice()
    journal = bench.journal(bench.lease(message))
    write(journal, hold(5))
    run_blocking(journal.append_live_text(1, dump(log.Deltas(pieces=(("text_delta", "once"),)))))
    journal.extend(endings.end(journal.run, endings.CRASH_LOOP, 0))
    write(journal, place="ended")
    bench.client.resolve(run.packet().id, "close", by="on-call")

    assert [info.id for info in bench.client.runs()] == [run.id]
    assert [e.type for e in run.events()] == ["text_delta", "reset", "error", "transition", "done"]
    counters = run_blocking(bench.store.fleet.stats()).counters
    assert counters["runs_ended", "a", "fatal_error"] == 1
    assert counters["handoffs_open", "a", "fatal_error"] == 0
    assert counters["spend_micros", "a", "retry"] == 5


def test_a_cached_run_catches_up_and_is_dropped_if_the_log_took_another_course(bench):
    lease = bench.leased()
    old = run_blocking(read_run(bench.store, lease.id))
    write(bench.journal(lease), hold(7))
    assert run_blocking(read_run(bench.store, lease.id, old)).run is old.run
    assert old.run.budget.held_micros == 7

    stray = run_blocking(read_run(bench.store, lease.id))._replace(op="elsewhere")
    stray.run.budget.held_micros = 999
    assert run_blocking(read_run(bench.store, lease.id, stray)).run.budget.held_micros == 7


def test_a_silent_worker_may_still_act_for_the_time_out_unless_its_exit_was_seen(bench):
    store = bench.store

    def may_still_act(worker):
        write = Action.model_construct(
            id="1-1", attempts=1, child_id=None, running_on=worker, timeout_s=60
        )
        return bool(run_blocking(store.runs.still_running("run_1", [write])))

    for worker in ("cut off", "exited"):
        run_blocking(store.fleet.vouch(worker, 6000, is_running=True))
    run_blocking(store.fleet.report_exit("exited"))
    store.clock.advance(65_000)
    assert (may_still_act("cut off"), may_still_act("exited")) == (True, False)
    store.clock.advance(2000)
    assert not may_still_act("cut off")


def test_a_commit_renews_a_lease_that_expired_before_its_worker_knew_of_it(bench):
    journal = bench.journal(bench.leased())
    bench.clock.advance(LEASE_MS + 1)
    journal.add(journal.run.changed_to("deciding", "asking the model"))
    run_blocking(journal.commit("leased"))
    bench.beat()  # it was put together before the lease's reply was read
    assert bench.tick() == []
    assert len(bench.tick(after_ms=LEASE_MS - 1)) == 0
    bench.beat()
    assert len(bench.tick(after_ms=2)) == 1
