"""Single sign-on in a browser, through a real provider, nginx with TLS, and two dispatchers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from roundsman.runtime.settings import Settings
from roundsman_dispatcher.sign_on.provider import Provider, ProviderError
from tests.e2e.console.console import REFUND, press
from tests.e2e.console.sign_on.site import SECRET, TENANT, running_site

ADA = "Ada Løvelace (ada@shop.example)"
SIGN_ON = "Sign in with single sign-on"


@pytest.fixture(scope="module")
def site(fleet, tmp_path_factory):
    with running_site(fleet, tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def visit(browser, site):
    contexts = []

    def visit(path):
        contexts.append(browser.new_context(ignore_https_errors=True))
        page = contexts[-1].new_page()
        page.goto(site.url + path)
        return page

    yield visit
    for context in contexts:
        context.close()


def follow(page, link):
    with page.expect_navigation():
        page.get_by_role("link", name=link).press("Enter")


def log_in(page, login):
    """At the provider."""
    page.locator("[name=login]").fill(login)
    page.locator("[name=password]").fill("any")
    press(page, "Sign-in")
    press(page, "Continue")


def sign_on(page, login):
    follow(page, SIGN_ON)
    log_in(page, login)
    return page


def test_a_person_comes_back_to_their_work_and_acts_under_their_name(console, site, visit):
    packet, theirs = console.stopped(REFUND, tenant=TENANT), console.submit()
    page = sign_on(visit("/runs?q=came+broken&state=review_required"), "ada")
    assert page.url == f"{site.url}/runs?q=came+broken&state=review_required"
    expect(page.locator("#runs li")).to_have_id(packet.run_id)
    assert page.request.get(f"{site.url}/runs/{theirs.id}").status == 404
    ours = [each for each in page.context.cookies() if each["name"].startswith("roundsman")]
    flags = {each["name"]: (each["secure"], each["httpOnly"]) for each in ours}
    assert flags == dict.fromkeys(["roundsman_session", "roundsman_browser"], (True, True))

    page.goto(f"{site.url}/packets/{packet.id}")
    press(page, "Claim")
    assert console.client.packet(packet.id).claimed_by == ADA
    namesake = sign_on(visit(f"/packets/{packet.id}"), "namesake")
    expect(namesake.locator(".who")).to_contain_text("Ada Løvelace (#")
    expect(namesake.locator("#theirs")).to_contain_text(ADA)

    page.locator("[name='note:1-1']").fill("she has the receipt")
    page.context.clear_cookies(name="roundsman_session")
    press(page, "Approve")
    follow(page, SIGN_ON)  # the provider still knows her
    expect(page.locator("[name='note:1-1']")).to_have_value("she has the receipt")
    press(page, "Approve")
    expect(page.locator("main")).to_contain_text(ADA)
    assert any(ADA in str(row.result) for row in console.client.run(packet.run_id).trace())
    expect(namesake.locator("#theirs")).to_have_count(0)  # updates pass the proxy too

    press(page, "Sign out")
    page.goto(f"{site.url}/runs")
    expect(page.get_by_role("heading")).to_have_text("Sign in")


def test_without_a_role_or_a_tenant_nobody_gets_in(console, site, visit):
    run = console.submit()
    page = sign_on(visit(f"/runs/{run.id}"), "intern")
    expect(page.get_by_role("alert")).to_contain_text("the claim 'groups' gives no role")
    assert "roundsman_session" not in [each["name"] for each in page.context.cookies()]

    follow(page, "Use another account")
    log_in(page, "drifter")
    expect(page.get_by_role("alert")).to_contain_text("the claim 'org' is missing")

    follow(page, "Use another account")
    follow(page, "Cancel")
    expect(page.get_by_role("alert")).to_contain_text("access_denied")

    follow(page, "Use another account")
    log_in(page, "grace")
    expect(page).to_have_url(f"{site.url}/runs/{run.id}")
    expect(page.locator(".who")).to_have_text("Grace <b>Hopper</b> (grace@shop.example)")
    assert page.locator(".who").get_attribute("title").endswith("admin")


def test_an_answer_counts_only_for_the_attempt_that_asked(site, visit):
    page = visit("/sign-in")

    def begin():
        """Go to the provider, and return the cookie of the attempt."""
        follow(page, SIGN_ON)
        (cookie,) = (each for each in page.context.cookies() if "attempt" in each["name"])
        return cookie

    def change(cookie, field):
        page.context.add_cookies([cookie | {"value": cookie["value"].replace(field, f"{field}x")}])

    page.context.clear_cookies(name=begin()["name"])
    log_in(page, "ada")
    expect(page.get_by_role("alert")).to_contain_text("began in another browser")

    for field, error in [("nonce=", "nonce"), ("verifier=", "invalid_grant")]:
        page.context.clear_cookies()
        change(begin(), field)
        log_in(page, "ada")
        expect(page.get_by_role("alert")).to_contain_text(error)


def test_the_check_names_what_is_wrong(site, monkeypatch):
    def check(**changes):
        provider = Provider(Settings.load(**site.settings | changes))
        with ThreadPoolExecutor() as pool:  # Playwright has a loop in this thread
            pool.submit(asyncio.run, provider.check()).result()

    def problem(**changes):
        with pytest.raises(ProviderError) as raised:
            check(**changes)
        return str(raised.value)

    check()
    proxy, issuer = site.url.removesuffix("/console"), site.settings["oidc_issuer"]
    assert "Check ROUNDSMAN_OIDC_CLIENT_ID and" in problem(oidc_client_secret="a wrong secret")
    assert "answered 404" in problem(oidc_issuer=f"{issuer}/realm")
    assert "CERTIFICATE_VERIFY_FAILED" in problem(oidc_issuer=proxy)
    monkeypatch.setenv("SSL_CERT_FILE", str(site.ca))
    assert "mismatching_issuer" in problem(oidc_issuer=proxy)


def test_a_token_still_works_while_the_provider_is_down(console, fleet, site, visit):
    page = visit("/runs?q=parcel")
    site.provider.kill()
    follow(page, SIGN_ON)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.get_by_label("token").fill(console.token()[1])
    press(page, "Sign in")
    assert page.url == f"{site.url}/runs?q=parcel"
    assert all(each["secure"] for each in page.context.cookies())

    logs = "".join(each.log for each in site.dispatchers)
    assert "single sign-on failed" in logs
    assert Settings.load(**site.settings).scrubber.text(logs) == logs
    assert SECRET not in fleet.server.stored_text()
