"""`run`, `up` and `demo`, and the life of the embedded fleet under them."""

import json
import signal
import stat

import pytest

from tests.e2e.commands.shell import (
    APP,
    assert_one_line,
    descendants,
    finished,
    living,
    read_until,
)
from tests.support.processes import until


def test_a_handoff_outlives_the_fleet_and_goes_on_at_the_next(shell):
    result = shell("run", APP, "shop", "refund all", "--json")
    packet = json.loads(result.stdout)
    assert (result.returncode, packet["reason"]) == (3, "review_required")
    assert f"roundsman resolve {packet['id']} approve" in result.stderr
    assert "shop is being imported" in (shell.home / "fleet.log").read_text()
    assert stat.S_IMODE(shell.home.stat().st_mode) == 0o700
    assert (shell.home / ".gitignore").read_text() == "*\n"

    assert "run `roundsman up APP`" in shell("resolve", packet["id"], "approve").stderr
    assert not (shell.home / "store.sock").exists()
    shell.start("worker", APP, "--queues", "default,other", "--concurrency", "2")
    read_until(shell.start("dispatcher", "--port", "0").stderr, "serves the private store in")
    until(lambda: shell.json("show", packet["run_id"]).get("output") == "Done: refunded all")


def test_run_needs_only_its_own_agent_and_finds_siblings(shell, server):
    shell.write("my agents/answers.py", "ANSWER = 'forty-two'")
    shell.write(
        "my agents/app.py",
        "from answers import ANSWER\nfrom roundsman import *\n"
        "a = Agent('a', model=Scripted([Say(ANSWER)]))\n"
        "keyless = Agent('keyless', model='anthropic:claude-sonnet-5-6')",
    )
    elsewhere = {"ROUNDSMAN_REDIS_URL": server.url, "ROUNDSMAN_PREFIX": "commands"}
    result = shell("run", "my agents/app.py", "a", "-", stdin="hi", **elsewhere)
    assert (result.returncode, result.stdout.count("forty-two"), result.stderr) == (0, 1, "")
    assert server.redis.exists("commands:manifests")
    assert not (shell.home / "data").exists()


def test_ctrl_c_cancels_the_run_and_leaves_no_process(shell):
    process = shell.start("run", APP, "shop", "hold a")
    read_until(process.stdout, '> hold(note="a")')
    family = descendants(process.pid)
    process.send_signal(signal.SIGINT)
    result = finished(process)
    assert result.returncode == 130
    assert "user_cancel" in result.stdout
    assert len(family) == 4
    assert not living(family)


def test_a_worker_that_dies_is_noticed(shell):
    result = shell("run", APP, "shop", "crash now")
    assert result.returncode == 1
    assert result.stderr == f"Error: The worker exited with code 9. See {shell.home}/fleet.log\n"


def test_a_killed_command_leaves_no_orphan_and_loses_no_run(shell):
    process = shell.start("run", APP, "shop", "hold a")
    shell.await_file("a.held")
    family = descendants(process.pid)
    process.kill()
    shell.write("a.go", "")
    until(lambda: not living(family), "the orphans to exit")
    assert [run["agent"] for run in shell.json("runs")] == ["shop"]


@pytest.mark.long
def test_runs_share_a_home_but_never_each_others_settings(shell):
    twins = [shell.start("run", APP, "shop", f"hold {name}", SHOP_BRANCH="Oslo") for name in "ab"]
    shell.await_file("a.held")
    shell.await_file("b.held")
    other = shell.start("run", APP, "shop", "hold c", SHOP_BRANCH="Lima")
    read_until(other.stderr, "Waiting for another command")
    for name in "abc":
        shell.write(f"{name}.go", "")
    for process, branch in zip([*twins, other], ["Oslo", "Oslo", "Lima"], strict=True):
        result = finished(process)
        assert result.returncode == 0, result
        assert f"Done: released in {branch}" in result.stdout


def test_up_drains_before_it_stops(shell):
    up = shell.up()
    run_id = shell("submit", "shop", "hold a").stdout.strip()
    shell.await_file("a.held")
    up.terminate()
    read_until(up.stderr, "Stopping")
    shell.write("a.go", "")
    assert finished(up).returncode == 0
    call = shell.json("trace", run_id)[1]
    assert (call["status"], call["attempts"]) == ("succeeded", 1)


def test_a_damaged_store_is_named(shell):
    shell.write("my home/data/appendonlydir/appendonly.aof.manifest", "nonsense\n")
    assert_one_line(shell("runs"), "did not start", "store.log")


@pytest.mark.long
def test_the_demo_runs_twice(shell):
    for _ in range(2):
        result = shell("demo")
        assert (result.returncode, result.stderr) == (0, "")
    for expected in ("budget_exhausted", "VERDICT", "roundsman resolve", "roundsman handoffs"):
        assert expected in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
