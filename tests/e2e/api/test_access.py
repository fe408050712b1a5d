"""Who may do what. The routes come from the OpenAPI document, so none can be forgotten."""

import pytest
from fastapi import APIRouter

from roundsman_dispatcher.api.auth import GuardedRoute
from tests.e2e.api.schedules import schedule_for
from tests.e2e.api.service import LOOK, REVIEW, job, problem
from tests.support.processes import PATIENCE_S, until

EVERYONE, SUBMITTERS, STAFF = (
    {"submit", "oncall", "admin"},
    {"submit", "admin"},
    {"oncall", "admin"},
)
ALLOWED = {
    "POST /v1/runs": SUBMITTERS,
    "GET /v1/runs": EVERYONE,
    "GET /v1/runs/{id}": EVERYONE,
    "GET /v1/runs/{id}/packet": EVERYONE,
    "GET /v1/runs/{id}/events": EVERYONE,
    "GET /v1/runs/{id}/log": EVERYONE,
    "GET /v1/runs/{id}/requests/{round}": STAFF,
    "GET /v1/runs/{id}/requests/{round}/attempts": STAFF,
    "GET /v1/runs/{id}/trace": EVERYONE,
    "GET /v1/runs/{id}/timeline": EVERYONE,
    "GET /v1/runs/{id}/values/{name}": EVERYONE,
    "POST /v1/runs/{id}/messages": EVERYONE,
    "POST /v1/runs/{id}/signals": EVERYONE,
    "POST /v1/runs/{id}/answers": EVERYONE,
    "POST /v1/runs/{id}/cancel": EVERYONE,
    "POST /v1/runs/{id}/tokens": SUBMITTERS,
    "GET /v1/handoffs": STAFF,
    "POST /v1/handoffs/resolve": STAFF,
    "GET /v1/handoffs/{id}": STAFF,
    "POST /v1/handoffs/{id}/claim": STAFF,
    "POST /v1/handoffs/{id}/release": STAFF,
    "POST /v1/handoffs/{id}/resolve": STAFF,
    "GET /v1/schedules": EVERYONE,
    "GET /v1/schedules/{id}": EVERYONE,
    "POST /v1/schedules/{id}/pause": STAFF,
    "POST /v1/schedules/{id}/resume": STAFF,
    "POST /v1/schedules/{id}/fire": STAFF,
    "GET /v1/usage": EVERYONE,
    "GET /v1/trend": EVERYONE,
    "GET /v1/endings": EVERYONE,
    "POST /v1/agui/{agent}": EVERYONE,
    "POST /v1/batches": SUBMITTERS,
    "GET /v1/batches": EVERYONE,
    "GET /v1/batches/{id}": EVERYONE,
    "GET /v1/batches/{id}/jobs": EVERYONE,
    "POST /v1/batches/{id}/cancel": EVERYONE,
    "POST /v1/batches/{id}/resume": STAFF,
    "POST /v1/batches/{id}/retry-failed": STAFF,
}
BODIES = {
    "POST /v1/runs": job(),
    "POST /v1/runs/{id}/messages": {"text": "approve it"},
    "POST /v1/runs/{id}/signals": {"name": "ping"},
    "POST /v1/runs/{id}/answers": {"value": "yes"},
    "POST /v1/handoffs/resolve": {"resolution": "close"},
    "POST /v1/handoffs/{id}/resolve": {"resolution": "approve"},
    "POST /v1/batches": {
        "agent": "doer",
        "jobs": [{"prompt": "go", "data": []}],
        "max_cost_usd": 1,
    },
    "POST /v1/batches/{id}/resume": {"max_cost_usd": 2},
}


@pytest.fixture(scope="module")
def routes(service):
    with service.caller(None) as stranger:
        paths = stranger.get("/openapi.json").json()["paths"]
    return [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]


def id_in(service, route, packet):
    if "schedules" in route:
        return schedule_for(service, packet.tenant)
    if "answers" in route:
        question = [["ask_user", {"question": "Sure?"}]]
        run = service.client.submit("shipper", "go", data=question, tenant=packet.tenant)
        return until(lambda: run.info().waits)[0].run_id
    if "batches" in route:
        return service.client.submit_batch(**BODIES["POST /v1/batches"], tenant=packet.tenant).id
    return packet.id if "handoffs" in route else packet.run_id


def call(caller, route, id="", **options):
    method, path = route.split()
    body = {"threadId": id, "runId": "1", "messages": []} if "agui" in route else BODIES.get(route)
    return caller.request(
        method,
        path.format(id=id, agent="doer", name="prompt", round=1),
        **options or {"json": body},
    )


def test_the_table_of_roles_has_every_route(routes):
    assert set(routes) == set(ALLOWED)


