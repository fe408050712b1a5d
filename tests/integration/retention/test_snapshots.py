import json
import re

import pytest

from roundsman import Agent, Call, Happened, Say, Scripted
from roundsman.core.errors import StoreUnavailable
from roundsman.store.formats import NewerFormat
from roundsman.store.retention.files import SnapshotFolder
from roundsman_worker import snapshots
from roundsman_worker.snapshots import Snapshots
from tests.integration.agents.helpers import DONE, calls, rejected, spy, statuses
from tests.integration.retention.site import WEEK_S
from tests.support.processes import Fleet, until


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run.json"


def test_a_handoff_moves_to_another_store_and_is_resolved_there(site, file):
    here, there = spy("unsafe", approval=lambda n: n == 2), spy("unsafe")
    source, target = site([*calls(1, 2), DONE], here), site([*calls(1, 2), DONE], there)
    packet = source.run("Go.", tenant="acme", data={"user": 7})
    source.client.run(packet.run_id).export(file)
    assert file.stat().st_mode & 0o777 == 0o600

    run = target.client.import_run(file)
    assert target.client.handoffs(tenant="acme") == [packet]
    assert target.stats()["handoffs_open", "clerk", "review_required"] == 1
    assert list(run.events()) == list(source.client.run(run.id).events())
    assert target.resolve(packet, "approve").reason == "end_turn"
    assert (here.seen, there.seen) == ([1], [2])
    assert target.stats()["handoffs_open", "clerk", "review_required"] == 0
    with rejected("run_exists"):
        target.client.import_run(file)


@pytest.mark.parametrize(
    ("effect", "reconcile", "reason", "again"),
    [
        ("read", None, "end_turn", [1]),
        ("idempotent", None, "end_turn", [1]),
        ("unsafe", None, "effect_unknown", []),
        ("unsafe", lambda ctx, n: Happened("found"), "end_turn", []),
    ],
)
def test_a_call_in_flight_follows_the_effect_rules(site, file, effect, reconcile, reason, again):
    here = spy(effect, lambda: source.client.run(here.contexts[0].run_id).export(file))
    source = site([*calls(1), DONE], here)
    source.run("Go.")

    there = spy(effect, reconcile=reconcile)
    target = site([*calls(1), DONE], there)
    target.advance(86_400 * 30)  # far past the run's deadline, had its clock run on
    packet = target.wait(target.client.import_run(file).id)
    assert (packet.reason, there.seen) == (reason, again)
    assert {ctx.idempotency_key for ctx in there.contexts} <= {here.contexts[0].idempotency_key}


def test_a_tree_moves_with_its_waiting_child_and_its_unheard_message(site, file):
    def tree(work):
        child = Agent("helper", model=Scripted([*calls(1, 2), Say("Found.")]), tools=[work])
        return site([Call("helper", task="Look."), DONE], child)

    source = tree(spy("unsafe", approval=lambda n: n == 2, cost_usd=0.25))
    run = source.client.submit("clerk", "Go.")
    source.advance(1)
    run.send("Be brief.")
    run.export(file)

    there = spy("unsafe", cost_usd=0.25)
    target = tree(there)
    target.client.import_run(file)
    target.advance(1)
    target.resolve(target.client.handoffs()[0], "approve")
    packet = target.wait(run.id)
    assert (packet.reason, packet.spend.usd, there.seen) == ("end_turn", 0.5, [2])
    assert target.client.run(run.id).info().spend_usd == 0.5
    assert "Be brief." in [row.result for row in target.client.run(run.id).trace()]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_reads_the_same(site, file, encoding):
    source = site([Say("Grüße")])
    packet = source.run("Go.")
    source.client.run(packet.run_id).export(file)
    saved = json.dumps(json.loads(file.read_text()), indent=2, ensure_ascii=False) + "\n\n"
    file.write_text(saved, encoding, newline="\r\n")
    assert site([]).client.import_run(file).wait() == packet


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "",
        lambda text: "[" * 100_000,
        lambda text: '{"format": 1}',
        lambda text: text.replace('"version":2,', '"version":9,'),
        lambda text: re.sub(r'"version":\d+,(?!.*"version")', '"version":999999999999,', text),
        lambda text: text.replace('"priority":0', f'"priority":{10**400}'),
        lambda text: text.replace('"hold_micros":0', f'"hold_micros":{10**30}'),
        lambda text: re.sub(r"\[\[\d+", f"[[{10**18}", text, count=1),
        lambda text: re.sub(r'"record":{"format":\d+', '"record":{"format":999', text),
        lambda text: text.replace('"target":"end_turn"', '"target":"executing"'),
        lambda text: text.replace('"unheard":[]', '"unheard":[],"cancelled_by":""'),
        lambda text: text.replace('"asked_limits":{}', '"asked_limits":{"max_rounds":"many"}'),
        lambda text: text.replace('"action_id":"1-1"', '"action_id":"7-7"'),
        lambda text: text.replace('"run_id":"run_', '"run_id":"../'),
        lambda text: text.replace('"packet_id":"run_', '"packet_id":"run_0'),
    ],
)
def test_a_damaged_file_is_refused_and_nothing_is_stored(site, file, damage):
    source, target = site([*calls(1), DONE], spy("read")), site([])
    source.client.run(source.run("Go.").run_id).export(file)
    file.write_text(damage(file.read_text()))
    before = target.lasting_keys()
    with rejected("invalid_snapshot"):
        target.client.import_run(file)
    assert target.lasting_keys() == before


