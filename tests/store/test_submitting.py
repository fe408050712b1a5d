"""A client remembers an agent's terms, and no job is stored on terms that have changed."""

import hashlib

import pytest

from roundsman import Agent, Client, Limits, Rejected, Scripted
from roundsman.core.values import digest
from roundsman.store.redis.clock import SetClock
from roundsman.store.redis.connection import run_blocking
from roundsman.store.redis.database import Database
from roundsman.store.store import Store
from roundsman_worker.agents import LoadedAgent


def deploy(bench, max_rounds):
    agent = Agent("a", model=Scripted([]), limits=Limits(max_rounds=max_rounds))
    run_blocking(bench.store.fleet.register([LoadedAgent(agent).manifest]))


def test_a_deploy_binds_the_very_next_job_whichever_way_it_goes(bench):
    deploy(bench, max_rounds=5)
    bench.submit()
    deploy(bench, max_rounds=3)
    assert run_blocking(bench.store.runs.job(bench.submit().id)).limits.max_rounds == 3

    deploy(bench, max_rounds=9)
    bench.submit(limits={"max_rounds": 9})
    deploy(bench, max_rounds=2)
    with pytest.raises(Rejected, match="max_rounds is 2"):
        bench.submit(limits={"max_rounds": 9})
    assert len(bench.client.runs()) == 3


def test_a_client_whose_clock_stood_still_dates_its_job_by_the_stores(bench):
    class Slept(SetClock):
        def override(self):
            return bench.clock.override()

        def observe(self, store_ms):
            self._now_ms = store_ms

    client = Client(store=Store(Database(bench.db.connection, bench.db.prefix, Slept())))
    client.submit("a", "go")
    bench.clock.advance(3_600_000)
    (submitted,) = client.submit("a", "go").log()
    assert submitted.at.timestamp() * 1000 == pytest.approx(bench.clock.now_ms(), abs=1)


def test_a_message_that_format_1_stored_is_known_when_it_is_sent_again(bench, server):
    run, stored = bench.submit(), '{"format":1,"message":{"kind":"heard","text":"Hé","by":"Ann"}}'
    sent = {f"op:{digest('key')}": hashlib.sha1(stored.encode()).hexdigest()}
    server.redis.hset(bench.db.key("inbox", run.id), mapping=sent)
    run.send("Hé", by="Ann", idempotency_key="key")
    assert run_blocking(bench.store.runs.header(run.id)).messages_sent == 0
