"""The overview, in a browser."""

from playwright.sync_api import expect

from tests.e2e.console.console import REFUND, last_ending, press
from tests.support.processes import PATIENCE_S

ECHO = ("echo", {"text": "hello"})
PHONE = {"viewport": {"width": 360, "height": 740}, "java_script_enabled": False}


def test_a_phone_shows_what_is_rising_and_each_count_is_its_list(console, open_page):
    first, *_ = [console.stopped(ECHO, REFUND) for _ in range(3)]
    console.client.resolve(first.id, "approve", by="ann")
    last_ending(console, first)
    console.client.erase(console.stopped(agent="boss").run_id)
    console.stopped(REFUND, tenant=f"other-{console.tenant}")
    page = open_page("/overview", **PHONE)

    expect(page.locator("#rising")).to_contain_text("review_required rose from 0 to 3")
    expect(page.get_by_role("img", name="Endings by hour: 6 in this period")).to_be_visible()
    expect(page.get_by_role("img", name="Spend by hour: $0.03 in this period")).to_be_visible()
    expect(page.locator("#by-agent tfoot")).to_contain_text("$0.03")
    assert page.locator("html").bounding_box()["width"] == 360
    assert max(card.bounding_box()["width"] for card in page.locator("table:visible").all()) < 330
    links = {a.get_attribute("href"): a.text_content() for a in page.locator("[data-count]").all()}
    assert links.pop("/console/") == "2"
    assert len(links) >= 10
    visitor = console.visitor()
    for address, count in links.items():
        listed = visitor.get(address.removeprefix("/console")).text
        assert (f"<h1>{count} " in listed, listed.count('class="what"')) == (True, int(count))

    page.locator("#rising").get_by_role("link", name="3").click()
    expect(page.locator("#endings li").last).to_contain_text("went on, and is now end_turn")


def test_no_tenant_vanishes_and_any_can_be_picked(console, open_page):
    tenants = {f"{console.tenant}-{n}" for n in range(51)}
    for run in [console.submit(tenant=tenant) for tenant in tenants]:
        run.wait(PATIENCE_S)
    page = open_page("/overview?period=7d", fleet_wide=True)
    table, seen = page.locator("#by-tenant"), []
    while True:
        seen += table.locator("tbody td:first-child").all_inner_texts()
        if not (following := table.get_by_role("link", name="Next page")).count():
            break
        with page.expect_navigation():
            following.click()
    assert tenants <= set(seen)

    page.get_by_label("Tenant", exact=True).fill(f"{console.tenant.upper()}-7 ")
    press(page, "Show")
    expect(page.get_by_role("img", name="Endings by day: 1 in this period")).to_be_visible()
