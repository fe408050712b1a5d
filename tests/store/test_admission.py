from roundsman.store.redis.connection import run_blocking


def ids(messages):
    return [message.run_id for message in messages]


def test_runs_are_admitted_as_slots_allow_by_priority_and_then_by_age(bench):
    first, second, last = bench.submit(), bench.submit(), bench.submit(priority=-1)
    urgent = bench.submit(priority=5)
    assert bench.tick() == []
    bench.beat(slots=2)
    assert ids(bench.tick()) == [urgent.id, first.id]
    assert bench.tick() == []
    bench.beat(slots=2, worker="w2")
    assert ids(bench.tick()) == [second.id, last.id]


def test_a_submit_wakes_the_dispatcher(bench):
    wake = bench.db.key("wake")
    assert not run_blocking(bench.db.await_signal(wake, 0))
    bench.submit()
    assert run_blocking(bench.db.await_signal(wake, 0))


def test_a_lost_message_is_sent_again_ever_less_often(bench):
    bench.submit()
    sent_at = []
    for second in range(60):
        bench.beat()
        sent_at += [second] * len(bench.tick())
        bench.clock.advance(1000)
    assert sent_at == [0, 3, 9, 21, 45]


def test_a_message_that_waits_behind_busy_slots_is_not_sent_again(bench):
    bench.submit(), bench.submit()
    bench.beat(slots=2)
    working, _waiting = bench.tick()
    lease = bench.lease(working)
    for _ in range(30):
        bench.beat(lease, slots=1)
        assert bench.tick(after_ms=1000) == []


def test_a_message_in_a_dead_workers_own_queue_is_sent_again_though_all_slots_are_busy(bench):
    bench.submit(), bench.submit()
    bench.beat(slots=2)
    busy, stranded = map(bench.lease, bench.tick())
    journal = bench.journal(stranded)
    assert run_blocking(journal.send(journal.prepare("sent", queue="default"))).outcome == "sent"
    bench.beat(busy, slots=1)
    bench.tick(after_ms=3000)
    assert run_blocking(bench.store.runs.header(stranded.id)).place == "queued"


def test_a_run_that_is_put_back_frees_its_slot_and_returns(bench):
    first, second = bench.submit(), bench.submit()
    bench.beat(slots=1)
    run_blocking(bench.store.schedule.put_back(bench.lease(*bench.tick())))
    assert ids(bench.tick()) == [second.id]
    bench.beat(slots=2)
    assert ids(bench.tick(after_ms=50)) == [first.id]


def test_an_agent_is_gone_only_after_the_grace_period(bench):
    bench.beat(slots=0)
    run = bench.submit()
    bench.tick(after_ms=3_000_000)
    assert run.packet() is None
    bench.tick(after_ms=600_000)
    assert (run.packet().reason, run.packet().options) == ("fatal_error", ["resume", "close"])


def test_a_run_that_loses_every_lease_is_ended_without_a_worker(bench):
    run = bench.submit()
    bench.beat()
    leases = 0
    while messages := bench.tick():
        leases += bool(bench.lease(*messages))
        bench.clock.advance(6000)
        bench.beat()
    assert (leases, run.packet().reason) == (20, "fatal_error")
