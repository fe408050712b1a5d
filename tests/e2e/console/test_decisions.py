"""In Chromium: the page is true, what is on it is what runs, and nothing typed is lost."""

import json

import pytest
from playwright.sync_api import expect

from roundsman.store.redis.connection import run_blocking
from tests.e2e.console.console import REFUND, last_ending, press, unique
from tests.support.processes import PATIENCE_S, until

SECOND = ("refund", {"order": "B-2", "usd": 900})
EDIT = json.dumps({"order": "B-2", "usd": 20})
DOWN = ("check_stock", {"gate": "never"})

either_way = pytest.mark.parametrize("scripts", [True, False], ids=["scripts", "no-scripts"])


def refunded(world, packet):
    return [each["usd"] for each in world.seen("refunded", packet.run_id)]


def centre(locator):
    locator.click(trial=True)
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_resolved_packet_says_first_what_has_happened_since(console, open_page):
    page = open_page(f"/packets/{console.stopped(REFUND).id}")
    press(page, "Approve")
    expect(page.locator("main section").first).to_contain_text("The run has ended as end_turn")
    expect(page.locator("#since .call")).to_contain_text(["succeeded refund"])
    expect(page.locator("#effects")).to_contain_text("refunded A-1")
    for untrue in ["No write", "planned", "A call waits for approval"]:
        expect(page.locator("main")).not_to_contain_text(untrue)


@either_way
def test_enter_decides_nothing_and_the_arguments_on_screen_run(console, open_page, world, scripts):
    packet = console.stopped(SECOND)
    page = open_page(f"/packets/{packet.id}", java_script_enabled=scripts)
    page.get_by_label("Arguments").fill(EDIT)
    why = page.get_by_label("Why").first
    why.fill("only the strap broke")
    why.press("Enter")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert last_ending(console, packet).ok
    assert refunded(world, packet) == [20]


@either_way
def test_an_edit_outlasts_every_other_button(console, open_page, world, scripts):
    packet = console.stopped(REFUND, SECOND)
    page = open_page(f"/packets/{packet.id}", java_script_enabled=scripts)
    first, second = page.locator("#action-1-1"), page.locator("#action-1-2")
    second.get_by_label("Arguments").fill(EDIT)
    press(page, "Claim")
    press(page, "Release")
    console.client.claim(packet.id, by="day-shift")
    if not scripts:
        press(page, "Claim")  # refused, since the page is out of date
    press(page, "Take over")
    first.get_by_label("Reject").check()
    press(page, "Record the decisions")

    expect(page.locator("#decided-1-1")).to_contain_text("reject")
    expect(second.get_by_label("Arguments")).to_have_value(EDIT)
    second.get_by_label("Approve").check()
    press(page, "Record the decisions")
    assert last_ending(console, packet).ok
    assert refunded(world, packet) == [20]


