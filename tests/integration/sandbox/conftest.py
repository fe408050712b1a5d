import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from roundsman import Agent, Limits, Say, Scripted
from roundsman_kit.testing import TestFleet
from tests.integration.sandbox.helpers import TOKEN, script_of
from tests.support.git_server import GitServer


@pytest.fixture(autouse=True, scope="package")
def _programs():
    if missing := [name for name in ("bwrap", "git") if not shutil.which(name)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{missing[0]} is not installed")


@pytest.fixture
def fleet_of():
    """`fleet_of(tools, *steps)`. A step is a call, a shell command, or a function of the run."""
    with ExitStack() as stack:

        def build(tools, *steps):
            model = Scripted(script_of(*steps, Say("Done.")))
            tools = tools if isinstance(tools, list) else [tools]
            agent = Agent("coder", model=model, tools=tools, limits=Limits(max_tool_errors=20))
            return stack.enter_context(TestFleet(agent))

        yield build


@pytest.fixture
def play(fleet_of):
    """Run the steps to their end, and return what the model was told of each."""

    def run(tools, *steps):
        told = []

        def last(run):
            told.extend(action.error or action.result for action in run.actions)
            return Say("Done.")

        packet = fleet_of(tools, *steps, last).run("Do the job.")
        assert packet.reason == "end_turn", packet.detail
        return told

    return run


@pytest.fixture
def origin(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_PASS", TOKEN)  # a name that no scrubber would guess at
    with GitServer(tmp_path / "server", TOKEN) as origin:
        origin.commit({"notes.txt": "one\n"})
        yield origin


@pytest.fixture
def open_folder():
    """One that any user can reach and write in, so that only the sandbox keeps a command out."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name).resolve()
