"""Who gets in, and what each token may see and do."""

import pytest

from roundsman.store.redis.connection import run_blocking
from tests.e2e.console.console import APPROVE, REFUND, unique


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
    form = {"token": console.token()[1], "then": "/../healthz"}
    reply = console.stranger().post("/sign-in", data=form, headers={"x-forwarded-proto": scheme})
    flags = reply.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=lax"} <= set(flags)
    assert ("Secure" in flags) == (scheme == "https")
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
