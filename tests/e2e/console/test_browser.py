"""On-call work in Chromium, against a real dispatcher and worker."""

from playwright.sync_api import expect

from roundsman.store.redis.connection import run_blocking
from tests.e2e.console.console import REFUND, last_ending, press, unique
from tests.support.processes import PATIENCE_S, until
from tests.support.provider import Answer

MARKUP = '</textarea></pre></title>"><img id=planted src=x onerror="throw 1"><script>{{7*7}}'
PHONE = {"viewport": {"width": 360, "height": 740}}


def test_a_pasted_token_leads_on_to_the_page_that_was_asked_for(console, open_page):
    packet, page = console.stopped(REFUND), open_page("/")
    press(page, "Sign out")
    page.goto(f"{console.url}/packets/{packet.id}")
    page.get_by_label("Token").fill(console.token()[1])
    press(page, "Sign in")
    expect(page.locator("h1")).to_have_text("A call waits for approval")


def test_the_list_updates_around_the_keyboard(console, open_page):
    first, second = (
        console.stopped(REFUND, prompt="first"),
        console.stopped(REFUND, prompt="second"),
    )
    page = open_page("/")
    page.get_by_label("Agent").fill("half a wo")
    page.locator("h1").click()
    page.keyboard.type("jj")
    console.client.resolve(first.id, "close", by="a-script")
    console.stopped(REFUND, prompt="third")

    expect(page.locator("[data-row]")).to_have_text(["second", "third"])
    expect(page.get_by_label("Agent")).to_have_value("half a wo")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{console.url}/packets/{second.id}")


def test_a_claimed_call_is_edited_and_approved_without_javascript(console, open_page, world):
    packet = console.stopped(REFUND)
    page = open_page(f"/packets/{packet.id}", java_script_enabled=False)
    press(page, "Claim")
    page.get_by_label("Arguments").fill('{"order": "A-1", "usd": "plenty"}')
    page.locator("#action-1-1").get_by_label("Why").fill("half was used")
    press(page, "Approve")

    expect(page.get_by_role("alert")).to_contain_text("do not fit refund")
    expect(page.get_by_label("Arguments")).to_have_value('{"order": "A-1", "usd": "plenty"}')
    page.get_by_label("Arguments").fill('{"order": "A-1", "usd": 125}')
    press(page, "Approve")

    expect(page.locator("#history")).to_contain_text(f"by {page.name}: half was used")
    assert last_ending(console, packet).ok
    assert [each["usd"] for each in world.seen("refunded", packet.run_id)] == [125]


def test_the_slower_of_two_people_is_refused_and_keeps_their_words(console, open_page, world):
    packet = console.stopped(REFUND)
    page = open_page(f"/packets/{packet.id}")
    page.locator("#action-1-1").get_by_label("Why").fill("looks ")
    console.client.resolve(packet.id, "reject", by="day-shift")

    expect(page.locator("#outcome")).to_contain_text("Resolved by day-shift")
    page.keyboard.type("fine")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("no open handoff")
    expect(page.get_by_label("Your note")).to_have_value("looks fine")
    assert last_ending(console, packet).ok
    assert not world.seen("refunded", packet.run_id)


def test_a_late_result_appears_beside_the_unknown_effect(console, open_page, world):
    packet = console.stopped(("ship", {"gate": (gate := unique("ship"))}))
    page = open_page(f"/packets/{packet.id}")
    page.get_by_label("It happened", exact=True).check()
    world.open(gate)

    expect(page.locator("#action-1-1")).to_contain_text("delivery 77 is on its way")
    page.get_by_label("Its result").fill('{"parcel": 77}')
    press(page, "Settle")
    assert last_ending(console, packet).actions[0].result == {"parcel": 77}


def test_the_limit_that_was_hit_comes_raised(console, open_page):
    packet = console.stopped(("echo", {"text": "hi"}), limits={"max_rounds": 1})
    page = open_page(f"/packets/{packet.id}")
    expect(page.get_by_label("max_rounds")).to_have_value("2")
    press(page, "Resume")
    assert last_ending(console, packet).ok


def test_an_outage_is_one_row_and_is_resumed_as_previewed(console, open_page, world):
    gate = unique("warehouse")
    runs = [console.submit(("check_stock", {"gate": gate})) for _ in range(12)]
    packets = [run.wait(PATIENCE_S) for run in runs]
    console.stopped(REFUND, prompt="unrelated")
    page = open_page("/")
    expect(page.locator("[data-row]")).to_have_text(["12 runs stopped by one cause", "unrelated"])
    world.open(gate)
    press(page, "Resume all 12…")
    later = console.stopped(("check_stock", {"gate": "never"}))
    press(page, "Resume 12 handoffs")

    expect(page.locator("h1")).to_have_text("Resumed 12 handoffs")
    assert all(last_ending(console, packet).ok for packet in packets)
    assert [packet.id for packet in console.client.handoffs(tenant=console.tenant)][1:] == [
        later.id
    ]


