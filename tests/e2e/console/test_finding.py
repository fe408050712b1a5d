"""Finding a run: the search box, and the filters of every list."""

import re

from playwright.sync_api import expect

from roundsman import Agent, Say, Scripted
from roundsman_kit.testing import TestFleet
from tests.e2e.console.console import REFUND, press, unique
from tests.e2e.console.test_pages import console_of

LATER = {"start_at": "2100-01-01"}


def found(visitor, **filters):
    page = visitor.get("/runs", params=filters, follow_redirects=True).text
    return re.findall(r'<li id="(run_\w+)"', page)


def test_one_box_on_every_page_takes_text_a_tag_or_an_id(console, open_page):
    packet = console.stopped(REFUND, prompt="The kettle leaks", tags={"ticket": "77"})
    batch = console.client.submit_batch(
        "support", [{"prompt": "one"}], max_cost_usd=1, tenant=console.tenant
    )
    page = open_page("/overview", viewport={"width": 360, "height": 740})

    def find(words):
        page.get_by_label("Find a run").fill(words)
        press(page, "Find")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        return page.url.removeprefix(console.url)

    assert find(f" {packet.run_id.upper()}, ") == f"/runs/{packet.run_id}"
    assert find(f"https://agents.example/console/packets/{packet.id}") == f"/packets/{packet.id}"
    assert find(batch.id) == f"/batches/{batch.id}"
    for words in ("KETTLE", "Ticket:77", "77", "leaks ticket:77"):
        find(words)
        expect(page.locator("#runs li")).to_have_id(packet.run_id)
    expect(page.locator("#reading")).to_contain_text("tagged ticket:77 with leaks in the prompt")
    page.get_by_label("Since").fill("2099-01-01")
    assert "since=2099-01-01" in find("kettle")
    expect(page.locator("#none")).to_be_visible()


def test_words_are_a_tag_only_if_a_run_has_it(console):
    tagged = console.submit(tags={"customer": "Jo Smith", "order": "A-9"}).id
    written = console.submit(prompt="At 10:30, order:A-9 broke for Jo Smith").id
    visitor = console.visitor()
    for words, runs in {
        "customer:Jo Smith": [tagged],
        "order:a-9": [tagged],
        '"order:A-9"': [written],
        "at 10:30": [written],
        "Jo Smith": [written, tagged],
        "order:A-9 kettle": [],
    }.items():
        assert found(visitor, q=words) == runs, words


def test_text_and_tags_are_paged_as_one_list(console):
    jobs = [{"tags": {"sku": "k-7"}} if n % 3 else {"prompt": "about k-7"} for n in range(55)]
    runs, visitor = [console.submit(**job, **LATER) for job in jobs], console.visitor()
    cursor = re.search(r"cursor=(\d+)", visitor.get("/runs?q=k-7").text)[1]
    pages = found(visitor, q="k-7") + found(visitor, q="k-7", cursor=cursor)
    assert pages == [run.id for run in reversed(runs)]
    for run in runs:
        run.cancel()


def test_every_filter_forgives_case_and_spacing(console, open_page):
    tenant = unique("Müller")
    packet, _ = console.stopped(REFUND, tenant=tenant), console.stopped(REFUND)
    page = open_page("/", fleet_wide=True, java_script_enabled=False)
    page.get_by_label("Tenant").fill(f"{tenant.upper()} ")
    page.get_by_label("Agent").fill(" Support")
    press(page, "Filter")
    expect(page.locator("#handoffs li")).to_have_id(packet.id)
    expect(page.get_by_label("Tenant")).to_have_value(tenant)
    assert tenant in page.locator("#tenants option").evaluate_all("all => all.map(o => o.value)")

    visitor = console.visitor(fleet_wide=True)
    for filters in ({"tenant": tenant.lower(), "agent": "SUPPORT"}, {"q": tenant.lower()}):
        assert found(visitor, **filters) == [packet.run_id]
    moved = visitor.get("/overview", params={"tenant": f"{console.tenant.title()} "})
    assert moved.headers["location"] == f"/console/overview?tenant={console.tenant}"


