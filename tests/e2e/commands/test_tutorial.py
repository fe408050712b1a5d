"""docs/tutorial.md: its file is written, its commands are typed, and its output must appear."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.processes import PATIENCE_S, ROOT

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
PROMPT = "<ready>"
READ_ONLY = ("cat ", "roundsman show ", "roundsman trace ")
"""A reader repeats these until the fleet has caught up, and so does the test."""
VARIES = (
    r"run_[0-9a-f]{20}",
    r"\d{4}-\d\d-\d\d[ T][\d:.]+",
    r"\b\d+ ?s\b",
    r"version \w+",
    r"takeover +from \S+",
    r"private store in \S+",
    r'"watchdog": \d+',
    r"^.*\d+ Killed .*",  # the shell reports a killed job whenever it notices
)


def steps():
    """Each command of the `console` blocks, with the output that is shown for it."""
    blocks = "".join(re.findall(r"```console\n(.*?)```", TUTORIAL, re.S))
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", blocks, re.M)


def stable_words(output):
    return re.sub("|".join(VARIES), "", output, flags=re.M).split()


def enter(bash, command):
    print(f'{command}\necho "{PROMPT}"', file=bash.stdin, flush=True)
    output = ""
    while not (line := bash.stdout.readline()).startswith(PROMPT):
        assert line, output
        output += line
    return output


@pytest.fixture
def bash(tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("ROUNDSMAN_")}
    env |= {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}", "COLUMNS": "100"}
    env["ROUNDSMAN_LEASE_S"] = "3"  # so that the takeover comes sooner
    with subprocess.Popen(
        ["bash"],
        cwd=tmp_path,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,
    ) as process:
        yield process
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def test_each_command_prints_what_the_tutorial_shows(bash, tmp_path):
    (source,) = re.findall(r"```python\n(# shop\.py\n.*?)```", TUTORIAL, re.S)
    (tmp_path / "shop.py").write_text(source)
    assert any("kill -9" in command for command, _ in steps())

    for command, shown in steps():
        deadline = time.monotonic() + (PATIENCE_S if command.startswith(READ_ONLY) else 0)
        output = enter(bash, command.replace("--port 8484", "--port 0"))
        while stable_words(output) != stable_words(shown) and time.monotonic() < deadline:
            time.sleep(1)
            output = enter(bash, command)
        assert stable_words(output) == stable_words(shown), f"$ {command}\n{output}"
