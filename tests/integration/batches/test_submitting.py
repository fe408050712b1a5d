"""A batch is checked whole, starts only once it is whole, and may be submitted again."""

import pickle
from itertools import repeat

import pytest

from roundsman import Agent, BadJob, Call, Rejected, Say, Scripted, StoreUnavailable, tool
from roundsman.client import batch_submit
from roundsman.store.batches import PATIENCE_MS, Batches
from roundsman_kit.testing import TestFleet
from tests.support.stage import agent, chore, working

JOBS = [{"prompt": f"Job {n}."} for n in range(5)]


@tool(effect="read", cost_usd=1)
def look():
    return "seen"


def reply(run):
    return Say(run.prompt.upper()) if run.actions else Call("look")


@pytest.fixture(scope="module")
def fleet():
    with TestFleet(Agent("echo", model=Scripted(reply), tools=[look])) as fleet:
        yield fleet


def break_connection(monkeypatch, after_calls, error, times=1):
    """The jobs arrive two at a time, and the reply to some of them is lost."""
    add, calls = Batches.add, []

    async def add_unheard(*args):
        calls.append(await add(*args))
        if after_calls < len(calls) <= after_calls + times:
            raise error
        return calls[-1]

    monkeypatch.setattr(batch_submit, "JOBS_AT_ONCE", 2)
    monkeypatch.setattr(Batches, "add", add_unheard)


def test_a_test_fleet_runs_a_batch_through_its_stop(fleet):
    jobs = ({"prompt": text, "tags": {"row": text}} for text in "abc")
    batch = fleet.run_batch(jobs, max_cost_usd=2, tenant="acme")
    assert (batch.wait(0).state, [p.output for p in batch.packets()]) == ("stopped", ["A", "B"])
    assert [job.packet is None for job in batch.jobs(start=1)] == [False, True]

    batch.resume(max_cost_usd=3)
    with pytest.raises(TimeoutError, match="1 of its 3 jobs"):
        batch.wait(0)
    assert fleet.wait_batch(batch.id).by_reason == {"end_turn": 3}
    assert [run.batch_id for run in fleet.client.runs(tags={"row": "c"})] == [batch.id]
    assert [each.id for each in fleet.client.batches(tenant="acme")] == [batch.id]

    fleet.client.erase(tenant="acme")
    assert fleet.client.batches(tenant="acme") == []
    with pytest.raises(Rejected, match="no batch"):
        batch.progress()


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ("Hello.", "must have a prompt"),
        ({"prompt": " "}, "not empty"),
        ({"prompt": "Go.", "tagz": {}}, "no option 'tagz'"),
        ({"prompt": "Go.", "tenant": "other"}, "for the batch"),
        ({"prompt": "Go.", "limits": {"max_rounds": 10**6}}, "only tighten"),
    ],
)
def test_one_bad_job_is_named_and_nothing_is_stored(fleet, bad, words):
    with pytest.raises(BadJob, match=rf"^jobs\[5\]: .*{words}") as refusal:
        fleet.client.submit_batch("echo", [*JOBS, bad], max_cost_usd=1, tenant="strict")
    assert pickle.loads(pickle.dumps(refusal.value)).index == 5
    assert fleet.client.runs(tenant="strict") == fleet.client.batches(tenant="strict") == []


@pytest.mark.parametrize(
    ("jobs", "cap", "code"),
    [
        ([], 1, "invalid_batch"),
        (JOBS[0], 1, "invalid_batch"),
        (repeat(JOBS[0]), 1, "too_large"),
        *((JOBS, cap, "invalid_limits") for cap in (-1, None, float("nan"), float("inf"))),
    ],
)
def test_a_bad_batch_is_refused(fleet, jobs, cap, code):
    with pytest.raises(Rejected) as refusal:
        fleet.client.submit_batch("echo", jobs, max_cost_usd=cap)
    assert refusal.value.code == code


def test_a_lost_reply_is_retried_and_stores_no_job_twice(fleet, monkeypatch):
    break_connection(monkeypatch, 1, StoreUnavailable())
    batch = fleet.run_batch(JOBS, max_cost_usd=5, tenant="patchy")
    assert batch.progress().by_reason == {"end_turn": 5}
    assert len(fleet.client.runs(tenant="patchy")) == 5


def test_half_a_batch_starts_nothing_and_its_key_takes_it_up(stage, batches, monkeypatch):
    work = chore()
    clerk = agent("clerk", working(0), work)
    stage.serve(clerk)
    break_connection(monkeypatch, 0, MemoryError())
    with pytest.raises(MemoryError):
        batches.submit(clerk, JOBS, idempotency_key="k")
    stage.pass_time(60)
    (half,) = stage.client.batches()
    assert (half.state, half.at_rest, work.begun) == ("submitting", False, [])

    for jobs, cap in ((JOBS[::-1], 100), (JOBS, 99)):
        with pytest.raises(Rejected, match=f"belongs to {half.id}"):
            batches.submit(clerk, jobs, cap, idempotency_key="k")
    batch = batches.submit(clerk, JOBS, idempotency_key="k")
    assert (batch.id, batches.wait(batch).by_reason) == (half.id, {"end_turn": 5})
    assert batches.submit(clerk, JOBS, idempotency_key="k").id == half.id
    assert batches.submit(clerk, JOBS, idempotency_key="k", tenant="other").id != half.id
    assert len(stage.client.runs(tenant="default")) == 5


def test_a_batch_that_never_arrives_whole_is_cancelled_and_frees_its_key(fleet, monkeypatch):
    terms = {"max_cost_usd": 5, "tenant": "gone", "idempotency_key": "k"}
    break_connection(monkeypatch, 0, MemoryError())
    with pytest.raises(MemoryError):
        fleet.run_batch(JOBS, **terms)
    fleet.advance(PATIENCE_MS / 1000)

    (half,) = fleet.client.batches(tenant="gone")
    assert (half.state, half.total, half.by_reason) == ("finished", 2, {"user_cancel": 2})
    assert fleet.run_batch(JOBS, **terms).progress().by_reason == {"end_turn": 5}


def test_a_tenants_batches_together_keep_under_its_max_queued(stage, batches):
    clerk = agent("clerk", working(10), chore())
    stage.serve(clerk)
    stage.cap(max_queued=5)
    first = batches.submit(clerk, 3)
    with pytest.raises(Rejected, match="max_queued"):
        batches.submit(clerk, 3)
    batches.wait(first)
    assert batches.submit(clerk, 5).progress().total == 5