@either_way
def test_an_edit_outlasts_a_look_at_the_trace(console, open_page, scripts):
    page = open_page(f"/packets/{console.stopped(SECOND).id}", java_script_enabled=scripts)
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    page.get_by_label("Arguments").click()
    page.get_by_label("Arguments").fill(EDIT)
    page.get_by_role("link", name="Trace").click()
    expect(page.locator("#trace")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Arguments")).to_have_value(EDIT)
    assert asked == ["beforeunload"] * scripts


def test_text_that_cannot_be_sent_is_handed_back(console, open_page):
    page = open_page(f"/packets/{console.stopped(SECOND).id}", java_script_enabled=False)
    page.get_by_label("Arguments").fill(EDIT)
    press(page, "Reject")
    expect(page.get_by_label("Your arguments for call 1-1, not sent")).to_have_value(EDIT)

    page.goto(f"{console.url}/packets/{console.stopped(SECOND).id}")
    page.get_by_label("Arguments").fill(EDIT)
    run_blocking(console.store.tokens.revoke(page.name))
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("signed out, so nothing was done")
    expect(page.get_by_label("Your arguments for call 1-1, not sent")).to_have_value(EDIT)


@either_way
def test_two_clicks_on_approve_pay_nothing(console, open_page, world, scripts):
    packet = console.stopped(REFUND, SECOND)
    page = open_page(f"/packets/{packet.id}", java_script_enabled=scripts)
    spot = centre(page.get_by_text("Approve", exact=True).first)
    page.mouse.click(*spot)
    page.wait_for_timeout(600)
    page.mouse.click(*spot)

    expect(page.locator("#action-1-2").get_by_label("Decide later")).to_be_checked()
    assert console.client.packet(packet.id) == packet
    assert refunded(world, packet) == []


@either_way
def test_a_repeated_click_decides_no_other_call(console, open_page, world, scripts):
    packet, tall = console.stopped(REFUND, SECOND), {"width": 1280, "height": 1600}
    page = open_page(f"/packets/{packet.id}", java_script_enabled=scripts, viewport=tall)
    page.locator("#action-1-1").get_by_label("Approve").check()
    record = page.get_by_role("button", name="Record the decisions")
    spot = centre(record)
    with page.expect_navigation():
        page.mouse.click(*spot)
    page.mouse.click(*spot)
    page.keyboard.press("Enter")
    press(page, "Record the decisions")  # the worst case: the same button, however late

    expect(page.get_by_role("alert")).to_contain_text("Nothing was decided")
    statuses = [action.status for action in console.client.packet(packet.id).actions]
    assert statuses == ["planned", "awaiting_review"]


def test_a_button_takes_no_click_just_after_it_appears_or_moves(console, open_page):
    packet = console.stopped(REFUND)
    page = open_page(f"/packets/{packet.id}")
    # Stops the clock of the page's animations, so that the moment lasts.
    clock = page.context.new_cdp_session(page)
    approve = page.get_by_role("button", name="Approve")
    expect(approve).to_have_css("pointer-events", "auto")
    clock.send("Animation.setPlaybackRate", {"playbackRate": 0})
    console.client.run(packet.run_id).send("This pushes the call down the page.")
    expect(approve).to_have_css("pointer-events", "none")
    page.reload()
    expect(approve).to_have_css("pointer-events", "none")


def test_each_waiting_call_says_why_it_waits_and_shows_its_defaults(console, open_page):
    calls = [("pay", {"to": "alice", "usd": 250}), ("pay", {"to": "mallory", "usd": 5})]
    packet = console.stopped(*calls, agent="payer")
    page = open_page(f"/packets/{packet.id}")
    first, second = page.locator("#action-1-1"), page.locator("#action-1-2")
    expect(first).to_contain_text(packet.actions[0].review_reason)
    expect(first).not_to_contain_text("fraud")
    expect(second).to_contain_text("This payee is on the fraud list.")
    assert json.loads(second.get_by_label("Arguments").input_value())["currency"] == "USD"
    assert "fraud list" in page.request.get(f"{page.url}/json").text()


def test_a_message_is_refused_while_a_stop_waits_for_a_long_write(console, open_page, world):
    run = console.submit(("wire", {"gate": (gate := unique("wire"))}), agent="payer")
    until(lambda: world.seen("wiring", run.id))
    sender, stopper = (open_page(f"/runs/{run.id}") for _ in range(2))
    press(stopper, "Stop")
    sender.get_by_label("Message to the agent").fill("and the next invoice")
    press(sender, "Send")

    expect(sender.get_by_role("alert")).to_contain_text(f"being stopped by {stopper.name}")
    expect(sender.get_by_label("Message to the agent")).to_have_value("and the next invoice")
    world.open(gate)
    assert run.wait(PATIENCE_S).reason == "user_cancel"
    assert not [row for row in run.trace() if row.kind == "message"]


@either_way
def test_a_message_does_not_undo_a_stop_that_its_sender_had_not_seen(
    console, open_page, world, scripts
):
    run = console.submit(("wire", {"gate": (gate := unique("wire"))}), agent="payer")
    until(lambda: world.seen("wiring", run.id))
    sender = open_page(f"/runs/{run.id}", java_script_enabled=scripts)
    stopper = open_page(f"/runs/{run.id}", java_script_enabled=scripts)
    sender.get_by_label("Message to the agent").fill("and the next invoice")
    stopper.get_by_label("Message to the agent").fill("half a thought")
    press(stopper, "Stop")
    expect(stopper.get_by_label("Message to the agent")).to_have_value("half a thought")
    if scripts:
        expect(sender.locator("#stopping")).to_contain_text(stopper.name)
    world.open(gate)
    stopped = run.wait(PATIENCE_S)
    if scripts:
        expect(sender.locator("#stopped")).to_contain_text(stopper.name)
    press(sender, "Send")

    expect(sender.get_by_role("alert")).to_be_visible()
    expect(sender.locator("#stopped")).to_contain_text(stopper.name)
    expect(sender.get_by_label("Message to the agent")).to_have_value("and the next invoice")
    assert run.packet().id == stopped.id
    press(sender, "Send")
    assert run.wait(PATIENCE_S).id != stopped.id


def test_a_page_that_missed_a_handoff_neither_closes_nor_stops_it(console, open_page, world):
    wire = ("wire", {"gate": (gate := unique("wire"))})
    run = console.submit(wire, agent="payer", limits={"max_rounds": 1})
    sender, stopper = (open_page(f"/runs/{run.id}", java_script_enabled=False) for _ in range(2))
    world.open(gate)
    packet = run.wait(PATIENCE_S)
    sender.get_by_label("Message to the agent").fill("hurry")
    press(sender, "Send")
    expect(sender.get_by_role("alert")).to_contain_text("has since stopped as max_rounds")
    stopper.get_by_label("Why stop it").fill("wrong account")
    press(stopper, "Stop")
    expect(stopper.get_by_role("alert")).to_contain_text("Stop did nothing")
    expect(stopper.get_by_label("Your note")).to_have_value("wrong account")
    assert run.packet() == packet


def test_a_finished_runs_page_sees_it_reopened(console, open_page):
    packet = console.stopped()
    page = open_page(f"/runs/{packet.run_id}")
    console.client.run(packet.run_id).send("One more thing.")
    expect(page.locator("tr.ending")).to_have_count(2)


def test_a_call_that_is_still_running_cannot_be_settled_as_not_made(console, open_page, world):
    packet = console.stopped(("ship", {"gate": (gate := unique("ship"))}))
    page, worker = open_page(f"/packets/{packet.id}"), packet.actions[0].running_on
    expect(page.locator("#running-1-1")).to_contain_text(f"still running on {worker}")
    expect(page.get_by_label("It did not happen")).to_have_count(0)
    refused = console.visitor().send_form(
        f"/packets/{packet.id}", **{"verdict:1-1": "not_happened"}
    )
    assert refused.status_code == 409
    assert not console.client.packet(packet.id).final

    world.open(gate)
    expect(page.locator("#running-1-1")).to_have_count(0)
    expect(page.locator("#action-1-1")).to_contain_text("delivery 77")
    expect(page.get_by_label("It did not happen")).to_be_visible()


def test_resume_is_offered_only_once_the_write_that_held_the_run_up_ends(console, open_page, world):
    first = console.stopped(("ship", {"gate": (gate := unique("ship"))}))
    console.client.resolve(first.id, "settle", by="day-shift", happened=True)
    packet = console.client.run(first.run_id).wait(PATIENCE_S)
    page, earlier = open_page(f"/packets/{packet.id}"), open_page(f"/packets/{first.id}")
    expect(page.locator("h1")).to_have_text("The run waited for a write that did not end")
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)
    assert console.visitor().send_form(f"/packets/{packet.id}", verb="resume").status_code == 409
    for each in (page, earlier):
        expect(each.locator("#effects")).to_contain_text("still running on")

    world.open(gate)
    for each in (page, earlier):
        expect(each.locator("#effects")).not_to_contain_text("still running on")
    expect(page.locator("#choice-resume > summary")).to_have_text("Resume")
    press(page, "Resume")
    assert last_ending(console, packet).ok


