"""Sentinel as store and broker, with TLS, passwords and the manual's ACL."""

import itertools
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from roundsman.core.errors import StoreUnavailable
from roundsman.settings import Settings
from roundsman_kit.doctor import examine
from tests.deploy.servers import PASSWORD, SENTINEL_PASSWORD, Sentinels
from tests.support.processes import Fleet, until
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("sentinel")

TURNS = [["pay", {"n": n}] for n in range(3)]
SUBMITTERS = 8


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


@contextmanager
def load(fleet):
    """Keeps runs under way, and gives the list of those that were accepted."""
    accepted, stop, tickets = [], threading.Event(), itertools.count(time.time_ns())

    def keep_submitting():
        while not stop.is_set():
            key = str(next(tickets))
            accepted.append(run := patiently(fleet.submit, *TURNS, idempotency_key=key))
            patiently(run.wait, timeout=60)

    with ThreadPoolExecutor(SUBMITTERS) as threads:
        submitters = [threads.submit(keep_submitting) for _ in range(SUBMITTERS)]
        try:
            yield accepted
        finally:
            stop.set()
        for submitter in submitters:
            submitter.result()


def patiently(call, *arguments, **options):
    def attempt():
        try:
            return call(*arguments, **options)
        except StoreUnavailable:
            return None

    return until(attempt, "the store")


def findings(sentinels, fleet):
    return {f.check: f for f in examine(Settings(redis_url=sentinels.url, prefix=fleet.prefix))}


def test_the_doctor_checks_the_sentinels_and_the_guard_against_two_primaries(sentinels, fleet):
    until(lambda: all(f.status != "problem" for f in findings(sentinels, fleet).values()))
    assert "3 of 3" in findings(sentinels, fleet)["sentinels"].detail
    sentinels.redis.config_set("min-replicas-to-write", 0)
    problems = [f for f in findings(sentinels, fleet).values() if f.status == "problem"]
    sentinels.redis.config_set("min-replicas-to-write", 1)
    assert ["min-replicas-to-write 1" in problem.mend for problem in problems] == [True]


def test_no_unsafe_call_starts_and_no_job_is_accepted_that_no_replica_has(sentinels, fleet, world):
    run = fleet.submit(["look", {"after": "alone"}], ["pay", {}])
    until(lambda: world.seen("effect", run.id))
    primary, *replicas = sentinels.servers
    for replica in replicas:
        replica.signal(signal.SIGSTOP)
    try:
        world.open("alone")
        until(lambda: primary.blocked_in("wait"))
        for _ in range(2):
            with pytest.raises(StoreUnavailable, match="No replica"):
                fleet.submit(idempotency_key="alone")
        assert len(world.seen("began", run.id)) == 1
    finally:
        for replica in replicas:
            replica.signal(signal.SIGCONT)
    assert run.wait(timeout=30).reason == "end_turn"


def test_a_failover_under_load_loses_no_accepted_run_and_repeats_no_effect(sentinels, fleet, world):
    with load(fleet) as accepted:
        until(lambda: len(accepted) > 5 * SUBMITTERS)
        sentinels.watchers[0].kill()  # the one that every process asks first
        sentinels.primary.kill()
        before, killed_at = len(accepted), time.time()
        until(lambda: len(accepted) > before + 5 * SUBMITTERS, "runs on the new primary")

    endings = Counter(run.wait(timeout=30).reason for run in accepted)
    effects = Counter(effect["key"] for effect in world.seen("effect"))
    assert max(effects.values()) == 1
    assert endings.keys() <= {"end_turn", "effect_unknown"}
    for run in accepted:
        packet = run.wait()
        done = [effects[action.idempotency_key] for action in packet.actions]
        assert done == [1] * len(TURNS) or not packet.ok
    times = [killed_at, *(e["at"] for e in world.seen("effect") if e["at"] > killed_at)]
    pause_s = max(later - sooner for sooner, later in itertools.pairwise(sorted(times)))
    print(f"{len(accepted)} runs accepted, {dict(endings)}, no effect for {pause_s:.1f} s")

    assert findings(sentinels, fleet)["sentinels"].status == "problem"
    for process in fleet.processes:
        assert process.alive
        assert not any(secret in process.log for secret in (PASSWORD, SENTINEL_PASSWORD))
