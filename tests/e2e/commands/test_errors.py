"""Each mistake gets one clear line, and no traceback."""

import json
import re
import socket

import pytest

from tests.e2e.commands.shell import APP, assert_one_line
from tests.support.processes import free_port

IMPORTS = "import os; from roundsman import *\n"
SECRET = "sk-test-0123456789abcdef"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("@tool()\ndef f(): ...", ["app.py:2", "effect"]),
        ("Limits(max_rounds=0)", ["app.py:2", "Limits", "max_rounds"]),
        ("def f(:", ["app.py:2", "SyntaxError"]),
        ("import absent", ["app.py:2", "absent"]),
        ("raise KeyError('a\\n' + os.environ['MY_KEY'])", ["app.py:2", "KeyError", "[redacted]"]),
        ("", ["no Agent"]),
        ("a, b = (Agent('x', model=Scripted([])) for _ in 'ab')", ["two agents named x"]),
    ],
)
def test_a_fault_in_the_app(shell, source, words):
    shell.write("app.py", IMPORTS + source)
    assert_one_line(shell("worker", "app.py", MY_KEY=SECRET), *words)


def test_an_app_that_hides_a_package(shell):
    shell.write("agents.py", "from agents import Agent")
    assert_one_line(shell("worker", "agents.py"), "agents.py hides the installed package agents")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", APP, "nobody", "hi"], ["'nobody'", "shop"]),
        (["up", "absent.module"], ["no file or module"]),
        (["run", APP, "shop"], ["PROMPT", "--help"]),
        (["submit", "shop", "hi", "--data", "{"], ["--data", "not JSON"]),
        (["submit", "shop", "hi", "--limit", "5"], ["NAME=VALUE"]),
        (["runs", "--state", "done"], ["--state", "completed"]),
        (["runs"], ["no store", "ROUNDSMAN_REDIS_URL", "roundsman up"]),
        (["dispatcher"], ["no store", "ROUNDSMAN_REDIS_URL", "roundsman up"]),
    ],
)
def test_a_wrong_command_leaves_no_store(shell, arguments, words):
    assert_one_line(shell(*arguments), *words)
    assert not (shell.home / "data").exists()


def test_a_damaged_snapshot_leaves_no_store(shell):
    line = {"version": 2, "position": 1, "child": "run_a 1-0"}
    snapshot = {"format": 1, "run_id": "run_a", "taken_at_ms": 0, "runs": [{"lines": [line]}]}
    shell.write("run.json", json.dumps(snapshot))
    assert_one_line(shell("import", "run.json"), "damaged")
    assert not (shell.home / "data").exists()


@pytest.mark.parametrize("command", ["export", "erase", "replay", "doctor", "vault list"])
def test_usage_brackets_an_optional_argument_once(shell, command):
    usage = shell(*command.split(), "--help").stdout.splitlines()[0]
    assert re.search(r" \[[A-Z]+\](\.\.\.)?$", usage.replace(" [OPTIONS]", "")), usage


def test_no_key(shell):
    shell.write("app.py", IMPORTS + "a = Agent('a', model='anthropic:claude-sonnet-5-6')")
    assert_one_line(shell("run", "app", "a", "hi"), "ANTHROPIC_API_KEY")


@pytest.mark.parametrize("arguments", [["handoffs"], ["run", APP, "shop", "look pen"]])
def test_redis_down(shell, arguments):
    address = f"127.0.0.1:{free_port()}"
    result = shell(*arguments, ROUNDSMAN_REDIS_URL=f"redis://:{SECRET}@{address}")
    assert_one_line(result, "Redis", address)
    assert SECRET not in result.stderr


def test_broker_down(shell):
    broker = f"redis://127.0.0.1:{free_port()}"
    result = shell("run", APP, "shop", "look pen", ROUNDSMAN_BROKER_URL=broker)
    assert_one_line(result, "ROUNDSMAN_BROKER_URL")


def test_a_bad_setting(shell):
    assert_one_line(shell("demo", ROUNDSMAN_LEASE_S="soon"), "ROUNDSMAN_LEASE_S")


def test_a_port_in_use(shell):
    shell.write("app.py", IMPORTS + "a = Agent('a', model=Scripted([]))")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert_one_line(shell("up", "app.py", "--port", port), port)
