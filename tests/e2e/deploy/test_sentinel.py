"""Sentinel as store and broker, with TLS, passwords and the manual's ACL."""

import signal

import pytest

from roundsman import CeleryTask, Client
from roundsman.core.errors import StoreUnavailable
from roundsman.runtime.settings import Settings
from roundsman.store.redis import durability
from roundsman_kit.doctor import examine
from tests.e2e.deploy.failovers import SUBMITTERS, fail_over
from tests.e2e.deploy.servers import PASSWORD, SENTINEL_PASSWORD, Sentinels
from tests.integration.delivery.conftest import Outbox
from tests.support.processes import Fleet, free_port, until
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("sentinel")


@pytest.fixture(scope="module")
def sentinels(tmp_path_factory, certificates):
    with Sentinels(tmp_path_factory.mktemp("sentinels"), certificates) as sentinels:
        yield sentinels.start()


@pytest.fixture(scope="module")
def fleet(sentinels, tmp_path_factory):
    with Fleet(sentinels, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.start()
        yield fleet


@pytest.fixture
def world(fleet):
    return World(fleet.folder)


def findings(sentinels, fleet):
    return {f.check: f for f in examine(Settings(redis_url=sentinels.url, prefix=fleet.prefix))}


def test_a_packet_reaches_a_celery_task_through_the_sentinels(sentinels):
    outbox = Outbox(sentinels)
    outbox.subscribe(CeleryTask("note", queue := f"{outbox.settings.prefix}.rounds.shop"))
    outbox.post()
    with outbox.client, outbox.relaying():
        until(lambda: sentinels.redis.llen(queue) == 1, "the packet")


def test_the_doctor_checks_the_sentinels_and_the_replicas(sentinels, fleet):
    until(lambda: all(f.status != "problem" for f in findings(sentinels, fleet).values()))
    found = findings(sentinels, fleet)
    assert "3 of 3" in found["sentinels"].detail
    assert "2 of 2" in found["replicas"].detail


def test_no_job_is_accepted_on_the_word_of_a_minority_of_sentinels(sentinels, fleet, impatient):
    first = sentinels.url.partition("@")[2].partition(",")[0]
    hosts = sentinels.url.partition("@")[2].partition("/")[0]
    url = sentinels.url.replace(hosts, f"{first},127.0.0.1:{free_port()},127.0.0.1:{free_port()}")
    with Client(url, prefix=fleet.prefix) as client:
        assert client.agents()
        with pytest.raises(StoreUnavailable, match="only 1 of the 3 Sentinels"):
            client.submit("doer", "go", data=[])


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(durability, "TIMEOUT_S", 0)


def test_no_unsafe_call_starts_and_no_job_is_accepted_that_no_replica_has(
    sentinels, fleet, world, impatient
):
    run = fleet.submit(["look", {"after": "alone"}], ["pay", {}])
    until(lambda: world.seen("effect", run.id))
    primary, *replicas = sentinels.servers
    for replica in replicas:
        replica.signal(signal.SIGSTOP)
    try:
        world.open("alone")
        until(lambda: primary.blocked_in("wait"))
        for _ in range(2):
            with pytest.raises(StoreUnavailable, match="did not confirm"):
                fleet.submit(idempotency_key="alone")
        assert len(world.seen("began", run.id)) == 1
    finally:
        for replica in replicas:
            replica.signal(signal.SIGCONT)
    assert run.wait(timeout=30).reason == "end_turn"


@pytest.mark.long
def test_a_failover_under_load_loses_no_accepted_run_and_repeats_no_effect(sentinels, fleet):
    """The primary is frozen until it is replaced, and then takes what was sent to it meanwhile."""
    until(lambda: findings(sentinels, fleet)["replicas"].status == "ok")
    sentinels.watchers[0].kill()  # the one that every process asks first
    outcome = fail_over(sentinels, fleet, "thaw")
    assert outcome["effects repeated"] == 0
    assert outcome["endings"].keys() <= {"end_turn", "effect_unknown"}
    assert outcome["endings"]["effect_unknown"] <= SUBMITTERS

    assert findings(sentinels, fleet)["sentinels"].status == "problem"
    for process in fleet.processes:
        assert process.alive
        assert not any(secret in process.log for secret in (PASSWORD, SENTINEL_PASSWORD))
