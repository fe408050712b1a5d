"""Who gets in, and what each token may see and do."""

import pytest
from playwright.sync_api import expect

from roundsman.store.redis.connection import run_blocking
from tests.e2e.console.console import APPROVE, REFUND, press, unique


def test_every_page_asks_a_stranger_to_sign_in(console):
    packet, stranger = console.stopped(REFUND), console.stranger()
    run, handoff = f"/runs/{packet.run_id}", f"/packets/{packet.id}"
    pages = ["/", "/runs", "/overview", run, f"{run}/news", handoff, f"{handoff}/json"]
    pages.append(f"{run}/files/any")
    forms = ["/handoffs", handoff, f"{run}/stop", f"{run}/messages", "/receivers/any/discard"]
    for reply in [*map(stranger.get, pages), *map(stranger.post, forms)]:
        assert reply.headers["location"].startswith("/console/sign-in")
    assert stranger.get(console.url.removesuffix("console")).headers["location"] == "/console/"


def test_a_link_works_once(console):
    link = console.link(console.token()[1])
    assert console.stranger().get(link, follow_redirects=True).url == f"{console.url}/"
    assert console.stranger().get(link).status_code == 403


def test_a_link_on_another_site_needs_a_press(console):
    link, stranger = console.link(console.token()[1]), console.stranger()
    assert not stranger.get(link, headers={"sec-fetch-site": "cross-site"}).cookies
    assert stranger.post("/sign-in", data={"code": link.partition("=")[2]}).cookies


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_cookie_is_kept_from_scripts_and_other_sites(console, scheme):
    form, proxied = {"token": console.token()[1]}, {"x-forwarded-proto": scheme}
    reply = console.stranger().post("/sign-in?then=/../healthz", data=form, headers=proxied)
    for flags in (cookie.split("; ") for cookie in reply.headers.get_list("set-cookie")):
        assert {"HttpOnly", "SameSite=lax"} <= set(flags)
        assert ("Secure" in flags) == (scheme == "https")
    assert "roundsman_session" in reply.cookies
    assert reply.headers["location"] == "/console/"
    assert "frame-ancestors 'none'" in reply.headers["content-security-policy"]


@pytest.mark.parametrize(("token", "status"), [("", 403), ("rm_wrong", 403), ("x" * 5000, 413)])
def test_a_bad_token_gets_no_session(console, token, status):
    reply = console.stranger().post("/sign-in", data={"token": token})
    assert (reply.status_code, dict(reply.cookies)) == (status, {})


def test_signing_out_ends_the_session_in_the_store(console):
    visitor, copy = console.visitor(), console.stranger()
    copy.cookies.update(visitor.cookies)
    assert copy.get("/").status_code == 200
    visitor.send_form("/sign-out")
    assert copy.get("/").status_code == 303


def sign_in(console, page):
    page.get_by_label("Token").fill(console.token()[1])
    press(page, "Sign in")


def test_an_old_tab_signs_out_and_keeps_its_text(console, open_page):
    path = f"/packets/{console.stopped(REFUND).id}"
    old = open_page(path, java_script_enabled=False)
    old.locator("[name='note:1-1']").fill("she has the receipt")
    old.request.get(console.link(console.token()[1]))  # as in another tab
    press(old, "Approve")
    old.get_by_role("link", name="Open the page again").click()
    expect(old.locator("[name='note:1-1']")).to_have_value("she has the receipt")

    old.request.get(console.link(console.token()[1]))
    press(old, "Sign out")
    old.goto(console.url + path)
    expect(old.get_by_role("heading")).to_have_text("Sign in")


def test_filters_and_typed_text_survive_signing_in(console, fleet, open_page):
    packet, typed = console.stopped(REFUND), unique("<b>a drill</b> é")
    page = open_page("/?reason=review_required", java_script_enabled=False)
    page.get_by_text("Close all that match").click()
    page.locator("[name='note:close']").fill(typed)
    page.locator("[name=agent]").fill("Support ")
    page.context.clear_cookies(name="roundsman_session")
    with page.expect_navigation():
        page.locator("#bulk-close").get_by_role("button").press("Enter")
    page.get_by_label("Token").fill("rm_mistyped")
    press(page, "Sign in")
    sign_in(console, page)
    assert "/console/?reason=review_required&agent=support" in page.url
    expect(page.locator("[name='note:close']")).to_have_value(typed)
    page.locator("[name=agent]").fill("")
    press(page, "Filter")
    assert page.url == f"{console.url}/?reason=review_required&restore=1"
    expect(page.locator("[name='note:close']")).to_have_value(typed)
    assert not console.client.packet(packet.id).final
    assert typed[-6:] not in fleet.server.stored_text()

    page.context.clear_cookies()
    page.goto(address := f"{console.url}/runs?q=a%26b+%C3%A9&since=2020-01-01")
    sign_in(console, page)
    assert page.url == address


