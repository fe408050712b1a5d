"""Real workers on two hosts, which is to say with two homes."""

import os
import threading

import pytest

from roundsman_worker.tools.sandbox.manager import LOST
from tests.integration.sandbox.helpers import COMMIT, TOKEN, is_running, printed, workspaces_in
from tests.support.processes import PATIENCE_S, Fleet, until


@pytest.fixture
def fleet(server, tmp_path, origin):
    with Fleet(server, tmp_path, app="tests.integration.sandbox.app", lease_s=2) as fleet:
        fleet.env |= {"ORIGIN": origin.url, "ROUNDSMAN_SECRET_KEY": "k" * 32}
        yield fleet


def approve(fleet, run):
    review = run.wait(PATIENCE_S)
    assert review.reason == "review_required", review.detail
    fleet.client.resolve(review.id, "approve", by="test", action_id=review.actions[-1].id)


def told(run):
    packet = run.wait(PATIENCE_S)
    assert packet.reason == "end_turn", packet.detail
    return [action.error or action.result for action in packet.actions if action.tool != "ask"]


def waits_for_a_host(fleet, run):
    return any("worker of host." in move["why"] for move in fleet.history(run.id, "moved"))


@pytest.mark.long
def test_a_workspace_follows_its_run_through_a_hop_a_restart_and_the_loss_of_its_host(
    fleet, origin, tmp_path
):
    """One story, since each worker takes seconds to start."""
    east, west, mark = tmp_path / "east", tmp_path / "west", f"8{os.getpid()}"
    (first,) = fleet.start(ROUNDSMAN_HOME=str(east))
    follows = fleet.submit("echo kept > file", ["ask"], "cat file", agent="patient")
    loses = fleet.submit("echo kept > file", ["ask"], "cat file", "ls")
    for run in (follows, loses):
        run.wait(PATIENCE_S)

    # The only worker of the east dies, in the middle of a command and of a push.
    stored, dead = threading.Event(), threading.Event()
    origin.after_push = lambda: stored.set() or not dead.wait(PATIENCE_S)
    pushes = fleet.submit(f"touch new; {COMMIT}", ["git_push", "fix"])
    sleeps = fleet.submit(f"echo begun >> file; sleep {mark}", "cat file", agent="patient")
    until(lambda: stored.is_set() and is_running("sleep", mark), "both calls")
    first.kill()
    dead.set()
    until(lambda: not is_running("sleep", mark), "the command to die with its worker")

    other = fleet.add_worker(ROUNDSMAN_HOME=str(west))
    approve(fleet, follows)
    approve(fleet, loses)
    assert told(loses)[1:] == [LOST, printed("notes.txt\n")]
    assert told(pushes)[1] == f"Pushed {origin.tip('fix')} to fix." and origin.pushes == 1
    until(lambda: waits_for_a_host(fleet, follows), "the run to wait for the east")

    fleet.add_worker(ROUNDSMAN_HOME=str(east))
    assert told(follows)[1] == printed("kept\n")
    in_doubt, found = told(sleeps)
    assert in_doubt.endswith("It may have been done in part.") and found == printed("begun\n")

    until(lambda: not workspaces_in(east) + workspaces_in(west), "both hosts to clean up")
    assert TOKEN not in fleet.server.stored_text() + first.log + other.log
