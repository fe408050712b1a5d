import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.console.console import Console
from tests.support.processes import PATIENCE_S, Fleet
from tests.support.provider import Provider
from tests.support.world import World

STAY_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=PATIENCE_S * 500)


def pytest_itemcollected(item):
    """In one process, or each would start a fleet of its own."""
    item.add_marker(pytest.mark.xdist_group("console"))


@pytest.fixture(scope="session")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="session")
def fleet(server, tmp_path_factory, provider):
    with Fleet(server, tmp_path_factory.mktemp("console"), "tests.e2e.console.agents") as fleet:
        fleet.start(PROVIDER_URL=provider.url)
        yield fleet


@pytest.fixture
def world(fleet):
    return World(fleet.folder)


@pytest.fixture
def console(fleet):
    console = Console(fleet)
    yield console
    console.close()


# Playwright keeps an event loop running in this thread, which other modules' tests must not meet.
@pytest.fixture(scope="module")
def browser():
    # The shell opens a page with a third of the CPU, since it builds no window around it.
    if not (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=STAY_OFFLINE)


@pytest.fixture
def open_page(browser, console):
    """Signs someone in. A script's error or a breach of the content policy fails the test."""
    contexts, faults = [], []

    def note_breach(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def open_page(path, role="oncall", fleet_wide=False, **device):
        contexts.append(browser.new_context(**device))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", note_breach)
        page.name, secret = console.token(role, fleet_wide)
        page.request.get(console.link(secret), max_redirects=0)
        page.goto(console.url + path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
