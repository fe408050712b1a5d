import os
import threading
from contextlib import suppress

import pytest
from django.db import transaction
from PIL import Image

from roundsman import Agent, AsyncClient, Client, Rejected, Say, Scripted, StoreUnavailable
from roundsman.client import pending
from roundsman.contrib.django import submit_on_commit
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from roundsman_kit.testing import TestFleet
from roundsman_worker.agents import AgentRegistry
from roundsman_worker.round.heartbeat import Leases

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")

AGENT = Agent("clerk", model=Scripted([Say("Done.")]))


@pytest.fixture
def fleet():
    with TestFleet(AGENT) as fleet:
        yield fleet


@pytest.fixture
def submit(fleet):
    def submit(prompt="Go.", **options):
        return submit_on_commit("clerk", prompt, client=fleet.client, **options)

    return submit


@pytest.fixture
def real_client(own_server):
    """Of a real Redis, which knows the agent."""
    settings = Settings.load(redis_url=own_server.url)
    agents, store = AgentRegistry([AGENT], settings), Store.open(settings, blocking=True)
    run_blocking(Leases("worker", 60_000, agents.queues, agents.manifests).renew(store, 1))
    with Client(store=store) as client:
        yield client


def ids(client):
    return {run.id for run in client.runs()}


def test_the_run_starts_at_the_commit_under_the_id_that_was_returned(fleet, submit):
    with transaction.atomic():
        run_id = submit(tenant="acme", tags={"order": "7"})
        assert ids(fleet.client) == set()
    packet = fleet.wait(run_id)
    assert (packet.ok, packet.tenant, packet.tags) == (True, "acme", {"order": "7"})


def test_a_rollback_starts_nothing_and_leaves_its_key_free(fleet, submit):
    with suppress(KeyError), transaction.atomic():
        submit(idempotency_key="order-7")
        raise KeyError
    assert ids(fleet.client) == set()
    assert {submit("Another job.", idempotency_key="order-7")} == ids(fleet.client)


def test_the_rollback_of_a_savepoint_drops_only_its_own_jobs(fleet, submit):
    with transaction.atomic():
        kept = submit()
        with suppress(KeyError), transaction.atomic():
            submit()
            raise KeyError
    assert ids(fleet.client) == {kept}


def test_it_follows_the_database_that_is_named_and_is_at_once_outside_a_transaction(fleet, submit):
    with transaction.atomic(using="other"):
        later, at_once = submit(using="other"), submit()
        assert ids(fleet.client) == {at_once}
    assert ids(fleet.client) == {at_once, later}


@pytest.mark.django_db
def test_a_test_that_never_commits_can_run_the_callbacks(
    fleet, submit, django_capture_on_commit_callbacks
):
    with django_capture_on_commit_callbacks(execute=True):
        run_id = submit()
    assert fleet.wait(run_id).ok


@pytest.mark.parametrize(
    ("agent", "options", "code"),
    [
        ("nobody", {}, "no_such_agent"),
        ("clerk", {"data": object()}, "invalid_data"),
        ("clerk", {"tenent": "acme"}, "invalid_job"),
        ("clerk", {"idempotency_key": "used"}, "key_reused"),
    ],
)
def test_a_bad_job_is_refused_inside_the_transaction(fleet, agent, options, code):
    fleet.client.submit("clerk", "An earlier job.", idempotency_key="used")
    with transaction.atomic(), pytest.raises(Rejected) as refusal:
        submit_on_commit(agent, "Go.", client=fleet.client, **options)
    assert refusal.value.code == code
    assert len(ids(fleet.client)) == 1


def test_a_full_queue_refuses_at_the_call_and_never_after_the_commit(fleet, submit):
    run_blocking(fleet._store.tenants.set("acme", max_queued=1))
    with transaction.atomic():
        promised = {submit(tenant="acme"), submit(tenant="acme")}
    with transaction.atomic(), pytest.raises(Rejected, match="its cap"):
        submit(tenant="acme")
    assert ids(fleet.client) == promised


def test_a_key_that_was_used_gives_the_id_of_its_run(fleet, submit):
    earlier = fleet.client.submit("clerk", "Go.", idempotency_key="used").id
    with transaction.atomic():
        assert submit(idempotency_key="used") == earlier
        new = submit(idempotency_key="new")
        assert submit(idempotency_key="new") == new
        of_another_tenant = submit(idempotency_key="new", tenant="acme")
    assert len(ids(fleet.client)) == 3
    assert ids(fleet.client) == {earlier, new, of_another_tenant}


@pytest.mark.parametrize("prompt", ["Go.", "Another job."])
def test_a_key_that_is_taken_before_the_commit_is_an_error_that_names_the_run(
    fleet, submit, prompt
):
    with pytest.raises(Rejected) as refusal, transaction.atomic():
        run_id = submit(idempotency_key="raced")
        winner = fleet.client.submit("clerk", prompt, idempotency_key="raced")
    assert f"Run {run_id} was not submitted" in str(refusal.value)
    assert ids(fleet.client) == {winner.id}


def test_the_job_is_as_it_was_at_the_call(fleet, submit, tmp_path):
    data, tags, file = {"items": [1]}, {"order": "7"}, tmp_path / "photo.png"
    Image.new("RGB", (8, 8)).save(file)
    with transaction.atomic():
        run_id = submit(data=data, tags=tags, attachments=[file])
        data["items"].append(2)
        tags.clear()
        file.unlink()
    job = run_blocking(fleet._store.runs.job(run_id))
    assert (job.data, job.tags, len(job.attachments)) == ({"items": [1]}, {"order": "7"}, 1)


def test_an_async_client_is_refused():
    with pytest.raises(TypeError, match="not AsyncClient"):
        submit_on_commit("clerk", "Go.", client=AsyncClient())


def test_forked_web_workers_share_the_default_client(own_server, real_client, monkeypatch):
    monkeypatch.setenv("ROUNDSMAN_REDIS_URL", own_server.url)
    submit_on_commit("clerk", "Before the fork.")
    children = []
    for _ in range(3):
        if not (pid := os.fork()):
            try:
                for _ in range(5):
                    submit_on_commit("clerk", "In a child.")
            finally:
                os._exit(0)
        children.append(pid)
    for pid in children:
        os.waitpid(pid, 0)
    submit_on_commit("clerk", "After the fork.")
    assert len(ids(real_client)) == 17


def test_a_restart_of_redis_at_the_commit_is_waited_out(own_server, real_client):
    with transaction.atomic():
        run_id = submit_on_commit("clerk", "Go.", client=real_client)
        own_server.kill()
        (restart := threading.Timer(0.3, own_server.start)).start()
    restart.join()
    assert ids(real_client) == {run_id}


def test_a_longer_outage_names_the_run_and_then_refuses_at_the_call(
    own_server, real_client, monkeypatch, caplog
):
    monkeypatch.setattr(pending, "MAX_OUTAGE_S", 0)
    with pytest.raises(StoreUnavailable) as error, transaction.atomic():
        logged = submit_on_commit("clerk", "Go.", client=real_client, robust=True)
        raised = submit_on_commit("clerk", "Go.", client=real_client)
        own_server.kill()
    assert f"Run {logged} may not have been submitted" in caplog.text
    assert f"Run {raised} may not have been submitted" in str(error.value)
    with transaction.atomic(), pytest.raises(StoreUnavailable):
        submit_on_commit("clerk", "Go.", client=real_client)
