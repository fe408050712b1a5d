"""What the model was sent, in the console, over HTTP and from the command."""

import json
from functools import partial

import httpx2
import pytest
from playwright.sync_api import expect

from tests.e2e.commands.shell import QuickShell, assert_one_line
from tests.support.processes import PATIENCE_S
from tests.support.provider import Answer, Failure
from tests.support.provider_samples import image

PROMPT = "Describe <script>alert(1)</script> this box.\n" + "It is " + "very " * 400 + "dented."


@pytest.fixture
def run(console, provider):
    """Its one round had a request that was repaired."""
    provider.play([Failure("refused", "Unknown field: store"), Answer("A box.")])
    run = console.submit(agent="writer", prompt=PROMPT, attachments=[image()])
    assert run.wait(PATIENCE_S).ok
    return run


def test_a_request_is_read_whole_on_a_phone(run, provider, open_page):
    page = open_page(f"/runs/{run.id}/requests/1", viewport={"width": 375, "height": 700})
    messages = page.locator("#field-messages")
    expect(messages.locator("dd", has_text="Describe")).to_have_text(PROMPT)
    expect(messages).to_contain_text("characters of base64")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    expect(page.locator("#settings")).not_to_contain_text("prompt_cache_key")

    page.get_by_role("link", name="Attempt 1").click()
    expect(page.locator("#settings")).to_contain_text("prompt_cache_key")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download JSON").click()
    assert json.loads(download.value.path().read_text()) == provider.requests[-2].body


def test_who_may_read_a_request(run, provider, console, fleet):
    path = f"/runs/{run.id}/requests/1"

    def get(secret, path):
        url, headers = f"http://127.0.0.1:{fleet.port}/v1", {"Authorization": f"Bearer {secret}"}
        return httpx2.get(url + path, headers=headers, trust_env=False)

    oncall, backend = console.token()[1], console.token("submit")[1]
    assert get(oncall, path).json() == provider.requests[-1].body
    assert get(oncall, f"{path}?attempt=1").json() == provider.requests[-2].body
    attempts = get(oncall, f"{path}/attempts").json()["items"]
    assert [each["outcome"] for each in attempts] == ["repaired", "answered"]
    assert [get(secret, path).status_code for secret in (backend, run.token())] == [403, 403]
    entries = get(backend, f"/runs/{run.id}/log").json()["items"]
    assert ["changes" in e["data"] for e in entries if e["kind"] == "sent"] == [False, False]
    for each in (path, f"{path}/json"):
        assert console.visitor("submit").get(each).status_code == 403
    console.tenant = "another"
    assert get(console.token()[1], path).status_code == 404
    for each in (path, f"{path}/json"):
        assert console.visitor().get(each).status_code == 404


def test_a_scripted_round_says_that_nothing_was_sent(console):
    path, visitor = f"/runs/{console.stopped().run_id}/requests", console.visitor()
    assert "was played by a script" in visitor.get(f"{path}/1").text
    assert "has no round 2" in visitor.get(f"{path}/2").text


def test_the_command_prints_a_request_or_lists_the_attempts(run, provider, fleet, tmp_path):
    store = {"ROUNDSMAN_REDIS_URL": fleet.server.url, "ROUNDSMAN_PREFIX": fleet.prefix}
    with QuickShell(tmp_path) as shell:
        request = partial(shell, "request", run.id, "--round", **store)
        assert json.loads(request("1").stdout) == provider.requests[-1].body
        assert json.loads(request("1", "--attempt", "1").stdout) == provider.requests[-2].body
        assert request("1", "--attempts").stdout.split()[-3:] == ["a", "turn", "answered"]
        assert_one_line(request("2"), "has no round 2")
