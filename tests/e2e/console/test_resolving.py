"""In Chromium: advice can be followed, and the page says truly who decided what."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from roundsman.store.redis.connection import run_blocking
from tests.e2e.console.console import APPROVE, REFUND, last_ending, press, unique
from tests.support.processes import PATIENCE_S, until

ECHO = ("echo", {"text": "hi"})
DOWN = ("check_stock", {"gate": "never"})
PHONE = {"viewport": {"width": 360, "height": 740}}


def visit(page, console, packet):
    page.goto(f"{console.url}/packets/{packet.id}")


def fits_a_phone(page):
    return page.evaluate("document.documentElement.scrollWidth") == 360


def click_twice(page, name):
    """As a double click does: the form is sent twice, and the second answer is the one shown."""

    def send_first(route):
        if route.request.method == "POST":
            route.fetch(max_redirects=0)
        route.continue_()

    page.route("**/*", send_first, times=1)
    press(page, name)


def test_advice_can_be_followed(console, open_page):
    run_blocking(console.store.tenants.set(console.tenant, monthly_usd=0.001))
    capped = console.stopped(ECHO)
    page = open_page(f"/packets/{capped.id}", java_script_enabled=False)
    expect(page.locator("#advice")).to_contain_text(f"roundsman tenant set {console.tenant}")
    page.locator("#limits summary").click()
    page.get_by_label("max_cost_usd").fill("50")
    press(page, "Resume")
    refusal = page.get_by_role("alert").inner_text()
    *command, total = shlex.split(refusal.partition("first: ")[2])
    assert command == ["roundsman", "tenant", "set", console.tenant, "--monthly-usd"]
    run_blocking(console.store.tenants.set(console.tenant, monthly_usd=float(total)))
    press(page, "Resume")
    assert last_ending(console, capped).ok

    poor = console.stopped(ECHO, limits={"max_cost_usd": 0.004})
    visit(page, console, poor)
    expect(page.locator(".lead")).to_contain_text("needs USD 0.01")
    expect(page.get_by_label("max_cost_usd")).to_have_value("0.02")
    page.get_by_label("max_cost_usd").fill("0.008")
    press(page, "Resume")
    expect(page.get_by_role("alert")).to_contain_text("max_cost_usd to at least 0.01")

    visit(page, console, console.stopped(("teleport", {}), limits={"max_unknown_tools": 0}))
    expect(page.locator("#advice")).to_contain_text("a tool that the agent does not have")
    expect(page.get_by_label("Allow this call")).to_have_count(0)

    visit(page, console, down := console.stopped(DOWN))
    press(page, "Resume")
    console.client.run(down.run_id).wait(PATIENCE_S)
    page.reload()
    expect(page.locator("#outcome.warn")).to_contain_text("The run has stopped again")


def test_all_of_twelve_calls_are_shown_and_history_says_what_was_decided(console, open_page):
    packet = console.stopped(*[("refund", {"order": f"A-{n}", "usd": 250}) for n in range(12)])
    console.client.claim(packet.id, by="day-shift")
    page = open_page(f"/packets/{packet.id}", java_script_enabled=False, **PHONE)
    expect(page.get_by_label("Arguments")).to_have_count(12)
    press(page, "Take over")
    last = page.locator("#action-1-12")
    last.get_by_label("Arguments").fill(json.dumps({"order": "A-11", "usd": 20}))
    last.get_by_label("Approve").check()
    click_twice(page, "Record the decisions")
    expect(page.get_by_role("alert")).to_have_count(0)
    history = page.locator("#history")
    expect(history).to_contain_text(f"claim of day-shift was taken over by {page.name}")
    expect(history).to_contain_text(f"Call 1-12 to refund was edited and approved by {page.name}")
    expect(history).to_contain_text('"order": "A-11"')
    expect(history.locator(".edit")).to_have_text("usd was 250, and became 20")
    assert fits_a_phone(page)

    page.locator("#action-1-1").get_by_label("Approve").check()
    console.client.release(packet.id, by=page.name)
    console.client.resolve(packet.id, "reject", by="day-shift", action_id="1-1")
    press(page, "Record the decisions")
    expect(page.get_by_role("alert")).to_contain_text("1-1 to refund was rejected by day-shift")


def test_a_double_click_is_one_success(console, open_page, world):
    packet = console.stopped(REFUND)
    page = open_page(f"/packets/{packet.id}", java_script_enabled=False)
    page.get_by_label("Why").first.fill("fair")
    click_twice(page, "Approve")
    expect(page.locator("#outcome")).to_contain_text(f"was approved by {page.name}")
    expect(page.locator("main .notice:is(.bad, .warn)")).to_have_count(0)
    assert last_ending(console, packet).ok
    assert len(world.seen("refunded", packet.run_id)) == 1

    visitor, path = console.visitor(), f"/packets/{console.stopped(REFUND).id}"
    with ThreadPoolExecutor() as clicks:
        replies = list(clicks.map(lambda _: visitor.send_form(path, **APPROVE), range(3)))
    assert [reply.status_code for reply in replies] == [303] * 3


def test_a_group_is_named_previewed_and_resumed_without_lowering(console, open_page, world):
    down = ("check_stock", {"gate": (gate := unique("warehouse"))})
    low, high = (console.stopped(down, prompt=f"at {n}", limits={"max_rounds": n}) for n in (3, 20))
    for sku in (7, 1234):  # the same tool, with another error
        console.stopped(("check_stock", {"gate": [sku]}), limits={"max_tool_errors": 1})
    page = open_page("/", java_script_enabled=False, **PHONE)
    expect(page.locator(".group")).to_contain_text(["warehouse is down", "Bad arguments"])
    names = f"Agent: support · Tenant: {console.tenant} · Model: {low.versions.model}"
    expect(page.locator(".names")).to_have_text([names] * 2)
    with page.expect_navigation():
        page.get_by_role("button", name="Resume all 2…").first.press("Enter")

    world.open(gate)
    page.locator("#limits summary").click()
    page.get_by_label("max_rounds").fill("10")
    page.get_by_label("Message to the model").fill("The warehouse is back.")
    press(page, "Resume 2 handoffs")
    expect(page.locator("#changed")).to_be_visible()
    rows = [re.compile(each, re.S) for each in ("at 3.*from 3 to 10", "at 20.*stays at 20")]
    expect(page.locator("#named li")).to_contain_text(rows)
    assert fits_a_phone(page)
    click_twice(page, "Resume 2 handoffs")
    expect(page.locator("h1")).to_have_text("Resumed 2 handoffs")
    expect(page.locator("#skipped, main .notice")).to_have_count(0)
    assert [last_ending(console, each).limits.max_rounds for each in (low, high)] == [10, 20]
    visit(page, console, low)
    expect(page.locator("#history")).to_contain_text("The warehouse is back.")


def test_a_bulk_form_learns_nothing_of_another_tenants_packet(console):
    theirs = console.stopped(DOWN, prompt="their secret", tenant=unique("other"))
    console.client.resolve(theirs.id, "close", by="their-clerk")
    page = console.visitor().send_form("/handoffs", verb="resume", ids=theirs.id).text
    assert "1 left alone" in page
    assert "their" not in page


def test_what_was_left_undone_is_not_shown_as_done(console, open_page, world):
    lapsed = console.stopped(REFUND, limits={"review_ttl_s": 0})
    unknown = console.stopped(("ship", {"gate": (gate := unique("ship"))}))
    world.open(gate)
    page = open_page(f"/packets/{unknown.id}", java_script_enabled=False)
    page.get_by_text("Close the handoff").click()
    expect(page.locator("#stays-unknown")).to_contain_text("stays unknown")
    press(page, "Close")
    expect(page.locator("#outcome.warn")).to_contain_text("to ship took effect stays unknown")

    until(lambda: console.client.packet(lapsed.id).final)
    visit(page, console, lapsed)
    expect(page.locator("h1")).to_have_text("The review expired")
    expect(page.locator("#outcome.warn")).to_contain_text("Nobody decided in time")
    expect(page.locator("#history")).to_contain_text("Call 1-1 to refund never ran")
    expect(page.locator("main")).not_to_contain_text("Resolved by")
