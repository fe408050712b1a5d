"""Reading a run in Chromium: its values, its timeline, its waits, and a trace that stays true."""

from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from roundsman.store.redis.connection import run_blocking
from roundsman_dispatcher.console.pages.values import PAGE_CHARS
from tests.e2e.console.console import REFUND, last_ending, press
from tests.e2e.console.test_browser import MARKUP, PHONE
from tests.support.processes import PATIENCE_S, until
from tests.support.provider import Answer


def long(end):
    return f"{MARKUP} and so on\n" * 60 + end


def test_every_value_opens_whole_on_demand(console, open_page, provider):
    provider.play([Answer(long("end-of-answer"), thinking=long("end-of-thinking"))])
    history = [{"role": "user", "content": long("end-of-history")}]
    job = {"data": {"notes": long("end-of-data")}, "history": history, "tenant": console.tenant}
    written = console.client.submit("writer", long("end-of-prompt"), **job)
    echoed = console.stopped(("echo", {"text": long("end-of-call"), "times": 20}))
    written.wait(PATIENCE_S)

    page = open_page(f"/runs/{written.id}", **PHONE)
    assert "end-of-" not in page.content()
    for summary in page.locator(".value > summary").all():
        summary.click()
    for part in ("prompt", "history", "data"):
        expect(page.locator("#job")).to_contain_text(long(f"end-of-{part}"))
    expect(page.locator("#answer")).to_contain_text(long("end-of-answer"))
    for part in ("thinking", "answer"):
        expect(page.locator("tr.model")).to_contain_text(long(f"end-of-{part}"))
    assert page.locator("#planted, main script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.goto(f"{console.url}/runs/{echoed.run_id}")
    page.locator("tr.tool summary", has_text="Result").click()
    whole = page.locator("tr.tool [data-own] pre")
    expect(whole).to_have_js_property("textContent", long("end-of-call") * 20)
    console.client.run(echoed.run_id).send("And again?", by="a-colleague")
    expect(page.locator("tr.ending")).to_have_count(2)
    expect(whole).to_be_visible()


def test_a_value_opens_without_javascript(console, open_page):
    packet = console.stopped(("echo", {"text": long("end-of-call")}))
    page = open_page(f"/runs/{packet.run_id}", java_script_enabled=False)
    page.locator("tr.tool summary").first.click()
    page.locator("tr.tool").get_by_role("link", name="Open it whole").first.click()
    expect(page.locator("#value")).to_contain_text(long("end-of-call"))


def test_a_value_has_pages_a_download_and_its_files_for_its_tenant_only(console):
    run, visitor = console.stopped(("photo", {}), agent="reader").run_id, console.visitor()
    (file,) = console.client.run(run).value("1-1.result").files
    path = f"/runs/{run}/values/1-1.result"
    assert f'<img src="/console{path}/files/{file.digest}"' in visitor.get(path).text
    assert visitor.get(f"{path}/files/{file.digest}").content.startswith(b"\x89PNG")
    assert visitor.get(f"/runs/{run}/values/data/download").json() == [["photo", {}]]
    assert visitor.get(f"/runs/{run}/values/9-9.result").status_code == 404

    # Indenting it makes it longer than a page.
    data = [[[[[[[[[[0] * (PAGE_CHARS // 20), "end-of-data"]]]]]]]]]
    large = console.client.submit("reader", "Go", data=data, tenant=console.tenant, start_at=soon())
    first, rest = (
        visitor.get(f"/runs/{large.id}/values/data", params={"start": start}).text
        for start in (0, PAGE_CHARS)
    )
    assert f'?start={PAGE_CHARS}">Read on' in first and "end-of-data" not in first
    assert "end-of-data" in rest and "Read on" not in rest

    console.tenant = "another"
    for each in (path, f"{path}/download", f"{path}/files/{file.digest}"):
        assert console.visitor().get(each).status_code == 404


def soon():
    return datetime.now(UTC) + timedelta(days=1)


def test_a_read_that_is_stopped_after_a_message_has_one_row(console, open_page, world):
    run = console.submit(("search", {}), agent="reader")
    until(lambda: world.seen("searching", run.id))
    page = open_page(f"/runs/{run.id}")
    page.get_by_label("Message to the agent").fill("Hurry")
    press(page, "Send")
    press(page, "Stop")
    run.wait(PATIENCE_S)
    page.reload()
    expect(page.locator("tr.tool .badge")).to_have_text(["cancelled"])
    expect(page.locator("tr.tool .charge")).to_contain_text("even one with no result")
    expect(page.locator("#timeline .lane-tool")).to_contain_text("$0.02 100%")


def test_a_stopped_reply_keeps_its_text_and_explains_its_charge(console, open_page, provider):
    provider.play([Answer("Dear customer, we are sorry", breaks="stall")])
    run = console.submit(agent="writer")
    page = open_page(f"/runs/{run.id}")
    expect(page.locator(".live")).to_contain_text("Dear customer, we")
    press(page, "Stop")
    expect(page.locator(".streamed")).to_contain_text("Dear customer, we")
    expect(page.locator(".charge")).to_contain_text("counts at its worst case")
    link = page.get_by_role("link", name="What it was sent")
    expect(link).to_have_attribute("href", f"/console/runs/{run.id}/requests/1")


def test_left_is_what_the_parent_or_the_tenant_has(console, open_page):
    packet = console.stopped(("echo", {"text": "hi"}), agent="boss", limits={"max_cost_usd": 0.69})
    page = open_page(f"/runs/{packet.actions[0].child_id}")
    expect(page.locator("td.left")).to_have_text(["$0.69", "$0.68", "$0.68", "$0.68"])
    expect(page.locator("#left")).to_contain_text("$0.68 of the limit of a run above it")
    run_blocking(console.store.tenants.set(console.tenant, monthly_usd=0.25))
    page.reload()
    expect(page.locator("#left")).to_contain_text("$0.24 of its tenant's monthly cap")


def test_an_edit_is_part_of_its_approval(console, open_page):
    packet, edited = console.stopped(REFUND), {"order": "A-1", "usd": 125}
    console.client.resolve(packet.id, "approve", by="day-shift", arguments=edited)
    last_ending(console, packet)
    page = open_page(f"/runs/{packet.run_id}")
    expect(page.locator("tr.person")).to_contain_text("by day-shift Changed usd from 250 to 125")
    expect(page.locator("tr.message")).to_have_count(0)
    expect(page.locator("#timeline")).to_contain_text("Waiting for a person")


def test_a_waiting_run_says_what_for(console, open_page):
    early = console.submit(agent="reader", start_at=soon(), model="terse")
    page = open_page(f"/runs/{early.id}")
    expect(page.locator("#delay-1")).to_contain_text("waits for its start. It starts in 24 h.")
    expect(page.locator("#model")).to_contain_text("which the job chose as terse")

    unserved = console.submit(("weigh", {}), agent="reader")
    page.goto(f"{console.url}/runs/{unserved.id}")
    expect(page.locator("#delay-1")).to_contain_text("waits for a worker of unstaffed. No live")
    unserved.cancel()
    expect(page.locator("#delay-1")).to_have_count(0)
