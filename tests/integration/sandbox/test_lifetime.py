"""When a sandbox is made, lost and removed."""

import asyncio
import shutil
import subprocess

import pytest

from roundsman import Agent, Call, Sandbox, Say, Scripted, tool
from roundsman.store.redis.connection import run_blocking
from roundsman.toolsets.sandbox import Driver, SandboxLost
from roundsman_worker.tools import sandbox
from roundsman_worker.tools.sandbox import manager
from roundsman_worker.tools.sandbox.manager import LOST
from roundsman_worker.tools.sandbox.workspace import remove_tree
from tests.integration.sandbox.helpers import after, printed, script_of
from tests.support.processes import until


@tool(effect="read", approval=True)
def ask() -> str:
    """Wait for a person."""
    return "Go on."


@pytest.fixture(autouse=True)
def _sweep_often(monkeypatch):
    monkeypatch.setattr(sandbox, "SWEEP_EVERY_S", 0.02)
    monkeypatch.setattr(manager, "MIN_FREE_TO_KEEP_MB", 0)


@pytest.fixture
def noted():
    """A driver that runs nothing, and keeps a list of what it is asked."""

    class Noted(Driver):
        calls = []  # noqa: RUF012

        async def provision(self, resources):
            self.calls.append(("provision", self.folder))

        async def execute(self, command, resources, stdin, output):
            if command == "vanish":
                raise SandboxLost
            if command == "break":
                raise ConnectionError
            output(command.encode())
            return 0

        async def destroy(self):
            self.calls.append(("destroy", self.folder))

        @classmethod
        def had(cls, call):
            return [folder for name, folder in cls.calls if name == call]

    return Noted


def test_nothing_is_provisioned_until_it_is_used_and_then_once(play, noted):
    assert play(Sandbox(driver=noted)) == []
    assert noted.calls == []
    play(Sandbox(driver=noted), [Call("read_file", path=name) for name in "abc"], "again")
    assert len(noted.had("provision")) == 1


def test_a_workspace_outlives_a_handoff_and_goes_once_the_run_is_over(fleet_of, noted):
    fleet = fleet_of([Sandbox(driver=noted, keep_s=0), ask], "work", Call("ask"), "more")
    waiting, closed = fleet.run("Wait."), fleet.run("Be closed.")
    kept, first = noted.had("provision")
    fleet.resolve(closed, "close")
    until(lambda: not first.parent.exists(), "the sweep")
    assert kept.exists() and noted.had("destroy") == [first]

    done = fleet.resolve(waiting, "approve", action_id=waiting.actions[-1].id)
    assert done.actions[-1].result == printed("more")
    until(lambda: not kept.parent.exists(), "the sweep")
    assert noted.had("destroy") == noted.had("provision")[::-1]


def test_it_is_kept_for_a_message_but_not_once_the_run_has_left_the_store(fleet_of, noted):
    brief, held = Sandbox("brief", driver=noted, keep_s=0), Sandbox(driver=noted)
    first, again = [Call("shell", command="a"), Call("brief_shell", command="a")], Say("Done.")
    fleet = fleet_of([held, brief], first, again, first)
    packet = fleet.run("Go.")
    kept, gone = noted.had("provision")
    until(lambda: not gone.exists(), "the sweep")
    *_, in_held, in_brief = fleet.send(packet, "Once more.").actions
    assert (in_held.status, in_brief.error) == ("succeeded", LOST)

    link = fleet._store.db
    run_blocking(link.connection.call("DEL", link.key("run", packet.run_id)))
    until(lambda: not kept.exists(), "the sweep")


def test_none_is_kept_for_a_child_or_when_the_disk_is_short(play, noted, monkeypatch):
    box = Sandbox(driver=noted)
    child = Agent("helper", model=Scripted(script_of("work")), tools=[box])
    play([box, child], "work", Call("helper", task="Work."))
    roots, childs = noted.had("provision")
    until(lambda: not childs.exists(), "the sweep")
    assert roots.exists()
    monkeypatch.setattr(manager, "MIN_FREE_TO_KEEP_MB", 10**12)
    until(lambda: not roots.exists(), "the sweep")


def test_a_loss_that_the_driver_finds_is_told_once_and_a_failure_needs_no_person(play, noted):
    told = play(Sandbox(driver=noted), "one", "vanish", "two", "break", "three")
    assert told[:3] == [printed("one"), LOST, printed("two")]
    assert told[3:] == [
        "The tool raised ConnectionError. It may have been done in part.",
        printed("three"),
    ]
    assert len(noted.had("provision")) == 2


def test_a_workspace_whose_label_was_left_empty_is_lost_and_made_anew(play, noted):
    def empty_the_label():
        noted.had("provision")[0].with_name("label.json").write_text("")

    told = play(Sandbox(driver=noted), "one", after(empty_the_label, "two"), "three")
    assert told == [printed("one"), LOST, printed("three")]


def test_parent_and_child_are_each_told_of_a_lent_sandboxs_loss(play, noted):
    box, told_child = Sandbox(driver=noted), []

    def report(run):
        told_child.extend(action.error or action.result for action in run.actions)
        return Say("Done.")

    def lose(run):
        shutil.rmtree(noted.had("provision")[0].parent)
        return Call("helper", task="Look.")

    script = Scripted(script_of("look", "anew", report))
    child = Agent("helper", model=script, tools=[box.lent_by("coder")])
    told = play([box, child], "work", lose, "look", "anew")
    assert told_child == told[2:] == [LOST, printed("anew")]
    assert len(noted.had("provision")) == 2


def test_whatever_a_model_leaves_is_removed_and_nothing_that_it_links_to(tmp_path):
    (tmp_path / "outside").write_text("kept")
    deep = "left/" + "d/" * 1500
    mess = f"mkdir -p {deep} left/shut/in; ln -s $PWD left/link; chmod 0 left/shut"
    subprocess.run(mess, shell=True, cwd=tmp_path, check=True)
    asyncio.run(remove_tree(tmp_path / "left"))
    assert [each.name for each in tmp_path.iterdir()] == ["outside"]
