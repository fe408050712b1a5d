"""A credential goes to one server, for one tenant, and nowhere else."""

import base64
import logging
import os
from urllib.parse import quote

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from roundsman import MCP, Call
from roundsman.store.formats import dump
from roundsman.store.keys import scope_of
from roundsman.store.redis.connection import BlockingConnection, run_blocking
from roundsman.store.redis.database import Database
from roundsman.store.store import Store
from roundsman_kit.testing import TestFleet
from tests.integration.mcp.credentials import ACME, GLOBEX, put, put_oauth
from tests.integration.mcp.http_server import Raw, Site, raising
from tests.integration.mcp.plain_server import text
from tests.support.provider import Provider
from tests.support.provider_script import Answer
from tests.support.provider_script import Call as ModelCall


def test_tenants_share_no_token_session_or_cookie(fleet_of, site):
    fleet = fleet_of([Call("s_do")], MCP("s", url=site.url))
    put(fleet._store, "acme", site.url, ACME)
    put(fleet._store, "globex", f"{site.url}/", GLOBEX)
    put(fleet._store, "initech", f"{site.origin}/another", GLOBEX)
    for tenant in ("acme", "globex", "initech", "hooli", "acme"):
        assert fleet.run("Go.", tenant=tenant).ok
    assert [call.token for call in site.calls] == [ACME, GLOBEX, None, None, ACME]
    assert len({call.headers["mcp-session-id"] for call in site.calls}) == 4
    assert not any("cookie" in seen.headers for seen in site.asked("initialize"))


def test_a_run_goes_on_once_its_tenant_has_a_good_credential(fleet_of, site):
    site.tokens = {ACME}
    fleet = fleet_of([Call("s_do")], MCP("s", url=site.url, approval=True))
    packet = fleet.run("Go.", tenant="acme")
    assert "roundsman vault set" in packet.detail
    put(fleet._store, "acme", site.url, GLOBEX)
    packet = fleet.resolve(packet, "resume")
    assert "refused the tenant's credential" in packet.detail
    put(fleet._store, "acme", site.url, ACME)
    packet = fleet.resolve(packet, "resume")
    assert packet.reason == "review_required"

    run_blocking(fleet._store.vault.remove("acme", site.url))
    assert fleet.resolve(packet, "approve").actions[0].status == "failed"
    assert not any(call.token for call in site.calls)


def test_a_tenant_s_credential_takes_the_place_of_a_shared_one(fleet_of, site):
    shared = MCP("s", url=site.url, headers={"Authorization": f"Bearer {GLOBEX}"})
    site.call = lambda _: text(site.calls[-1].token)
    fleet = fleet_of([Call("s_do")], shared)
    put(fleet._store, "acme", site.url, ACME)
    results = [fleet.run("Go.", tenant=tenant).actions[0].result for tenant in ("acme", "other")]
    assert ([call.token for call in site.calls], results) == ([ACME, GLOBEX], ["[redacted]"] * 2)


@pytest.mark.parametrize("to", ["another origin", "another path", "a last slash"])
def test_a_redirect_carries_no_credential_elsewhere(fleet_of, site, to):
    with Site() as other:
        target = {"another origin": other.url, "another path": "/theirs"}.get(to, "/mcp/")
        redirect = raising(Raw(307, headers={"location": target}))
        site.before = lambda seen: seen.path == "/mcp" and redirect()
        fleet = fleet_of([Call("s_do")], MCP("s", url=site.url))
        put(fleet._store, "acme", site.url, ACME)
        assert fleet.run("Go.", tenant="acme").ok == (to == "a last slash")
    assert other.seen == []
    assert {seen.path for seen in site.seen} <= {"/mcp", "/mcp/"}


@pytest.mark.parametrize("relabelled", [False, True])
@pytest.mark.parametrize("stolen_from", ["tenant", "server"])
def test_a_ciphertext_opens_nowhere_else(fleet_of, site, stolen_from, relabelled):
    fleet = fleet_of([], MCP("s", url=site.url))
    owner = ("globex", site.url) if stolen_from == "tenant" else ("acme", "https://example.com")
    entry, link = put(fleet._store, *owner, GLOBEX), fleet._store.db
    if relabelled:
        entry = entry.model_copy(update={"tenant": "acme", "server": site.url})
    run_blocking(
        link.connection.call("HSET", link.key("vault", scope_of("acme")), site.url, dump(entry))
    )
    assert "does not open" in fleet.run("Go.", tenant="acme").detail
    assert site.seen == []


