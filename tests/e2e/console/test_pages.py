"""What pages show of awkward runs, and what they cost."""

import html
import io
import json
import re

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from PIL import Image

from roundsman import Agent, Attachment, Call, Say, Scripted
from roundsman.core.log import Stop
from roundsman.core.rules import endings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.retention.recovery import hold_run
from roundsman.store.runs.journal import Journal
from roundsman_dispatcher.console.app import mount_console
from roundsman_dispatcher.console.filters import RECENT_RUNS
from roundsman_dispatcher.console.pages.runs import TRACE_ROWS
from roundsman_kit.northstar import CASES
from roundsman_kit.testing import TestFleet
from tests.e2e.console.console import APPROVE, REFUND
from tests.support.processes import PATIENCE_S, until


def test_each_ending_offers_its_options_and_no_others(console):
    visitor = console.visitor()
    cases = {case.expect: case for case in CASES if case.expect != "timed_out"}.values()
    runs = [
        console.client.submit(c.agent, c.prompt, data=c.data, tenant=console.tenant) for c in cases
    ]
    for run in runs:
        packet = run.wait(PATIENCE_S)
        page = html.unescape(visitor.get(f"/packets/{packet.id}").text)
        buttons = re.findall(r'id="press-[^>]*>(\w+)</button>', page)
        assert {label.lower() for label in buttons} == {*packet.options}
        assert all(fact in page for fact in [packet.detail, *packet.missing, *packet.covered])
        assert packet.final or packet.runbook in page
        assert packet.reason in visitor.get(f"/runs/{run.id}").text
        assert f"reason={packet.reason}" in visitor.get("/overview").text


def test_hidden_characters_are_shown_and_survive_an_edit(console):
    arguments = {"order": "A\u202e1\u200b\U000e0041\u3164\xa0é", "usd": 1}
    path = f"/packets/{console.stopped(('refund', arguments)).id}"
    page, read_only = console.visitor().get(path).text, console.visitor("submit").get(path).text
    assert "invisible" in page
    shown = re.search(r'class="arguments">(.*?)</pre>', read_only, re.S)[1]
    assert re.findall(r"<mark>U\+(\w+)", shown) == ["202E", "200B", "E0041", "3164", "00A0"]
    edit = html.unescape(re.search(r"<textarea.*?>(.*?)</textarea>", page, re.S)[1])
    assert json.loads(edit) == arguments
    assert edit.replace("é", "").isascii()


def test_huge_values_make_small_pages_and_are_approved_only_when_shown_whole(console):
    order, visitor = "9" * 300_000, console.visitor()
    calls = [
        ("echo", {"text": "result ", "times": 200_000}),
        ("refund", {"order": order, "usd": 1}),
    ]
    packet = console.stopped(*calls, prompt="prompt " * 100_000)
    for path in ["/", "/runs", f"/runs/{packet.run_id}", f"/packets/{packet.id}"]:
        page = visitor.get(path).text
        assert packet.run_id in page
        assert len(page) < 20_000
        assert 'value="approve"' not in page
    whole = visitor.get(f"/packets/{packet.id}?whole=1-2").text
    assert order in whole
    assert 'value="approve"' in whole


@pytest.mark.parametrize(
    "arguments",
    ["", "null", "[]", "{", "[" * 9999, '{"usd": 2, "order": "A-1", "usd": 250}'],
    ids=len,
)
def test_a_broken_edit_does_not_approve_the_original(console, arguments):
    packet, form = console.stopped(REFUND), {**APPROVE, "arguments:1-1": arguments}
    reply = console.visitor().send_form(f"/packets/{packet.id}", **form)
    assert reply.status_code == 422
    assert "The arguments" in reply.text
    assert not console.client.packet(packet.id).final


def test_a_denied_call_can_be_allowed_without_loosening_the_policy(console):
    (case,) = (case for case in CASES if case.name == "unapproved_domain")
    run = console.client.submit(case.agent, case.prompt, data=case.data, tenant=console.tenant)
    path, visitor = f"/packets/{run.wait(PATIENCE_S).id}", console.visitor()
    page = visitor.get(path).text
    assert 'name="max_denials:resume" value=""' in page
    denied = re.search(r'name="allow:resume" value="([\d-]+)"', page)[1]
    visitor.send_form(path, verb="resume", **{"allow:resume": denied, "max_denials:resume": ""})
    assert {action.id: action.attempts for action in run.wait(PATIENCE_S).actions}[denied] == 1


def test_a_parent_does_not_deny_its_sub_agents_writes(console):
    run = console.submit(REFUND, agent="boss")
    (child,) = until(lambda: console.client.handoffs(tenant=console.tenant))
    console.client.resolve(child.id, "approve", by="day-shift")
    page = console.visitor().get(f"/packets/{run.wait(PATIENCE_S).id}").text
    assert "No write" not in page
    assert child.run_id in page


def test_a_message_sent_twice_waits_once_behind_a_review(console):
    packet, visitor = console.stopped(REFUND), console.visitor()
    path = f"/runs/{packet.run_id}"
    seen = {"seen_version": console.client.run(packet.run_id).info().version, "number": 1}
    for _ in range(2):
        visitor.send_form(f"{path}/messages", **seen, **{"message:run": "by bank transfer"})
    page = visitor.get(path).text
    assert page.count("by bank transfer") == 1
    assert "once its handoff is resolved" in page
    assert "by bank transfer" in visitor.get(f"/packets/{packet.id}").text

    refused = visitor.send_form(f"{path}/messages", **seen, **{"message:run": "x" * 5_000_001})
    assert "over the limit" in refused.text
    assert "x" * 5_000_001 in refused.text