def test_closing_many_keeps_to_what_was_previewed(console, open_page):
    packet = console.stopped(REFUND)
    page = open_page("/?reason=review_required")
    page.get_by_text("Close all that match").click()
    page.locator("#bulk-close").get_by_label("Why").fill("a drill")
    press(page, "Preview")
    expect(page.locator("#named")).to_contain_text("Order A-1 came broken")
    assert not console.client.packet(packet.id).final
    unseen = console.stopped(REFUND)
    press(page, "Close 1 handoff")
    assert not console.client.packet(unseen.id).final
    assert console.client.run(packet.run_id).trace()[-1].result == f"by {page.name}: a drill"


def test_a_run_shows_its_text_as_it_comes_and_can_be_stopped(console, open_page, provider):
    provider.play([Answer(f"{MARKUP} Dear customer", breaks="stall")])
    run = console.submit(agent="writer")
    page = open_page(f"/runs/{run.id}")
    expect(page.locator(".live")).to_contain_text(f"{MARKUP} Dear")
    page.get_by_label("Why stop it").fill("wrong customer")
    press(page, "Stop")
    expect(page.locator("tr.ending")).to_contain_text(f"{page.name} (wrong customer)")
    assert run.wait(PATIENCE_S).reason == "user_cancel"


def test_a_message_reopens_a_run_and_joins_its_trace(console, open_page):
    page = open_page(f"/runs/{console.stopped().run_id}", "submit")
    page.get_by_label("Message to the agent").fill(MARKUP)
    press(page, "Send")
    expect(page.locator("tr.ending")).to_have_count(2)
    expect(page.locator("tr.message")).to_contain_text(f"Message from {page.name} {MARKUP}")
    expect(page.locator("#talk")).not_to_contain_text("not yet read")


def test_a_parents_page_follows_its_child_and_leads_to_its_handoff(console, open_page):
    run = console.submit(REFUND, agent="boss")
    parent = open_page(f"/runs/{run.id}")
    expect(parent.locator("tr.below.ending")).to_contain_text("review_required")
    link = parent.get_by_role("link", name="Open its handoff")
    child = open_page(link.get_attribute("href").removeprefix("/console"))
    expect(child.get_by_role("link", name="Parent run")).to_have_attribute(
        "href", f"/console/runs/{run.id}"
    )
    press(child, "Approve")

    expect(parent.locator("tr.ending:not(.below)")).to_contain_text("end_turn")
    expect(link).to_have_count(0)
    parent.get_by_role("link", name="Sub-agent's run").click()
    expect(parent.locator("h1")).to_have_text("See to it")
    expect(parent.locator("#talk")).to_have_count(0)


def test_a_revoked_token_stops_the_updates(console, open_page):
    page = open_page(f"/runs/{console.stopped(REFUND).run_id}")
    page.locator("[name='message:run']").fill("half a thought")
    run_blocking(console.store.tokens.revoke(page.name))
    expect(page.locator("#offline")).to_contain_text("signed out")
    page.get_by_role("button", name="Sign in again").press("Enter")
    page.get_by_label("Token").fill(console.token()[1])
    page.get_by_role("button", name="Sign in", exact=True).press("Enter")
    expect(page.locator("#talk [name='message:run']")).to_have_value("half a thought")


def test_markup_stays_text_and_every_page_fits_a_phone(console, open_page):
    calls = [("echo", {"text": MARKUP}), ("refund", {"order": MARKUP + "x" * 200, "usd": 1})]
    packet = console.stopped(*calls, prompt=MARKUP)
    page = open_page("/", **PHONE)
    for path in ["/", "/runs", f"/runs/{packet.run_id}", f"/packets/{packet.id}"]:
        page.goto(console.url + path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("#planted, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_an_admin_discards_the_backlog_of_a_dead_receiver(console, open_page):
    def receiver():
        return run_blocking(console.store.fleet.stats()).sinks[0]

    console.stopped(agent="unheard")
    until(lambda: receiver().failing_since_ms)
    page = open_page("/", "admin", fleet_wide=True)
    page.get_by_role("link", name=receiver().label).click()
    page.get_by_role("link", name="Discard the backlog").click()
    expect(page.locator("h1")).to_have_text("Discard 1 packet?")
    console.stopped(agent="unheard")
    press(page, "Discard the backlog")
    expect(page.locator("h1")).to_have_text("Discard 2 packets?")
    assert receiver().waiting == 2
    press(page, "Discard the backlog")
    assert receiver().waiting == 0


def test_a_sub_agents_question_is_answered_on_the_page_of_its_parent(console, open_page):
    run = console.submit(("ask_user", {"question": MARKUP}), agent="boss")
    page = open_page(f"/runs/{run.id}")
    expect(page.locator("section[id^=wait-] .prose")).to_have_text(MARKUP)
    (wait,) = run.info().waits
    press(page, "Answer")
    expect(page.get_by_role("alert")).to_contain_text("Type an answer first")
    page.get_by_label("Answer", exact=True).fill("42")
    press(page, "Answer")

    assert run.wait(PATIENCE_S).ok
    assert console.client.run(wait.run_id).packet().actions[0].result == "42"
    expect(page.locator("#trace")).to_contain_text(f"by {page.name}")
    expect(page.locator("section[id^=wait-]")).to_have_count(0)