def test_tenants_that_differ_only_by_case_stay_apart(console):
    lower, title = console.tenant, console.tenant.title()
    runs = {name: console.submit(tenant=name).id for name in (lower, title)}
    visitor = console.visitor(fleet_wide=True)
    for name, run in runs.items():
        assert found(visitor, tenant=f"{name} ") == [run]
    for typed in (lower.upper(), lower[:-1]):
        page = visitor.get("/runs", params={"tenant": typed}).text
        assert f'tenant={title}">{title}</a> or <a href="/console/runs?tenant={lower}">' in page
        assert found(visitor, tenant=typed) == []
    assert found(console.visitor(), tenant=title) == [runs[lower]]


def test_a_tenant_learns_nothing_from_a_search_or_a_suggestion(console):
    rival, value, visitor = unique("rival"), unique("v"), console.visitor()
    console.stopped(tags={"ours": "1"})
    asked = [
        {"q": value},
        {"q": f"theirs:{value}"},
        {"q": rival},
        {"tenant": rival},
        {"agent": "pay"},
    ]

    def answers():
        return [visitor.get("/runs", params=each).text for each in asked]

    before = answers()
    run = console.submit(agent="payer", tenant=rival, tags={"theirs": value})
    assert answers() == before
    assert re.findall(r'<option value="([^"]+)"', before[0]) == ["support", "ours:1"]
    assert "No run, packet or batch has that id" in visitor.get(f"/runs?q={run.id}").text


def test_runs_are_found_by_tag_and_text_and_a_bad_filter_keeps_the_form(console):
    tags, visitor = {"ticket": "<b>77</b>"}, console.visitor()
    ours = console.submit(prompt="Order 1234", tags=tags, start_at="2100-01-01")
    others = console.submit(prompt="Order 1234", tags=tags, tenant="other"), console.submit()
    for filters in ({"tag": "ticket:<b>77</b>"}, {"q": "ORDER 12", "since": "2001-01-01"}):
        page = visitor.get("/runs", params=filters).text
        assert [run.id in page for run in (ours, *others)] == [True, False, False]
    for shown in (page, visitor.get(f"/runs/{ours.id}").text):
        assert "ticket:&lt;b&gt;77" in shown
        assert "starts <time" in shown

    refused = visitor.get("/runs", params={"q": "order", "since": "monday"})
    assert refused.status_code == 422
    assert "since must be a date" in refused.text
    assert 'value="order"' in refused.text
    ours.cancel()


def test_a_search_that_cannot_work_says_why(console):
    visitor = console.visitor()
    for filters, why in [
        ({"since": "2027-01-04", "until": "2027-01-04"}, "set Before to the next day"),
        ({"q": "x" * 1001}, "1 to 1000 characters"),
        ({"agent": "x" * 1001}, "at most 1000 characters"),
    ]:
        reply = visitor.get("/runs", params=filters)
        assert (reply.status_code, why in reply.text) == (422, True)
    visitor = console.visitor(fleet_wide=True)
    for odd in ("\x00", ":", "a:\n", '""', '" "', "💥:💥", "%"):
        for field in ("q", "agent", "tenant"):
            reply = visitor.get("/runs", params={field: odd})
            assert reply.status_code in (200, 303, 422)


def test_among_very_many_tenants_the_latest_are_suggested_and_all_are_found():
    with TestFleet(Agent("quiet", model=Scripted([Say("finished")]))) as fleet:
        runs = [fleet.client.submit("quiet", "go", tenant=f"Shop {n:03}") for n in range(201)]
        visitor = console_of(fleet)
        page = visitor.get("/console/runs", params={"tenant": "shop  000"}).text
        assert re.findall(r'<li id="(run_\w+)"', page) == [runs[0].id]
        assert re.findall(r'<option value="Shop (\d+)"', page) == [str(n) for n in range(101, 201)]