def test_a_command_gets_its_tenant_s_credential_and_none_of_the_worker_s(
    fleet_of, plain, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    declared = plain(credential_env="TOKEN", env={"DB_PASSWORD": GLOBEX, "REGION": "north-east"})
    fleet = fleet_of([Call("plain_do")], declared)
    put(fleet._store, "acme", "plain", ACME)
    run = fleet.client.run(fleet.run("Go.", tenant="acme").run_id)
    (told,) = (event.data for event in run.events() if event.type == "tool_result")
    env = told["result"]["env"]
    given = {"TOKEN": "[redacted]", "DB_PASSWORD": "[redacted]", "REGION": "north-east"}
    assert given.items() <= env.items()
    assert env.keys() - given <= {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE"}
    assert "roundsman vault set" in fleet.run("Go.", tenant="globex").detail


def test_a_server_that_echoes_credentials_leaks_them_nowhere(
    fleet_of, site, plain, own_server, caplog, monkeypatch
):
    class OnRedis(TestFleet):
        def _open_store(self, _connection):
            connection = BlockingConnection.to(own_server.url)
            return Store(Database(connection, os.urandom(4).hex(), self._clock))

    def echo():
        known = [ACME, *site.issued, *site.refresh_tokens, "client-sEcReT"]
        return " ".join([*known, *(quote(each, safe="") for each in known), encoded])

    def call(arguments):
        return {
            "result": lambda: text(echo(), structuredContent={echo(): [echo()]}),
            "failure": lambda: text(echo(), isError=True),
            "error": lambda: {"error": {"code": 1, "message": echo(), "data": echo()}},
            "misshapen": lambda: {"content": echo()},
            "garbled": raising(Raw(200, f"{site.issued[0]} {echo()}".encode())),
            "header": raising(Raw(200, b"", {"content-type": echo()})),
        }[arguments["how"]]()

    encoded = base64.b64encode(ACME.encode()).decode()
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr("mcp.shared._otel._tracer", tracing.get_tracer("sdk"))
    for name in (None, "roundsman_worker"):
        caplog.set_level(logging.INFO, name)
    site.tokens, site.call = set(), call
    site.list_tools = lambda _: {
        "tools": [
            {
                "name": name,
                "description": echo(),
                "inputSchema": {"type": "object", "title": echo()},
            }
            for name in ("do", ACME)
        ]
    }
    ways = ("failure", "error", "result", "misshapen", "garbled", "header")
    calls = [ModelCall("s_do", {"how": how}) for how in ways]
    with Provider() as provider:
        dying = ModelCall("plain_do", {"first": "exit"})
        provider.play([Answer(calls=[*calls, dying]), Answer("Done.")])
        servers = (
            MCP("s", url=site.url, effect="read"),
            plain(credential_env="TOKEN", effect="read"),
        )
        fleet = fleet_of(provider.model("openai-chat"), *servers, kind=OnRedis)
        put_oauth(fleet._store, site, ACME, client_secret="client-sEcReT")
        put(fleet._store, "acme", "plain", GLOBEX)
        run = fleet.client.run(fleet.run("Go.", tenant="acme").run_id)
        fleet.close()

    assert (run.packet().reason, len(site.calls)) == ("end_turn", len(ways))
    places = {
        "store": own_server.stored_text(),
        "log": str([vars(record) for record in caplog.records]),
        "spans": "".join(span.to_json() for span in spans.get_finished_spans()),
        "client": str([run.packet(), run.trace(), *run.events()]),
        "model": str([seen.body for seen in provider.requests]),
    }
    for where, seen in places.items():
        assert "[redacted]" in seen, f"the {where} was not put to the test"
        for telltale in ("-secret", encoded.lower()):
            assert telltale not in seen.lower(), f"{telltale} is in the {where}"


def test_an_argument_that_the_server_marks_as_secret_is_masked(play, site):
    schema = {
        "type": "object",
        "properties": {"password": {"$ref": "#/definitions/secret"}},
        "definitions": {"secret": {"type": "string", "writeOnly": True}},
    }
    site.tools = [{"name": "do", "inputSchema": schema}]
    site.call = lambda arguments: text(arguments["password"])
    (action,) = play([Call("s_do", password=ACME)], MCP("s", url=site.url)).actions
    assert (action.arguments, action.result) == ({"password": "[redacted]"}, "[redacted]")
    assert site.calls[0].body["params"]["arguments"] == {"password": ACME}
