"""examples/django_shop, started as its README says, and used in Chromium."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import pytest
from playwright.sync_api import expect

from tests.e2e.console.conftest import browser as browser
from tests.support.postgres import program
from tests.support.processes import PATIENCE_S, ROOT, Process, free_port, until

DEV = (sys.executable, ROOT / "examples/django_shop/dev.py")
COMPLAINT = "It came <b>broken</b>"
# A commit that has a refund waits for the test's lock, and then goes through, client or no client.
HOLD_REFUNDS = """
CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON shop_refund INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION hold();
SELECT pg_advisory_lock(1);
"""

pytestmark = pytest.mark.usefixtures("postgres_programs")


@pytest.fixture
def postgres_programs():
    try:
        program("initdb")
    except FileNotFoundError as missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))


@pytest.fixture
def shop(tmp_path):
    port = free_port()
    command = [*DEV, "--port", str(port), "--api-port", str(free_port())]
    env = os.environ | {"ROUNDSMAN_LEASE_S": "2", "SUPPORT_MODEL": ""}
    with Process(command, tmp_path / "dev.log", env) as shop:
        shop.url = f"http://127.0.0.1:{port}"
        try:
            until(lambda: "The shop is at" in shop.log or not shop.alive, "the shop")
            assert shop.alive, shop.log
            yield shop
        finally:
            shop.stop()


def signed_in(browser, shop, name, errors):
    page = browser.new_context().new_page()
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(shop.url)
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill("shop")
    page.get_by_role("button", name="Sign in").click()
    return page


def say(page, text):
    page.get_by_label("Your message").fill(text)
    page.get_by_role("button", name="Send").click()


def shows(locator, text):
    expect(locator).to_have_text(text, timeout=PATIENCE_S * 1000)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_a_refund_is_made_once_though_the_worker_dies_as_it_commits(browser, shop):
    errors = []
    alice = signed_in(browser, shop, "alice", errors)
    chat, status = alice.locator("#chat p"), alice.get_by_role("status")
    alice.get_by_label("What went wrong?").fill(COMPLAINT)
    alice.get_by_role("button", name="Start a chat").click()
    said = [COMPLAINT, "Let me look at your orders."]
    said += ["Which order should I refund: 1 (Brass lamp) or 2 (Oak chair)?"]
    shows(chat, said)

    say(alice, "The lamp")
    said += ["The lamp", "Thank you. I will ask a colleague to approve the refund."]
    shows(status, "Waiting for approval.")
    alice.reload()
    shows(status, "Waiting for approval.")
    shows(chat, said)

    sam = signed_in(browser, shop, "sam", errors)
    sam.get_by_role("link", name="Refunds").click()
    expect(sam.locator(".card")).to_contain_text(f"alice: order 1 (Brass lamp, $89.00) {COMPLAINT}")
    folder = re.search(r"psql -h (\S+)", shop.log)[1]
    with psycopg.connect(host=folder, user="shop", dbname="postgres", autocommit=True) as database:
        database.execute(HOLD_REFUNDS)
        sam.get_by_role("button", name="Approve").click()
        until(lambda: database.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
        os.kill(int(re.search(r"The worker is process (\d+)", shop.log)[1]), signal.SIGKILL)
        database.execute("SELECT pg_advisory_unlock(1)")

        said += [re.compile(r"I have refunded order 1 \(Brass lamp, \$89.00\)")]
        shows(chat, said)
        assert database.execute("SELECT order_id FROM shop_refund").fetchall() == [(1,)]
    assert re.findall(r"run=run_\w+ (\w+) the refund of order 1", shop.log) == ["found"]

    say(alice, "So did the other")
    said += ["So did the other", said[1], "Which order should I refund: 2 (Oak chair)?"]
    shows(chat, said)
    alice.reload()
    shows(chat, said)
    assert errors == []

    started = psutil.Process(shop.popen.pid).children(recursive=True)
    shop.signal(signal.SIGINT)
    assert shop.popen.wait(PATIENCE_S) == 0
    until(lambda: not any(map(is_running, started)), "every process to end")
    assert not Path(folder).exists() and "Traceback" not in shop.log


def test_its_own_tests_pass():
    done = subprocess.run([*DEV, "--test"], capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
