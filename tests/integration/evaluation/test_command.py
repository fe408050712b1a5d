"""`roundsman eval`, as CI runs it."""

import json

import pytest

from tests.e2e.commands.shell import QuickShell, assert_one_line
from tests.integration.evaluation.shop import FIND, clerk, pay

APP = """
import os
from tests.integration.evaluation.shop import FIND, clerk, pay

print("importing")
agent = clerk(FIND, pay(int(os.environ["USD"]), note=os.environ.get("NOTE", "")))
"""
CHECKS = """
from subprocess import check_call  # not one of this file's own

def check_small(run):
    return all(write.arguments["usd"] < 50 for write in run.writes)
"""
IMPORTED_CHECKS = """
from its_checks import check_small

def check_ok(run):
    return run.ok
"""


@pytest.fixture
def run_eval(serve, server, tmp_path, monkeypatch):
    monkeypatch.setattr("roundsman.runtime.logs.configure_logs", lambda *_: None)
    fleet = serve(clerk(FIND, pay()))
    fleet.run("Refund A.", tags={"team": "a"})
    with QuickShell(tmp_path) as shell:
        shell.write("evaluated.py", APP)
        shell.write("its_checks.py", CHECKS)
        shell.write("more_checks.py", IMPORTED_CHECKS)
        shell.env |= {"ROUNDSMAN_REDIS_URL": server.url, "ROUNDSMAN_PREFIX": fleet.prefix}
        command = ("eval", "evaluated.py", "--agent", "clerk", "--max-cost-usd", "1")
        yield lambda *more, **env: shell(*command, *more, **{"USD": "20"} | env)


def test_it_exits_with_0_or_3(run_eval):
    same = run_eval("--since", "7d", "--tag", "team:a", "--json")
    assert (same.returncode, json.loads(same.stdout)["counts"]["same"]) == (0, 1)
    worse = run_eval("--checks", "its_checks.py", USD="90", NOTE="\x1b[2J")
    assert (worse.returncode, worse.stderr) == (3, "importing\n1 of 1 got worse.\n")
    shown = " ".join(worse.stdout.split())
    assert "worse end_turn +1 -1 3 $0.00" in shown
    assert 'diverged was round 2: refund(order="A", usd=20) now round 2: refund(' in shown
    assert "check_small 1 -> 0 of 1 pass" in shown
    assert "\x1b" not in worse.stdout


@pytest.mark.parametrize(
    ("more", "why"),
    [
        (["--until", "1h"], "No stored run of clerk matches"),
        (["--since", "a week"], "since must be a date or a time"),
        (["--checks", "evaluated.py"], "no function whose name starts with check_"),
        (["--checks", "more_checks.py"], "check_small is not a function that more_checks.py"),
    ],
)
def test_it_fails_when_it_has_nothing_to_go_on(run_eval, more, why):
    failed = run_eval(*more)
    failed.stderr = failed.stderr.replace("importing\n", "")
    assert_one_line(failed, why)