def test_a_reopened_run_shows_only_the_rounds_that_count_against_its_limit(console):
    run = console.submit(limits={"max_rounds": 1})
    run.wait(PATIENCE_S)
    run.send("And another thing.")
    packet = run.wait(PATIENCE_S)
    assert packet.rounds == 2
    assert "<strong>1</strong> of 1<" in console.visitor().get(f"/packets/{packet.id}").text


def test_a_reviewer_can_open_the_jobs_attachments_and_no_other_tenant_can(console):
    files = {kind: io.BytesIO() for kind in ("PNG", "PDF")}
    for kind, file in files.items():
        Image.new("RGB", (3, 2)).save(file, kind)
    attached = [Attachment(file.getvalue(), f"<b>{kind}") for kind, file in files.items()]
    packet, visitor = console.stopped(REFUND, attachments=attached), console.visitor()
    page = visitor.get(f"/packets/{packet.id}").text
    links = re.findall(r'/console([^"]+/files/\w+)">&lt;b&gt;', page)
    replies = [visitor.get(link) for link in links]
    assert [reply.content for reply in replies] == [each.data for each in attached]
    how = [reply.headers["content-disposition"].partition(";")[0] for reply in replies]
    assert how == ["inline", "attachment"]

    console.tenant = "another"
    assert console.visitor().get(links[0]).status_code == 404
    assert console.visitor().send_form(f"/runs/{packet.run_id}/messages").status_code == 404


def test_a_long_trace_comes_in_pages(console):
    calls = [("echo", {"text": str(n)}) for n in range(TRACE_ROWS)]
    visitor, packet = console.visitor(), console.stopped(*calls)
    latest = visitor.get(f"/runs/{packet.run_id}").text
    earlier = visitor.get(re.search(r'/console([^"]+)">Earlier steps', latest)[1]).text
    steps = re.findall(r'id="step-(\d+)"', earlier + latest)
    assert list(map(int, steps)) == list(range(len(console.client.run(packet.run_id).trace())))


def test_a_bad_address_gets_a_page_that_says_so(console):
    visitor = console.visitor(fleet_wide=True)
    for path, status in {
        "/nowhere": 404,
        "/packets/%00": 404,
        "/runs/x?before=soon": 400,
        "/?cursor=x": 422,
        "/overview?month=June": 422,
        "/?agent=%00%ff&tenant=%22&group=%5C": 200,
    }.items():
        reply = visitor.get(path)
        assert (reply.status_code, reply.text.lstrip()[:9]) == (status, "<!doctype"), path


def console_of(fleet):
    app = FastAPI()
    mount_console(app, fleet._store)
    browser, secret = TestClient(app), run_blocking(fleet._store.tokens.create("a", "admin"))
    browser.post("/console/sign-in", data={"token": secret})
    return browser


def test_a_restored_run_is_not_said_to_have_made_no_write():
    with TestFleet(Agent("quiet", model=Scripted([Say("finished")]))) as fleet:
        run, browser = fleet.client.submit("quiet", "go"), console_of(fleet)
        run_blocking(hold_run(fleet._store, run.id))
        page = browser.get(f"/console/packets/{run.packet().id}").text
        assert "<h1>The run is held after a restore" in page
        assert 'id="restored"' in page
        assert "No write" not in page
        assert "Raise a limit" not in page
        form = {"csrf": re.search(r'name="csrf" value="(\w+)"', page)[1], "verb": "resume"}
        assert "1 run here may have done more" in browser.post("/console/handoffs", data=form).text


def test_a_full_store_is_not_offered_as_a_limit_to_raise():
    with TestFleet(Agent("quiet", model=Scripted([Say("finished")]))) as fleet:
        run = fleet.client.submit("quiet", "go")
        journal = run_blocking(Journal.open(fleet._store, run.id))
        full = Stop(reason="budget_exhausted", detail="No room.", limit_hit="maxmemory")
        journal.extend(endings.end(journal.run, full, fleet._store.clock.now_ms()))
        run_blocking(journal.commit("ended"))
        page = console_of(fleet).get(f"/console/packets/{run.packet().id}").text
        assert "<h1>Redis has no room" in page
        assert "<summary>Resume</summary>" in page


def test_a_page_reads_no_more_from_a_larger_store(monkeypatch):
    with TestFleet(Agent("stray", model=Scripted([Call("no_such_tool")] * 3))) as fleet:
        store, browser, replies = fleet._store, console_of(fleet), []
        call = store.db.connection.call

        async def noting(*command):
            replies.append(await call(*command))
            return replies[-1]

        def values_in(reply):
            return sum(map(values_in, reply)) if isinstance(reply, list) else 1

        def cost_after_more_runs(count):
            for _ in range(count):
                fleet.client.submit("stray", "go")
            fleet.advance(0)
            replies.clear()
            with monkeypatch.context() as patch:
                patch.setattr(store.db.connection, "call", noting)
                pages = [
                    browser.get(f"/console{path}").text for path in ["/", "/runs", "/overview"]
                ]
            assert all("policy_denied" in page for page in pages)
            return len(replies), values_in(replies)

        assert cost_after_more_runs(RECENT_RUNS + 2) == cost_after_more_runs(10)
