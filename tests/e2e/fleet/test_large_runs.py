"""One run with large results takes neither the store's memory nor its link from the others."""

import socket

import psutil
import pytest

from roundsman import Rejected
from tests.support.processes import Fleet, RedisServer, until

MB = 1_000_000


@pytest.fixture
def store(tmp_path):
    with RedisServer(tmp_path / "redis", fsync="no") as server:
        yield server


@pytest.mark.long
def test_a_run_stops_before_it_fills_the_store(store, tmp_path):
    store.redis.config_set("maxmemory", 50 * MB)
    with Fleet(store, tmp_path) as fleet:
        fleet.start()
        greedy = fleet.submit(["download", {"size": 4_800_000}, 64])
        packet = greedy.wait(timeout=60)
        assert (packet.reason, packet.limit_hit) == ("budget_exhausted", "maxmemory")
        assert store.redis.info("memory")["used_memory"] < 40 * MB
        assert fleet.submit(["pay", {}], tenant="another").wait(timeout=30).ok

        assert fleet.metric("roundsman_store_limit_bytes") == 50 * MB
        assert 5 * MB < fleet.metric("roundsman_store_used_bytes") < 40 * MB
        assert "% of 50.0 MB used" in fleet.command("doctor")[1]


@pytest.mark.long
def test_with_more_memory_it_goes_on_and_has_lost_nothing(store, tmp_path):
    store.redis.config_set("maxmemory", 20 * MB)
    with Fleet(store, tmp_path) as fleet:
        fleet.start()
        run = fleet.submit(["download", {"size": MB}, 16])
        packet = run.wait(timeout=60)
        store.redis.config_set("maxmemory", 16 * MB)
        with pytest.raises(Rejected, match="CONFIG SET maxmemory"):
            fleet.client.resolve(packet.id, "resume", by="on-call")
        store.redis.config_set("maxmemory", 200 * MB)
        fleet.client.resolve(packet.id, "resume", by="on-call")
        statuses = [action.status for action in run.wait(timeout=60).actions]
        assert (packet.limit_hit, statuses) == ("maxmemory", ["succeeded"] * 16)


@pytest.fixture
def large(store, tmp_path):
    """A fleet, and a run of 48 MB that waits for a review."""
    with Fleet(store, tmp_path) as fleet:
        fleet.start()
        run = fleet.submit(["download", {"size": 2 * MB}, 24], ["pay_reviewed", {}])
        assert run.wait(timeout=60).reason == "review_required"
        yield fleet, run


@pytest.mark.long
def test_a_status_a_trace_and_a_cancel_read_no_results(store, large):
    def sent_bytes():
        return store.redis.info("stats")["total_net_output_bytes"]

    _, run = large
    before = sent_bytes()
    assert (run.info().rounds, len(run.packet().actions)) == (2, 25)
    assert [row.action for row in run.trace()].count("download") == 24
    assert run.cancel()
    until(lambda: run.info().state == "user_cancel", "the cancel")
    assert sent_bytes() - before < 2 * MB


@pytest.mark.long
def test_listeners_that_stall_cost_the_dispatcher_a_page_each(large):
    fleet, run = large
    token = fleet.command("token", "create", "backend", "--role", "submit")[1].strip()
    request = f"GET /v1/runs/{run.id}/events HTTP/1.1\r\nHost: localhost\r\n"
    request += f"Authorization: Bearer {token}\r\n\r\n"
    dispatcher = psutil.Process(fleet.dispatcher.popen.pid)
    before = dispatcher.memory_info().rss

    listeners = [socket.create_connection(("127.0.0.1", fleet.port)) for _ in range(8)]
    for listener in listeners:
        listener.sendall(request.encode())
    for listener in listeners:
        with listener.makefile("rb") as stream:
            assert any(b"tool_result" in line for line in stream)
    grown = dispatcher.memory_info().rss - before
    for listener in listeners:
        listener.close()
    assert grown < 8 * 20 * MB
