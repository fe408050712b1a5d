"""The overview and the commands, on a clock that the test moves."""

import json
import re
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import typer
from fastapi import FastAPI
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from roundsman import Agent, Scripted
from roundsman.store.redis.connection import run_blocking
from roundsman_dispatcher.console.app import mount_console
from roundsman_kit.cli.commands import monitoring
from tests.integration.retention.fixtures.stored import load_keys
from tests.integration.retention.site import Site
from tests.integration.retention.test_fixture import FIXTURES
from tests.support.provider import Provider
from tests.support.provider_script import Answer, Failure


def console_of(fleet, tenant=None):
    app = FastAPI()
    mount_console(app, fleet.store)
    secret = run_blocking(fleet.store.tokens.create("ann", "oncall", tenant))
    browser = TestClient(app, base_url="http://testserver/console")
    browser.post("/sign-in", data={"token": secret})
    return browser


def section(page, id):
    html = re.search(rf'<section id="{id}".*?</section>', page.text, re.S)[0]
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


def test_a_breaker_is_open_since_a_time_and_only_while_it_holds_calls_back(server, tmp_path):
    with Provider() as provider, Provider() as spare:
        provider.play([Failure()] * 6 + [Answer("Back.")])
        spare.play(lambda seen: Answer("Spare."))
        agent = Agent("a", model=provider.model(), fallback=[spare.model("anthropic")])
        with Site(agent, server, tmp_path) as fleet:
            browser, opened = console_of(fleet), fleet.run("Go.").ended_at
            fleet.advance(61)
            fleet.run("A probe that fails.")
            page = browser.get("/overview")
            assert f"Open since {opened:%Y-%m-%d %H:%M:%S} UTC" in section(page, "breakers")
            assert "The breaker of" in page.text

            fleet.advance(70)
            page = browser.get("/overview")
            assert section(page, "breakers").endswith("idle")
            assert "The breaker of" not in page.text

            assert fleet.run("Go.").output == "Back."
            assert section(browser.get("/overview"), "breakers").endswith("closed")


def test_what_format_1_counted_still_shows(server, tmp_path):
    def read(name):
        return json.loads((FIXTURES / "format-1" / name).read_text("utf-8"))

    agent = Agent("a", model=Scripted([]))
    with Site(agent, server, tmp_path, read("recorded.json")["now_ms"]) as fleet:
        load_keys(fleet, read("store.json"))
        page = console_of(fleet).get("/overview")
        usage = fleet.client.usage(month=fleet.store.db.month())
    assert f"Total {sum(sum(row.endings.values()) for row in usage)}" in section(page, "endings")
    assert usage[0].tenant in section(page, "spend")


def test_a_month_pages_and_sums_every_tenant(fleet):
    for n in range(52):
        fleet.client.submit("clerk", "Go.", data=[("work", {})], tenant=f"tenant-{n:02}")
    fleet.advance(0)
    browser = console_of(fleet)
    first = section(browser.get("/overview?month=2027-03"), "spend")
    last = section(browser.get("/overview?month=2027-03&table=spend&page=9"), "spend")
    assert len(set(re.findall(r"tenant-\d+", first + last))) == 52
    assert "$13.00 Previous page 51 to 52 of 52" in last


def test_more_runs_add_nothing_to_what_the_overview_reads(fleet, monkeypatch):
    browser, connection = console_of(fleet), fleet.store.db.connection
    call = connection.call

    def size_of(reply):
        return sum(map(size_of, reply)) if isinstance(reply, list) else 1

    def reads_after(runs):
        for _ in range(runs):
            fleet.run("Go.", data=[("work", {})])
        sizes = []

        async def noting(*command):
            reply = await call(*command)
            sizes.append(size_of(reply))
            return reply

        with monkeypatch.context() as patch:
            patch.setattr(connection, "call", noting)
            browser.get("/overview?period=30d").raise_for_status()
        return sizes

    assert reads_after(1) == reads_after(10) != []


def test_a_tenants_token_sees_only_that_tenant(fleet):
    fleet.run("Ours.", tenant="acme")
    fleet.run("Theirs.", data=[("helper", {"task": "Look."})], tenant="zenith")
    browser = console_of(fleet, "acme")
    for path in ("/overview?period=30d", "/overview?month=2027-03", "/overview/endings?reason="):
        assert not re.search("zenith|Theirs|helper", browser.get(path).raise_for_status().text)
        assert browser.get(f"{path}&tenant=zenith").status_code == 403


@pytest.mark.parametrize(
    "address", ["?period=1y", "/endings?since=soon", "/endings?reason=x", "/endings?cursor=x"]
)
def test_a_bad_address_is_refused(fleet, address):
    assert console_of(fleet).get(f"/overview{address}").status_code == 422


def test_the_commands_print_the_same_figures(fleet, monkeypatch):
    monkeypatch.setattr(
        monitoring, "open_session", lambda: nullcontext(SimpleNamespace(client=fleet.client))
    )
    app = typer.Typer()
    for command in (monitoring.trend, monitoring.endings):
        app.command()(command)

    def printed(*words):
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    packets = [fleet.run("Go.", data=[("work", {})], limits={"max_rounds": 1}) for _ in range(3)]
    assert "max_rounds rose from 0 to 3." in printed("trend")
    assert re.search(r"Spend +\$0.75 +\$0.00 +new", printed("trend", "--period", "7d"))
    assert json.loads(printed("trend", "--json")) == fleet.client.trend().model_dump(mode="json")
    listed = re.findall(r"run_\S+", printed("endings", "--reason", "failure"))
    assert listed == [packet.id for packet in reversed(packets)]
