"""Whatever is sent, the answer is a problem or a success, and never a crash."""

import json
import socket
from contextlib import contextmanager

import pytest

from roundsman_dispatcher.api.schemas import MAX_BODY_BYTES
from tests.e2e.api.service import LOOK, REVIEW, Service, job, problem
from tests.support.processes import PATIENCE_S, until

JSON = {"Content-Type": "application/json"}
ONE_ROUND = {"max_rounds": 1}
ODD_VALUES = [
    r'"\ud800"',
    r'"a\u0000b"',
    r'{"\udfff": "\udfff"}',
    '""',
    "NaN",
    "-Infinity",
    "1e999",
    "9" * 400,
    "9" * 5000,
    *("[" * depth + "]" * depth for depth in (63, 300, 100_000)),
    *(f'{{"max_rounds": {number}}}' for number in ("NaN", "9" * 400, "null")),
    *(f'{{"max_cost_usd": {number}}}' for number in ("NaN", "1e999", "9" * 400)),
]


def with_odd_values(body, *fields):
    for field in fields:
        for value in ODD_VALUES:
            yield json.dumps(body | {field: "ODD"}).replace('"ODD"', value)


def assert_no_crash(response):
    assert response.is_success or problem(response)[0] < 500, response.request.content[:200]


@contextmanager
def unfinished_post(caller, framing):
    """A connection on which a job's head has been sent, and the rest is up to the test."""
    token = f"Authorization: Bearer {caller.secret}\r\nContent-Type: application/json"
    with socket.create_connection(("127.0.0.1", caller.service.port), PATIENCE_S) as connection:
        head = f"POST /v1/runs HTTP/1.1\r\nHost: test\r\n{token}\r\n{framing}\r\n\r\n"
        connection.sendall(head.encode())
        yield connection


def test_odd_values_in_a_job(acme):
    fields = ("agent", "prompt", "tenant", "data", "limits", "priority", "attachments", "\ud800")
    with acme.service.caller("submit") as anyone:
        for body in with_odd_values(job(tenant=acme.tenant), *fields):
            assert_no_crash(anyone.post("/v1/runs", content=body, headers=JSON))
    for id in acme.ids("/v1/runs"):
        assert acme.get(f"/v1/runs/{id}/events").is_success
        assert acme.get(f"/v1/runs/{id}/packet").is_success


@pytest.mark.parametrize(
    ("resolution", "fields"),
    [
        ("approve", ["action_id", "arguments", "message", "note"]),
        ("resume", ["limits", "allow"]),
        ("settle", ["happened", "result"]),
    ],
)
def test_odd_values_in_a_resolution(acme, resolution, fields):
    packet = None
    for body in with_odd_values({"resolution": resolution}, *fields):
        packet = packet or acme.ended(LOOK if resolution == "resume" else REVIEW, limits=ONE_ROUND)
        response = acme.post(f"/v1/handoffs/{packet.id}/resolve", content=body, headers=JSON)
        assert_no_crash(response)
        packet = None if response.is_success else packet


def test_odd_values_in_a_message_or_a_file(acme):
    id = acme.ended(REVIEW).run_id
    for body in with_odd_values({}, "text"):
        assert_no_crash(acme.post(f"/v1/runs/{id}/messages", content=body, headers=JSON))
    for file in with_odd_values({"data": "AAAA"}, "data", "name"):
        body = json.dumps(job(attachments=["FILE"])).replace('"FILE"', file)
        assert_no_crash(acme.post("/v1/runs", content=body, headers=JSON))


def test_odd_values_in_a_bulk_resolve(acme, admin):
    acme.ended(LOOK, limits=ONE_ROUND)
    base = {"resolution": "resume", "dry_run": True, "tenant": acme.tenant}
    for body in with_odd_values(base, "agent", "tenant", "group", "limits", "ids"):
        assert_no_crash(admin.post("/v1/handoffs/resolve", content=body, headers=JSON))


@pytest.mark.parametrize("odd", ["%00", "%0A", "a%0Ab", "%ED%A0%80", "%FF", "%25s", "9" * 5000])
def test_odd_text_in_a_url(admin, odd):
    for path in ("runs/{}", "runs/{}/events", "handoffs/{}", "handoffs/{}-p1", "{}"):
        assert problem(admin.get(f"/v1/{path.format(odd)}"))[0] == 404
    for path in ("runs", "handoffs", "usage"):
        for name in ("agent", "tenant", "group", "state", "cursor", "limit", "month"):
            assert_no_crash(admin.get(f"/v1/{path}?{name}={odd}"))


@pytest.mark.parametrize(
    ("request_options", "answer"),
    [
        ({"json": job(agent="nobody")}, (422, "no_such_agent")),
        ({"json": job(prompt=" ")}, (422, "invalid_prompt")),
        ({"json": job(limits={"max_rounds": 99})}, (422, "invalid_limits")),
        ({"json": job(priority=101)}, (422, "invalid_request")),
        ({"json": job(promt="go")}, (422, "invalid_request")),
        ({"json": job(), "headers": {"Idempotency-Key": ""}}, (422, "invalid_key")),
        ({"json": job(prompt="x" * 99, limits={"max_payload_bytes": 64})}, (413, "too_large")),
        ({"content": b" " * (MAX_BODY_BYTES + 1), "headers": JSON}, (413, "too_large")),
        ({"content": b"{", "headers": JSON}, (400, "invalid_json")),
        ({"content": b'"\xff"', "headers": JSON}, (400, "invalid_json")),
        ({"data": {"agent": "doer"}}, (415, "not_json")),
        ({}, (422, "invalid_request")),
    ],
)
def test_a_refused_job_is_a_problem_and_stores_nothing(acme, request_options, answer):
    assert problem(acme.post("/v1/runs", **request_options)) == answer
    assert acme.ids("/v1/runs") == []


def test_a_wrong_method_is_told_the_right_ones(admin):
    response = admin.delete("/v1/runs")
    assert problem(response) == (405, "method_not_allowed")
    assert {"GET", "POST"} <= set(response.headers["allow"].split(", "))


def test_a_body_that_says_it_is_too_large_is_refused_unread(acme):
    with unfinished_post(acme, f"Content-Length: {MAX_BODY_BYTES + 1}") as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_chunked_body_is_refused_without_waiting_for_its_end(acme):
    with unfinished_post(acme, "Transfer-Encoding: chunked") as connection:
        connection.sendall(b"%x\r\n%b\r\n" % (MAX_BODY_BYTES + 1, b" " * (MAX_BODY_BYTES + 1)))
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_store_that_is_not_durable_full_or_away_is_a_503(own_server, tmp_path):
    with Service(own_server, tmp_path) as service:
        service.start()
        with service.caller("admin") as admin:
            own_server.redis.config_set("appendonly", "no")
            assert problem(admin.post("/v1/runs", json=job())) == (503, "store_not_durable")
            own_server.redis.config_set("appendonly", "yes")
            until(lambda: admin.post("/v1/runs", json=job()).is_success)
            own_server.redis.config_set("maxmemory", 1)
            assert problem(admin.post("/v1/runs", json=job())) == (503, "store_full")
            own_server.kill()
            response = admin.get("/v1/runs")
    assert problem(response) == (503, "store_unavailable")
    assert response.headers["retry-after"].isdigit()
    assert str(own_server.port) not in response.text
