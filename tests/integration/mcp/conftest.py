import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from roundsman import MCP, Agent, Model, Say, Scripted
from roundsman_kit.testing import TestFleet
from tests.integration.mcp.http_server import Site

PLAIN_SERVER = Path(__file__).with_name("plain_server.py")


@pytest.fixture(autouse=True)
def fleet_key(monkeypatch):
    monkeypatch.setenv("ROUNDSMAN_SECRET_KEY", "fleet-key-" + "0123456789" * 3)


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
def plain(tmp_path):
    """Declares the plain server as a command. `plain.calls()` has the pid that took each call."""
    calls = tmp_path / "calls"
    calls.touch()

    def declare(**options):
        return MCP("plain", command=[sys.executable, "-S", PLAIN_SERVER, calls], **options)

    declare.calls = lambda: [int(pid) for pid in calls.read_text().split()]
    return declare


@pytest.fixture
def fleet_of():
    """`fleet_of(steps or a model, *tools)`. After its steps, the model says that it is done."""
    with ExitStack() as stack:

        def build(model, *tools, kind=TestFleet, **settings):
            model = model if isinstance(model, Model) else Scripted([*model, Say("Done.")])
            return stack.enter_context(kind(Agent("clerk", model=model, tools=tools, **settings)))

        yield build


@pytest.fixture
def play(fleet_of):
    return lambda *args, **settings: fleet_of(*args, **settings).run("Do the job.")