def test_only_a_browser_that_has_signed_in_may_leave_text_and_not_much(console):
    def is_kept(visitor, page, text="hello"):
        reply = visitor.post("/handoffs", data={"page": page, "note:close": text})
        assert text in reply.text
        return "will be back" in reply.text

    assert not is_kept(console.stranger(), "/")
    visitor = console.visitor()
    visitor.cookies.delete("roundsman_session")
    assert [is_kept(visitor, f"/runs/{n}") for n in range(11)] == [True] * 10 + [False]


@pytest.mark.parametrize("then", ["//evil.example", "https://evil.example", "/\\evil", "/sign-out"])
def test_signing_in_leads_only_to_a_page_of_the_console(console, then):
    reply = console.visitor().get("/sign-in", params={"then": then})
    assert reply.headers["location"] == "/console/"


def test_another_site_cannot_sign_anyone_out(console):
    visitor = console.visitor()
    assert visitor.post("/sign-out", headers={"sec-fetch-site": "cross-site"}).status_code == 403
    assert visitor.get("/").status_code == 200


def test_a_form_must_come_from_this_session_and_this_site(console):
    packet, visitor = console.stopped(REFUND), console.visitor()
    for csrf, headers in [
        ("", {}),
        ("é", {}),
        (console.visitor().csrf, {}),
        (visitor.csrf, {"origin": "null"}),
        (visitor.csrf, {"sec-fetch-site": "same-site"}),
    ]:
        form = {"csrf": csrf, **APPROVE}
        assert visitor.post(f"/packets/{packet.id}", data=form, headers=headers).status_code == 403
    assert not console.client.packet(packet.id).final


def test_a_tenant_finds_nothing_of_another(console):
    other = unique("rival")
    packet, visitor = (
        console.stopped(REFUND, tenant=other, prompt="their secret"),
        console.visitor("admin"),
    )
    run, handoff = f"/runs/{packet.run_id}", f"/packets/{packet.id}"
    for path in [run, f"{run}/news?version=1&position=0", handoff, f"{handoff}/json"]:
        assert visitor.get(path).status_code == 404
    for path in [handoff, f"{run}/stop"]:
        assert visitor.send_form(path, verb="close").status_code == 404
    for path in ["/", "/runs"]:
        assert "their secret" not in visitor.get(path, params={"tenant": other}).text
        assert "their secret" in console.visitor(fleet_wide=True).get(f"{path}?tenant={other}").text
    for path in ["/handoffs", f"/handoffs?tenant={other}"]:
        visitor.send_form(path, verb="close", ids=packet.id)
    assert not console.client.packet(packet.id).final

    overview = visitor.get("/overview").text
    assert other not in overview
    assert "Workers" not in overview


def test_a_submit_token_reads_a_packet_but_cannot_resolve_it(console):
    packet, visitor = console.stopped(REFUND), console.visitor("submit")
    page = visitor.get(f"/packets/{packet.id}")
    assert page.status_code == 200
    assert 'name="verb"' not in page.text
    assert visitor.get("/").headers["location"] == "/console/runs"
    assert visitor.send_form(f"/packets/{packet.id}", **APPROVE).status_code == 403
    assert visitor.send_form("/handoffs", verb="close", ids=packet.id).status_code == 403
    visitor.send_form(f"/runs/{packet.run_id}/stop")
    assert run_blocking(console.store.runs.header(packet.run_id)).cancelled_by is None
    assert not console.client.packet(packet.id).final


@pytest.mark.parametrize(("role", "fleet_wide"), [("oncall", True), ("admin", False)])
def test_only_an_admin_of_the_whole_fleet_discards(console, role, fleet_wide):
    (sink,) = run_blocking(console.store.fleet.stats()).sinks
    reply = console.visitor(role, fleet_wide=fleet_wide).send_form(f"/receivers/{sink.id}/discard")
    assert reply.status_code == 403


def test_a_claim_holds_until_it_is_released_or_taken_over(console):
    path, first, second = (
        f"/packets/{console.stopped(REFUND).id}",
        console.visitor(),
        console.visitor(),
    )
    first.send_form(path, verb="claim")
    assert 'value="approve"' not in second.get(path).text
    refused = second.send_form(path, **APPROVE)
    assert refused.status_code == 409
    assert f"{first.name} has claimed" in refused.text
    second.send_form(path, verb="take_over")
    assert first.send_form(path, **APPROVE).status_code == 409
    second.send_form(path, verb="release")
    assert first.send_form(path, **APPROVE).status_code == 303
