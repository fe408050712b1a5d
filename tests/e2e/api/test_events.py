import time
from contextlib import ExitStack

import pytest

from roundsman.store.redis.connection import MAX_BLOCK_S
from tests.e2e.api.service import LOOK, REVIEW, events_in, held, problem
from tests.support.processes import PATIENCE_S, until


def follow(caller, run_id, after=None):
    headers = {} if after is None else {"Last-Event-ID": after}
    return caller.stream("GET", f"/v1/runs/{run_id}/events", headers=headers)


def read(caller, run_id, after=None):
    with follow(caller, run_id, after) as response:
        return response.status_code, list(events_in(response.iter_lines()))


@pytest.fixture
def held_run(service, acme):
    """A run that stays in its tool call until the gate named as the caller opens."""
    id = acme.submit(held(acme.name))
    until(lambda: service.world.seen("began", id))
    yield id
    service.world.open(acme.name)


def test_the_stream_has_the_clients_events_and_ends_with_the_run(service, acme):
    id = acme.submit(LOOK)
    with follow(acme, id) as response:
        streamed = list(events_in(response.iter_lines()))
    assert response.headers["content-type"].startswith("text/event-stream")
    assert streamed == [
        {"id": event.cursor, "event": event.type, "data": event.model_dump()}
        for event in service.client.run(id).events()
    ]
    assert streamed[-1]["event"] == "done"


def test_it_resumes_exactly_from_every_cursor_even_across_endings(service, acme):
    packet = acme.ended(["look", {}, 3], REVIEW)
    acme.post(f"/v1/handoffs/{packet.id}/resolve", json={"resolution": "approve"})
    service.client.run(packet.run_id).wait(PATIENCE_S)
    _, whole = read(acme, packet.run_id)

    assert [event["event"] for event in whole].count("done") == 2
    assert read(acme, packet.run_id, "") == (200, whole)
    for seen, event in enumerate(whole[:-1], 1):
        assert read(acme, packet.run_id, event["id"]) == (200, whole[seen:])
    assert read(acme, packet.run_id, whole[-1]["id"]) == (204, [])


def test_a_childs_events_come_under_names_of_their_own(acme):
    id = acme.submit(REVIEW, agent="boss")
    with follow(acme, id) as response:
        streamed = []
        for event in events_in(response.iter_lines()):
            streamed.append(event)
            if event["event"] == "child.done" and not (ending := event["data"]["data"])["final"]:
                path = f"/v1/handoffs/{ending['packet_id']}/resolve"
                acme.post(path, json={"resolution": "approve"}).raise_for_status()

    endings = [event["event"] for event in streamed if event["data"]["type"] == "done"]
    assert endings == ["child.done", "child.done", "done"]
    assert all((e["data"]["run_id"] != id) == e["event"].startswith("child.") for e in streamed)
    middle = len(streamed) // 2
    assert read(acme, id, streamed[middle - 1]["id"]) == (200, streamed[middle:])


def test_a_claim_after_the_end_does_not_keep_a_browser_reconnecting(acme):
    packet = acme.ended(REVIEW)
    _, whole = read(acme, packet.run_id)
    acme.post(f"/v1/handoffs/{packet.id}/claim").raise_for_status()
    assert read(acme, packet.run_id, whole[-1]["id"]) == (204, [])


def test_a_live_run_can_be_read_one_event_to_a_connection(acme):
    id, seen = acme.submit(["nap", {"seconds": 0.2}], ["nap", {"seconds": 0.1}]), []
    while not seen or seen[-1]["event"] != "done":
        with follow(acme, id, seen[-1]["id"] if seen else None) as response:
            seen.append(next(events_in(response.iter_lines())))
    assert read(acme, id) == (200, seen)


@pytest.mark.parametrize("cursor", ["x", "1-2", "-1-0-0", "1-0-" + "9" * 30, b"\xff", "999-0-0"])
def test_a_bad_cursor_is_an_error_and_not_a_stream(acme, held_run, cursor):
    response = acme.get(f"/v1/runs/{held_run}/events", headers={"Last-Event-ID": cursor})
    assert problem(response)[0] == 422


def test_a_quiet_stream_is_kept_alive_until_its_token_is_revoked(service, acme, held_run):
    with follow(acme, held_run) as response:
        lines = response.iter_lines()
        assert ": keep-alive" in lines
        service.revoke(acme)
        assert not any(lines)
    assert service.client.run(held_run).packet() is None


def test_callers_who_leave_free_their_redis_connections(service, acme, held_run):
    def waiting():
        return service.server.blocked_in("xread")

    def nobody_waits():
        """For a while, since a follower pauses between one blocking read and the next."""
        deadline = time.monotonic() + MAX_BLOCK_S
        while not waiting():
            if time.monotonic() > deadline:
                return True
            time.sleep(0.02)
        return False

    with ExitStack() as streams:
        for _ in range(40):
            streams.enter_context(follow(acme, held_run))
        until(lambda: waiting() == 40)
        assert acme.get("/v1/runs").is_success
    until(nobody_waits, seconds=15)
    assert "Traceback" not in service.dispatcher.log


def test_events_that_are_ready_are_sent_together(service, acme):
    id = acme.submit(LOOK)
    events = list(service.client.run(id).events())
    with follow(acme, id) as response:
        chunks = list(response.iter_raw())
    assert len(chunks) <= 2 < len(events) == b"".join(chunks).count(b"\nid: ")
