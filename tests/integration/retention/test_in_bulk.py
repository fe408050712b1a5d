"""Whatever works on many runs, notes or credentials makes far fewer round trips than items."""

import asyncio
from contextlib import contextmanager

import pytest

from roundsman import Agent, Call, Limits, Say, Scripted, tool
from roundsman.runtime.credentials import Credential
from roundsman.runtime.settings import Settings
from roundsman.store.access.vault import Cipher
from roundsman.store.redis.connection import run_blocking
from roundsman.store.retention.recovery import hold_restored_runs
from roundsman.store.toolsets.notes import Note
from roundsman_worker.replay import Replays
from tests.integration.retention.site import KEY, Site
from tests.support.round_trips import counted_round_trips

MANY = 64


@tool(effect="read")
def look() -> str:
    """Look around."""
    return "nothing"


@contextmanager
def fewer_round_trips_than_items():
    with counted_round_trips() as trips:
        yield trips
    assert 0 < len(trips) < MANY


@pytest.fixture
def stopped(site):
    """A fleet with many open handoffs, and their runs, oldest first."""
    fleet = site([Call("look"), Say("Done.")], look, max_rounds=1)
    runs = [fleet.client.submit("clerk", "Go.", tenant="acme") for _ in range(MANY)]
    for run in runs:
        fleet.wait(run.id)
    return fleet, runs


def test_handoffs_are_resolved_together_and_each_is_refused_by_itself(stopped):
    fleet, _ = stopped
    ids = [packet.id for packet in fleet.client.handoffs()]
    fleet.client.claim(claimed := ids.pop(3), by="bo")

    with fewer_round_trips_than_items():
        result = fleet.client.resolve_all("close", by="al")

    assert (result.resolved, list(result.skipped)) == (ids, [claimed])
    assert [packet.id for packet in fleet.client.handoffs()] == [claimed]


def test_a_tenants_runs_and_notes_are_erased_together(stopped):
    fleet, runs = stopped
    notes, room = fleet.store.notes, {"max_notes": MANY, "max_bytes": 100_000}
    for run in runs:
        note = Note(text="Keep.", run_id=run.id, at_ms=0)
        assert run_blocking(notes.write("acme", "clerk", run.id, note, **room))

    with counted_round_trips() as trips:
        erased = fleet.client.erase(tenant="acme")

    # It also asks, again and again, whether Redis has rewritten its file.
    assert sum(b"INFO" not in commands[0] for commands in trips) < MANY
    assert erased.runs == [run.id for run in reversed(runs)]
    assert (fleet.client.runs(), run_blocking(notes.read("acme", "clerk"))) == ([], {})


def test_restored_runs_are_held_together(stopped):
    fleet, runs = stopped
    run_blocking(fleet.store.fleet.leave("test-fleet"))

    with fewer_round_trips_than_items():
        recovered = run_blocking(hold_restored_runs(fleet.store))

    assert set(recovered.marked) == {run.id for run in runs}


def test_credentials_are_listed_and_encrypted_again_together(site):
    store, new_key = site([]).store, KEY[::-1]
    for number in range(MANY):
        sealed = Cipher(KEY).seal(f"t{number}", "crm", Credential(access_token="a" * 20), 0)
        run_blocking(store.vault.put(sealed))

    with fewer_round_trips_than_items():
        assert run_blocking(store.key_check.change(Settings(secret_key=new_key), KEY)) == []
        entries = run_blocking(store.vault.all())

    assert sum(map(Cipher(new_key).opens, entries)) == MANY


def test_the_sub_agents_of_a_run_are_read_together(server, tmp_path):
    child = Agent("child", model=Scripted(lambda run: Say(run.prompt)))
    tasks = [f"Part {number}." for number in range(MANY)]
    steps = [[Call("child", task=task) for task in tasks], Say("Done.")]
    parent = Agent("parent", model=Scripted(steps), tools=[child], limits=Limits(max_children=MANY))
    with Site(parent, server, tmp_path / "archive") as fleet:
        run = fleet.client.submit("parent", "Go.")
        fleet.wait(run.id)

        with fewer_round_trips_than_items():
            said = [row.result for row in run.trace() if row.depth and row.kind == "model"]
        with fewer_round_trips_than_items():
            run.export(tmp_path / "run.json")
        with fewer_round_trips_than_items():
            run.fork()
        with fewer_round_trips_than_items():
            endings = [event for event in run.events() if event.type == "done"]

        replays = Replays(fleet.store, [parent], Settings())
        with fewer_round_trips_than_items() as trips:
            assert asyncio.run(replays.changes(endings[0].run_id)) == []

    assert sum(map(len, trips)) < MANY  # to replay one child, its siblings are not read
    assert said == tasks
    assert len({event.run_id for event in endings}) == 1 + MANY