@pytest.mark.parametrize("cancel", [False, True])
def test_a_waiting_tree_keeps_its_cancel_and_its_childs_expiry(site, file, cancel):
    def tree():
        child = Agent("helper", model=Scripted([*calls(1), DONE]), tools=[work])
        return site([Call("helper", task="Look."), DONE], child)

    work = spy("unsafe", approval=True)
    source, target = tree(), tree()
    run = source.client.run(source.run("Go.").parent_id)
    if cancel:
        run.cancel()
    run.export(file)
    target.client.import_run(file)
    target.advance(WEEK_S + 60)
    assert target.wait(run.id).reason == ("user_cancel" if cancel else "end_turn")
    assert (work.seen, target.client.handoffs()) == ([], [])

    whole = json.loads(file.read_text())
    file.write_text(json.dumps(whole | {"runs": whole["runs"][:1]}))
    with rejected("invalid_snapshot"):  # or the sub-agent would start again
        tree().client.import_run(file)


def test_a_backend_that_retries_on_the_new_store_repeats_nothing(site, file):
    def ask(fleet):
        run = fleet.client.submit("clerk", "Go.", idempotency_key="ticket")
        run.send("Be brief.", idempotency_key="note")
        return fleet.wait(run.id)

    source, target = site([DONE]), site([DONE])
    packet = ask(source)
    source.client.run(packet.run_id).export(file)
    target.client.import_run(file)
    assert ask(target) == packet


@pytest.mark.parametrize(
    ("steps", "every_round", "written"),
    [([*calls(1), DONE], False, True), ([DONE], False, False), ([DONE], True, True)],
)
def test_a_workers_last_snapshot_has_the_ending(site, tmp_path, steps, every_round, written):
    fleet = site(steps, spy("read"))
    fleet.worker.snapshots = Snapshots(fleet.store, SnapshotFolder(tmp_path), every_round)
    packet = fleet.run("Go.")
    found = [site([]).client.import_run(file).packet() for file in tmp_path.glob("*.json")]
    assert found == [packet] * written


def test_an_outage_leaves_no_snapshot_ignorant_of_a_write(site, tmp_path, monkeypatch):
    outages, take = [StoreUnavailable()], snapshots.take_snapshot

    def flaky(*arguments):
        if outages:
            raise outages.pop()
        return take(*arguments)

    monkeypatch.setattr(snapshots, "take_snapshot", flaky)
    pay = spy("unsafe", lambda: '"attempted"' in next(tmp_path.glob("*.json")).read_text())
    fleet = site([*calls(1), DONE], pay)
    fleet.worker.snapshots = Snapshots(fleet.store, SnapshotFolder(tmp_path), every_round=False)
    assert fleet.run("Go.").actions[0].result is True


def test_a_newer_format_is_named(site, file):
    file.write_text('{"format": 99, "anything": []}')
    with pytest.raises(NewerFormat, match="99"):
        site([]).client.import_run(file)


def test_a_workers_snapshot_knows_of_a_payment_in_flight(new_fleet, server, world, tmp_path):
    folder = tmp_path / "snapshots"
    (worker,) = new_fleet.start(ROUNDSMAN_SNAPSHOT_DIR=str(folder))
    talk = new_fleet.submit()
    run = new_fleet.submit(["look", {}], ["pay", {"after": "never"}])
    until(lambda: len(world.seen("effect", run.id)) == 2, "the payment")
    talk.wait(60)
    worker.kill()
    assert [path.name for path in folder.glob("*.json")] == [f"{run.id}.json"]

    with Fleet(server, tmp_path) as other:
        assert other.command("import", folder / f"{run.id}.json") == (0, f"{run.id}\n")
        other.env |= {
            "ROUNDSMAN_ARCHIVE_URL": str(tmp_path / "old"),
            "ROUNDSMAN_RETENTION_S": "0.01",
        }
        other.start(ROUNDSMAN_SNAPSHOT_DIR=str(folder), ROUNDSMAN_SNAPSHOTS="every_round")
        packet = other.client.run(run.id).wait(60)
        assert (packet.reason, statuses(packet)) == ("effect_unknown", ["succeeded", "unknown"])
        assert len(world.seen("effect", run.id)) == 2

        talk = other.submit()
        until((folder / f"{talk.id}.json").exists, "a snapshot of a round with no call")
        until(lambda: talk.info().archived, "the dispatcher to archive it")
        assert other.command("erase", talk.id) == (0, "Erased 1 run.\n")
        assert not list(tmp_path.rglob(f"{talk.id}*"))