@pytest.mark.parametrize(("choice", "status"), [("again", "succeeded"), ("without", "failed")])
def test_a_failed_call_is_made_again_unless_told_not_to(console, open_page, world, choice, status):
    packet = console.stopped(("check_stock", {"gate": (gate := unique("stock"))}))
    page = open_page(f"/packets/{packet.id}")
    world.open(gate)
    page.get_by_role("radio", name=choice).check()
    press(page, "Resume")
    assert last_ending(console, packet).actions[-1].status == status


@pytest.mark.parametrize("applied", [True, False], ids=["pressed", "only-typed"])
def test_a_filter_only_narrows(console, open_page, applied):
    inside = [console.stopped(DOWN, prompt="down") for _ in range(2)]
    outside = [
        console.stopped(REFUND),
        console.stopped(("pay", {"to": "a", "usd": 900}), agent="payer"),
    ]
    page = open_page("/", java_script_enabled=False)
    page.get_by_role("link", name="2 runs stopped by one cause").click()
    page.get_by_text("Resume all that match").click()
    page.get_by_text("Close all that match").click()
    page.locator("#bulk-close").get_by_label("Why").fill("a drill")
    page.get_by_label("Agent").fill("support")
    if applied:
        press(page, "Filter")
    with page.expect_navigation():
        page.locator("#bulk-close").get_by_role("button").click()

    expect(page.locator("dl")).to_contain_text("support")
    expect(page.locator("#named a")).to_have_text(["down", "down"])
    press(page, "Close 2 handoffs")
    assert [p.id for p in console.client.handoffs(tenant=console.tenant)] == [p.id for p in outside]
    assert console.client.run(inside[0].run_id).trace()[-1].result == f"by {page.name}: a drill"
