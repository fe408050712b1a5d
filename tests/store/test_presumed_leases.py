"""A worker may begin a run's next round unasked, and then its first write takes the lease."""

import pytest

from roundsman import Model
from roundsman.core import log
from roundsman.store.journal import Fenced, Journal, read_run
from roundsman.store.redis.connection import finish
from roundsman_worker.round.heartbeat import FRESH_MS, MAX_RENEWAL_GAP_S
from tests.store.conftest import LEASE_MS

TAKER = {"name": "w1", "lease_ms": LEASE_MS}


class Presumed:
    """A run whose first round is over, as its worker sees it when the next message comes."""

    def __init__(self, bench):
        first = bench.leased()
        last = bench.journal(first)
        finish(last.commit("sent"))
        self.bench, self.run = bench, bench.client.run(first.id)
        self.lease = bench.store.schedule.presume(first, 2, last.replica.op, waited_ms=0)
        self.replica = last.replica

    def write(self):
        journal = Journal(self.bench.store, self.replica, self.lease.token, TAKER)
        journal.add(log.InstructionAdded(text="hi", by="code"))
        finish(journal.commit("leased"))

    def header(self):
        return finish(self.bench.store.runs.header(self.run.id))


def another_worker_asks(bench, presumed):
    return finish(bench.store.schedule.lease(presumed.run.id, 2, {"name": "w2", "lease_ms": 1}))


def another_course(bench, presumed):
    presumed.lease = bench.store.schedule.presume(presumed.lease, 2, "elsewhere", waited_ms=0)


def lost_by_another(bench, presumed):
    another_worker_asks(bench, presumed)
    assert bench.tick(after_ms=1)


NEWS = {
    "a message": lambda bench, presumed: presumed.run.send("Stop at once."),
    "a cancel": lambda bench, presumed: presumed.run.cancel(),
    "a cap": lambda bench, presumed: finish(bench.store.tenants.set("*", monthly_usd=1)),
    "its message was sent again": lambda bench, presumed: bench.tick(after_ms=3000),
    "another worker has it": another_worker_asks,
    "another worker had it": lost_by_another,
    "the log took another course": another_course,
}


@pytest.mark.parametrize("first", ["commit", "heartbeat"])
def test_the_first_write_takes_the_lease_and_it_can_be_lost_like_any(bench, first):
    presumed = Presumed(bench)
    if first == "commit":
        presumed.write()
    else:
        assert bench.beat(presumed.lease).lost == []

    assert (presumed.header().place, presumed.header().token) == ("leased", presumed.lease.token)
    assert another_worker_asks(bench, presumed) is None
    assert bench.tick(after_ms=LEASE_MS - 1) == []
    bench.beat(worker="w2")
    (message,) = bench.tick(after_ms=1)
    assert bench.beat(presumed.lease).lost == [presumed.lease.token]
    assert bench.lease(message, "w2").lost_by == "w1"


@pytest.mark.parametrize("news", NEWS.values(), ids=NEWS)
def test_it_is_refused_if_asking_would_have_brought_news(bench, news):
    presumed = Presumed(bench)
    news(bench, presumed)

    assert bench.beat(presumed.lease).lost == [presumed.lease.token]
    with pytest.raises(Fenced):
        presumed.write()
    assert presumed.header().version == 2


def test_a_probe_is_alone_even_before_its_first_write(bench):
    breakers, model = bench.store.breakers, Model("openai:any")
    one, other = Presumed(bench).lease, Presumed(bench).lease
    for _ in range(5):
        finish(breakers.report(model, one, "unavailable"))
    bench.clock.advance(60_000)

    assert finish(breakers.enter(model, one)).wait_until_ms is None
    assert finish(breakers.enter(model, other)).wait_until_ms is not None


def test_a_heartbeat_comes_before_the_message_is_sent_again(bench):
    presumed = Presumed(bench)
    assert bench.tick(after_ms=FRESH_MS + int(MAX_RENEWAL_GAP_S * 1000)) == []
    assert bench.beat(presumed.lease).lost == []


def first_lease(bench, meanwhile=lambda run: None):
    run = bench.submit()
    bench.beat()
    bench.tick()
    meanwhile(run)
    return finish(bench.store.schedule.lease(run.id, 1, TAKER, presume_within_ms=FRESH_MS))[0]


def test_a_first_round_only_reads_and_of_two_workers_the_first_to_write_has_it(bench, server):
    one = first_lease(bench)
    changes = server.redis.info("persistence")["rdb_changes_since_last_save"]
    other, _ = finish(bench.store.schedule.lease(one.id, 1, TAKER, presume_within_ms=FRESH_MS))
    assert server.redis.info("persistence")["rdb_changes_since_last_save"] == changes

    won, lost = (
        Journal(bench.store, finish(read_run(bench.store, one.id)), lease.token, TAKER)
        for lease in (other, one)
    )
    finish(won.commit("leased"))
    with pytest.raises(Fenced):
        finish(lost.commit("leased"))


def test_a_first_round_with_news_or_an_old_message_is_leased_at_once(bench):
    assert first_lease(bench).is_presumed
    assert not first_lease(bench, lambda run: run.send("And this.")).is_presumed
    assert not first_lease(bench, lambda run: bench.clock.advance(FRESH_MS)).is_presumed


def test_a_presumed_lease_can_be_put_back(bench):
    lease = first_lease(bench)
    finish(bench.store.schedule.put_back(lease))
    assert [message.run_id for message in bench.tick(after_ms=50)] == [lease.id]
