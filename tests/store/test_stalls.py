"""After a stall every heartbeat is overdue, also those of workers that are well."""

import pytest

from roundsman.core.manifest import Release
from roundsman.store.redis.connection import run_blocking
from roundsman.store.toolsets.sandboxes import host_queue
from tests.store.conftest import LEASE_MS, ticking

PAST_THE_GRACE_MS = 5500


def stall(bench, for_ms):
    ticking(bench, 500)
    bench.clock.advance(for_ms)


@pytest.mark.parametrize("stall_ms", [8000, 600_000])
def test_a_release_is_not_gone_until_its_workers_have_had_time_to_be_heard(bench, stall_ms):
    def releases():
        return run_blocking(bench.store.fleet.releases())

    new = Release(queue="release.new", serves=["default"], agents={})
    run_blocking(bench.store.fleet.register([], release=new))
    bench.beat(worker="new", queue=new.queue, release=new)
    stall(bench, stall_ms)
    assert releases() == [(new, 10)]
    ticking(bench, 2000)
    assert releases() == [(new, 10)]
    ticking(bench, PAST_THE_GRACE_MS)
    assert releases() == []


def test_stalls_do_not_take_a_sandbox_from_its_host(bench):
    def place(host):
        return run_blocking(bench.store.sandboxes.place(sandbox, host, "a", 30_000)).host

    run = bench.submit()
    sandbox = {"owner": run.id, "name": "box", "user": run.id}
    bench.beat(queue=host_queue("here", "a"))
    assert place("here") == "here"
    for _ in range(2):
        stall(bench, 40_000)
        assert place("there") == "here"
        bench.beat(queue=host_queue("here", "a"))

    ticking(bench, LEASE_MS + PAST_THE_GRACE_MS)
    assert place("there") == "here"
    ticking(bench, 30_000)
    assert place("there") == "there"
