"""The page of the docs, in Chromium, at another origin than the API's."""

import pytest
from playwright.sync_api import expect

from tests.e2e.applications.browser.site import Shop
from tests.e2e.console.conftest import browser  # noqa: F401
from tests.support.processes import PATIENCE_S
from tests.support.provider import Answer, Call

READ = "(url) => fetch(url).then((response) => response.status, () => 'blocked')"


@pytest.fixture
def page(browser):  # noqa: F811
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        yield page
    assert not faults


def say(page, text):
    page.fill("#text", text)
    page.click("button")


def test_a_chat_outlasts_a_reload_a_review_and_its_tokens(site, shop, provider, page):
    provider.play(
        [
            Answer("<b>Sorry.</b>", calls=[Call("ask_user", {"question": "Which order?"})]),
            Answer(calls=[Call("refund", {"usd": 5})]),
            Answer("Refunded."),
            Answer("Goodbye."),
        ]
    )
    shop.run = run = site.client.submit("support", "It broke")
    lines, chat = page.locator("#chat li"), ["It broke", "<b>Sorry.</b>", "Which order?"]
    shop.ttl_s = 1
    with page.expect_response(lambda each: each.status == 401):
        page.goto(shop.origin)
        expect(lines).to_have_text(chat)
        shop.ttl_s = 60
    page.wait_for_event("response", lambda each: "/events" in each.url and each.ok)

    say(page, "1234")
    expect(page.locator("#notice")).to_have_text("Waiting for approval.")
    site.client.resolve(run.wait(PATIENCE_S).id, "approve", by="dana")
    expect(lines).to_have_text(chat := [*chat, "1234", "Refunded."])

    page.reload()
    expect(lines).to_have_text(chat)
    say(page, "Thanks")
    expect(lines).to_have_text([*chat, "Thanks", "Goodbye."])
    expect(page.locator("#live")).to_be_empty()
    assert not [token for token in shop.minted if token in site.dispatcher.log]


def test_a_page_reads_errors_but_not_the_console_and_a_stranger_reads_nothing(site, shop, page):
    page.goto(f"{shop.origin}/blank")
    assert page.evaluate(READ, f"{site.url}/v1/runs") == 401
    assert page.evaluate(READ, f"{site.url}/console/sign-in") == "blocked"
    with Shop() as stranger:
        page.goto(f"{stranger.origin}/blank")
        assert page.evaluate(READ, f"{site.url}/v1/runs") == "blocked"
