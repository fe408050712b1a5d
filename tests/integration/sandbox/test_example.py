import runpy
import shutil

import pytest

from roundsman import Call, Scripted
from roundsman_kit.testing import TestFleet
from tests.integration.sandbox.helpers import COMMIT, TOKEN, push_to, script_of
from tests.support.git_server import GitServer
from tests.support.processes import ROOT

EXAMPLE = str(ROOT / "examples/coder.py")


@pytest.fixture
def practice(tmp_path, monkeypatch, capsys):
    """The example's practice repository, behind a token."""
    with pytest.raises(SystemExit):
        runpy.run_path(EXAMPLE, run_name="__main__")
    folder = capsys.readouterr().out.strip()
    with GitServer(tmp_path / "server", TOKEN, source=folder) as origin:
        shutil.rmtree(folder)
        monkeypatch.setenv("CODER_REPOSITORY", origin.url)
        monkeypatch.setenv("CODER_TOKEN", TOKEN)
        yield origin


def test_it_fixes_the_test_and_pushes_after_approval(practice):
    with TestFleet(runpy.run_path(EXAMPLE)["coder"]) as fleet:
        review = fleet.run("Fix the failing test.")
        failing, _, _, passing, *_, push = review.actions
        assert "FAILED" in str(failing.result) and "OK" in str(passing.result)
        assert (review.reason, practice.pushes) == ("review_required", 0)
        done = fleet.resolve(review, "approve", action_id=push.id)
    assert done.reason == "completed"
    assert done.covered["pushed"]["commit"] == practice.tip("fix/discount")
    assert "(100 - percent)" in practice.read("fix/discount", "prices.py")


def test_nobody_is_asked_to_approve_a_commit_that_fails(practice):
    example = runpy.run_path(EXAMPLE)

    def push_anyway(run):
        commit = run.actions[0].result["output"].strip()
        return Call("git_push", branch="fix/it", commit=commit)

    steps = script_of(f"touch x; {COMMIT}", push_to("main"), example["CHECK"], push_anyway)
    with TestFleet(example["coder"], model=Scripted(steps)) as fleet:
        packet = fleet.run("Fix the failing test.")
    assert [a.status for a in packet.actions if a.tool == "git_push"] == ["denied", "denied"]
    assert not packet.ok and practice.pushes == 0
