"""A check that cannot be made counts as failed: the write does not begin."""

import asyncio

from roundsman import Agent, Call, Scripted, tool
from roundsman.store.retention.files import SnapshotFolder
from roundsman.store.runs.journal import Journal
from roundsman_kit.testing import TestFleet
from roundsman_worker.snapshots import Snapshots
from tests.integration.agents.helpers import DONE, calls, spy
from tests.simulation.faults import LEASE_S
from tests.support.stage import agent, chore, open_stage, working


def test_no_write_begins_while_every_answer_is_half_a_lease_old(monkeypatch):
    send, work = Journal.send, chore("unsafe")

    async def slowly(*arguments):
        answer = await send(*arguments)
        await asyncio.sleep(0.6 * LEASE_S if stage.now_s < 100 else 0)
        return answer

    monkeypatch.setattr(Journal, "send", slowly)
    with open_stage() as stage:
        packet = stage.run(agent("payer", working(0), work))
        (began_s,) = work.times
        assert (packet.reason, began_s >= 100) == ("end_turn", True)


def test_no_write_begins_until_the_snapshot_has_its_intent(site, tmp_path):
    work, full_disk = spy("unsafe"), tmp_path / "disk"
    fleet = site([*calls(1), DONE], work)
    fleet.worker.snapshots = Snapshots(fleet.store, SnapshotFolder(full_disk / "runs"), False)
    full_disk.write_text("Nothing can be written below a file.")
    run = fleet.client.submit("clerk", "Go.")
    fleet.advance(10)
    assert (run.packet(), work.seen) == (None, [])

    full_disk.unlink()
    assert (fleet.wait(run.id).reason, work.seen) == ("end_turn", [1])


def test_a_run_that_was_exported_from_a_working_fleet_writes_only_with_approval(tmp_path):
    paid = []

    @tool(effect="unsafe")
    def pay():
        paid.append(1)

    agent = Agent("clerk", model=Scripted([Call("pay"), DONE]), tools=[pay])
    with TestFleet(agent) as old, TestFleet(agent) as new:
        run = old.client.submit("clerk", "Go.")
        run.export(tmp_path / "run.json")
        assert old.wait(run.id).ok
        new.client.import_run(tmp_path / "run.json")
        assert (new.wait(run.id).reason, paid) == ("review_required", [1])