@pytest.mark.parametrize("role", sorted(EVERYONE))
def test_a_role_reaches_its_routes_and_no_others(service, acme, routes, role):
    with service.caller(role, acme.tenant) as caller:
        for route in routes:
            packet = acme.ended(REVIEW)
            response = call(caller, route, id_in(service, route, packet))
            if role in ALLOWED[route] and "requests" in route:  # a script is sent none
                assert problem(response) == (404, "no_request"), route
            elif role in ALLOWED[route]:
                assert response.is_success, (route, response.text)
            else:
                assert problem(response) == (403, "forbidden"), route
                assert service.client.packet(packet.id) == packet


@pytest.mark.parametrize(
    "header", [None, "Bearer", "Bearer rm_guess", "Basic YTpi", b"Bearer \xff"]
)
def test_no_route_reads_a_body_or_answers_without_a_token(service, routes, header):
    headers = {"Content-Type": "application/json"} | ({"Authorization": header} if header else {})
    with service.caller(None) as stranger:
        for route in routes:
            response = call(stranger, route, "x", content=b"{not json", headers=headers)
            assert problem(response) == (401, "unauthorized"), route
            assert response.headers["www-authenticate"] == "Bearer"


def test_a_role_is_judged_before_the_body(service):
    with service.caller("oncall") as oncall:
        assert problem(oncall.post("/v1/runs", content=b"{not json")) == (403, "forbidden")


def test_a_route_cannot_be_declared_without_a_right():
    with pytest.raises(TypeError, match="which right"):
        APIRouter(route_class=GuardedRoute).get("/open")(lambda: None)


def test_probes_are_open_and_there_is_no_docs_page(service):
    with service.caller(None) as stranger:
        for path in ("/healthz", "/readyz", "/metrics"):
            assert stranger.get(path).status_code == 200
        for path in ("/docs", "/redoc", "/v1/docs"):
            assert not stranger.get(path).is_success


def test_a_revoked_token_is_refused_at_once(service, admin):
    assert admin.get("/v1/runs").status_code == 200
    service.revoke(admin)
    assert problem(admin.get("/v1/runs")) == (401, "unauthorized")


def test_what_another_tenant_has_looks_exactly_like_nothing(service, acme, admin, routes):
    theirs = admin.ended(REVIEW, tenant=service.new_name())
    for route in (route for route in routes if "{id}" in route):
        id = id_in(service, route, theirs)
        missing = id.replace("run_", "run_0")
        hidden, absent = call(acme, route, id), call(acme, route, missing)
        assert problem(hidden)[0] == 404, route
        assert hidden.text.replace(id, missing) == absent.text
    assert service.client.run(theirs.run_id).packet() == theirs


def test_lists_and_bulk_resolves_keep_to_the_tenant(service, acme, admin, routes):
    theirs, ours = admin.ended(REVIEW, tenant=service.new_name()), acme.ended(REVIEW)
    for packet in (theirs, ours):
        schedule_for(service, packet.tenant)
        service.client.batch(id_in(service, "batches", packet)).wait(PATIENCE_S)
    for route in (route for route in routes if route.startswith("GET") and "{id}" not in route):
        listed = call(acme, route).json()
        assert theirs.tenant not in str(listed) and theirs.run_id not in str(listed)
        if route == "GET /v1/endings":
            assert ours.run_id in str(listed)
        elif route != "GET /v1/trend":
            assert {item["tenant"] for item in listed["items"]} == {acme.tenant}
        assert problem(call(acme, route, params={"tenant": theirs.tenant})) == (403, "forbidden")
    their_group = admin.get(f"/v1/handoffs?tenant={theirs.tenant}").json()["items"][0]["group"]
    assert acme.ids("/v1/handoffs", group=their_group) == []

    close = {"resolution": "close"}
    refused = acme.post("/v1/handoffs/resolve", json=close | {"tenant": theirs.tenant})
    assert problem(refused) == (403, "forbidden")
    assert acme.post("/v1/handoffs/resolve", json=close).json()["resolved"] == [ours.id]
    assert not service.client.packet(theirs.id).final


def test_a_tenant_named_star_is_not_every_tenant(service, acme):
    acme.ended(REVIEW)
    with service.caller("admin", "*") as star:
        assert star.ids("/v1/runs") == star.ids("/v1/handoffs") == []
        assert star.get("/v1/usage").json()["items"] == []


def test_a_token_submits_for_its_own_tenant_only(acme, admin):
    assert acme.ended().tenant == acme.ended(tenant=acme.tenant).tenant == acme.tenant
    assert problem(acme.post("/v1/runs", json=job(tenant="default"))) == (403, "forbidden")
    assert admin.ended().tenant == "default"


def test_no_token_is_stored_or_logged(service, acme):
    packet = acme.ended(LOOK, REVIEW)
    acme.post(f"/v1/handoffs/{packet.id}/resolve", json={"resolution": "close"})
    acme.post("/v1/runs", content=b"{not json")
    acme.get(f"/v1/runs/{packet.run_id}/events")
    service.revoke(acme)
    acme.get("/v1/runs")
    kept = service.server.stored_text() + "".join(process.log for process in service.processes)
    assert acme.name in kept
    assert acme.secret.removeprefix("rm_") not in kept
