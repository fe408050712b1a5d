"""`roundsman batch`, against a fleet that `up` keeps running."""

import json
import re
import shlex
import signal

import pytest

from tests.e2e.commands.shell import QuickShell, assert_one_line, finished

pytestmark = pytest.mark.xdist_group("batch command")


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with QuickShell(tmp_path_factory.mktemp("batch")) as shell:
        up = shell.up()
        yield shell
        up.terminate()
        assert finished(up).returncode == 0


def jobs(*prompts):
    return "".join(json.dumps({"prompt": prompt}) + "\r\n\r\n" for prompt in prompts)


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_it_stops_at_its_cap_and_goes_on_by_the_command_that_it_offers(shell):
    shell.write("jobs.jsonl", "\ufeff" + jobs("look a", "look b", "look c"))
    stopped = shell("batch", "shop", "jobs.jsonl", "--max-cost-usd", "0.5")
    assert (stopped.returncode, [line["ok"] for line in lines(stopped)].count(True)) == (3, 2)
    (handoff,) = shell.json("handoffs")
    assert "resume --limit max_cost_usd=" in shell("show", handoff["id"]).stdout
    assert re.search(rf"{handoff['batch_id']} +shop +stopped +2/3", shell("batches").stdout)

    more = shell("batch", "shop", "jobs.jsonl", "--max-cost-usd", "1")
    assert more.returncode == 1 and "To raise its cap" in more.stderr
    done = shell(*shlex.split(re.search("roundsman (batch .*)", stopped.stderr)[1]))
    assert done.returncode == 0
    assert [(line["index"], line["output"][:7]) for line in lines(done)] == [
        (0, "Done: a"), (1, "Done: b"), (2, "Done: c"),
    ]  # fmt: skip


def test_a_bad_job_is_named_by_its_line_and_none_starts(shell):
    terms = "--max-cost-usd", "1", "--tenant", "strict"
    done = shell("batch", "shop", "-", *terms, stdin=jobs("look a", "look b", ""))
    assert done.returncode == 1 and "line 5: The prompt must be text" in done.stderr
    assert shell.json("runs", "--tenant", "strict") == []
    assert_one_line(shell("batch", "shop", "-", stdin=jobs("look a")), "--max-cost-usd")
    assert_one_line(shell("batch", "batch_none"), "no batch")


def test_it_draws_a_bar_and_after_ctrl_c_the_same_command_attaches(shell):
    shell.write("slow.jsonl", jobs("look a", "hold gate"))
    command = "batch", "shop", "slow.jsonl", "--max-cost-usd", "1", "--tenant", "slow"
    shell.env["TERM"] = "xterm"
    with shell.at_terminal(*command) as (process, terminal):
        while terminal.read(1) != "━":
            pass
        process.send_signal(signal.SIGINT)
        assert finished(process).returncode == 130

    shell.write("gate.go", "")
    done = shell(*command)
    assert (done.returncode, len(lines(done))) == (0, 2)
    assert "submitted before" in done.stderr
    assert len(shell.json("runs", "--tenant", "slow")) == 2
