import base64
import json
import random
import zlib
from itertools import product

import pytest

from roundsman import Agent, Attachment, Call, RoundsmanError, Say, Scripted, tool
from roundsman.core.log import LateResult
from roundsman.core.values import FORMAT
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.retention.packing import pack_some
from roundsman.store.runs.journal import Journal
from roundsman_dispatcher.archiver import Archiver
from roundsman_kit.testing import TestFleet
from tests.integration.agents.helpers import DONE, calls, spy
from tests.integration.retention.site import MINUTE_S, WEEK_S
from tests.support.provider_samples import image

HELPER = Agent("helper", model=Scripted([Say("A finding: é, 🙂,\n\u2028 and \\n.")]))
STEPS = [*calls(1, 2), Call("helper", task="Look."), DONE, Say("Again.")]


def is_packed(fleet, run_id):
    return run_blocking(fleet._store.runs.header(run_id)).packed


def reading(run):
    events = list(run.events())
    later = list(run.events(after=events[len(events) // 2].cursor))
    logs = run.log(), run.log(after="3.1", limit=4), run.log(last=3), run.log(last=2, before="2-1")
    return run.info(), run.packet(), run.wait(), events, later, run.trace(), logs


def exported(run, file):
    run.export(file)
    return json.loads(file.read_text())["runs"]


def test_a_packed_tree_reads_as_before_and_reading_stores_nothing(site, tmp_path):
    fleet = site(STEPS, spy("unsafe", "a long result " * 3000), HELPER)
    run = fleet.client.submit("clerk", "Go.", attachments=[Attachment(image(), "bill.png")])
    child = fleet.client.run(fleet.wait(run.id).actions[2].child_id)

    def everything():
        files = run_blocking(fleet.store.runs.files(run.id))
        return reading(run), child.wait(), files, exported(run, tmp_path / "run.json")

    before = everything()
    fleet.pack_after(MINUTE_S - 1)
    assert not is_packed(fleet, run.id)
    fleet.pack_after(1)
    stored = fleet.stored_text()
    assert not {key.split(b":")[1] for key in fleet.stored_keys()} & {b"log", b"packet", b"files"}
    assert everything() == before
    assert fleet.stored_text() == stored


def test_every_page_of_a_packed_log_has_the_items_that_the_stream_gave(site):
    fleet = site(STEPS, spy("read"), HELPER)
    run_id = fleet.run("Go.").run_id
    starts = ("0-0", "1-0", "3-1", "(4-0", "11-0", "(11-2", "99-0", "+")

    async def items(start, most, backwards, records):
        log = fleet.store.runs.read_log(run_id, start, most, backwards=backwards, records=records)
        return [item[:4] async for item in log]

    def pages():
        ways = product(starts, (1, 3, 200), (False, True), (False, True))
        return [run_blocking(items(*way)) for way in ways]

    before = pages()
    fleet.pack_after()
    assert is_packed(fleet, run_id)
    assert pages() == before


def test_a_message_reopens_a_packed_run_whose_retention_then_starts_again(site):
    work = spy("unsafe")
    fleet = site(STEPS, work, HELPER)
    first = fleet.run("Go.")
    fleet.pack_after()
    second = fleet.send(first, "Once more.")
    assert (second.output, work.seen, is_packed(fleet, first.run_id)) == ("Again.", [1, 2], False)

    fleet.archive_after(WEEK_S - 1)
    assert is_packed(fleet, first.run_id)
    assert [fleet.client.packet(packet.id) for packet in (first, second)] == [first, second]
    fleet.archive_after(1)
    assert fleet.client.run(first.run_id).info().archived


@pytest.mark.parametrize("after_s", [MINUTE_S, WEEK_S], ids=["packed", "archived"])
def test_keys_forks_and_cancels_work_as_before(site, after_s):
    work = spy("unsafe")
    fleet = site([*calls(1), DONE, Say("Again."), Say("Forked.")], work)
    run = fleet.client.submit("clerk", "Go.", idempotency_key="ticket")
    fleet.wait(run.id)
    run.send("More.", idempotency_key="note")
    packet = fleet.wait(run.id)
    fleet.archive_after(after_s)

    assert fleet.client.submit("clerk", "Go.", idempotency_key="ticket").id == run.id
    run.send("More.", idempotency_key="note")
    assert not run.cancel()
    assert fleet.wait(run.id) == packet
    assert (fleet.wait(run.fork(message="On.").id).output, work.seen) == ("Forked.", [1])

    run.send("Never mind.")
    assert run.cancel()
    assert fleet.wait(run.id).reason == "user_cancel"


@pytest.mark.parametrize("is_answered", [False, True])
def test_a_message_that_comes_during_the_copy_is_not_lost(site, monkeypatch, is_answered):
    fleet, pack = site([DONE, Say("Again.")]), zlib.compress
    run = fleet.client.run(fleet.run("Go.").run_id)

    def interrupted(*arguments):
        monkeypatch.undo()
        run.send("Wait!")
        if is_answered:
            fleet.wait(run.id)
        return pack(*arguments)

    monkeypatch.setattr(zlib, "compress", interrupted)
    fleet.pack_after()
    assert not is_packed(fleet, run.id)
    assert fleet.wait(run.id).output == "Again."
    fleet.pack_after()
    assert (is_packed(fleet, run.id), run.wait().output) == (True, "Again.")


def test_a_run_whose_packer_died_is_packed_by_the_next(site):
    fleet = site([DONE])
    run_id = fleet.run("Go.").run_id
    assert run_blocking(fleet.store.retention.take_due(0, 1))
    fleet.pack_after(2 * MINUTE_S)
    assert is_packed(fleet, run_id)


def test_a_result_that_comes_after_packing_is_shown_and_archived(site):
    fleet = site([*calls(1), DONE], spy("read"))
    run = fleet.client.run(fleet.run("Go.").run_id)
    fleet.pack_after()
    late = LateResult(action_id="1-1", attempt=1, result="late")
    run_blocking(fleet.store.runs.keep_late_result(run.id, late))
    assert run.wait().late_results == [late]
    fleet.archive_after()
    assert (run.info().archived, run.wait().late_results) == (True, [late])


def test_a_packed_run_of_a_newer_format_is_refused_by_name(site):
    fleet = site([DONE])
    run = fleet.client.run(fleet.run("Go.").run_id)
    fleet.pack_after()
    newer = zlib.compress(f"format - {FORMAT + 1}\nsomething new".encode())
    fleet.server.redis.set(fleet.store.db.key("packed", run.id), newer)
    with pytest.raises(RoundsmanError, match=f"format {FORMAT + 1}.*upgrade"):
        run.trace()


def test_a_very_large_run_is_not_packed_and_is_still_archived(site):
    fleet = site([*calls(*range(5)), DONE], spy("read", "x" * 900_000))
    large, small = fleet.run("Go."), fleet.run("Go.", limits={"max_rounds": 1})
    fleet.resolve(small, "close")
    fleet.pack_after()
    assert [is_packed(fleet, packet.run_id) for packet in (large, small)] == [False, True]
    fleet.archive_after()
    assert [run.archived for run in fleet.client.runs()] == [True, True]


def test_with_no_archive_eight_results_of_a_kilobyte_take_half_as_much_again(site):
    dice, runs, payload = random.Random(0), 20, 8 * 1024

    @tool(effect="unsafe")
    def act(turn: int) -> str:
        return base64.b64encode(dice.randbytes(768)).decode()

    fleet = site([*(Call("act", turn=turn) for turn in range(8)), DONE], act)
    fleet.archiver = Archiver.of(fleet.store, Settings(redis_url=fleet.server.url))
    empty = fleet.stored_bytes()
    for _ in range(runs):
        assert fleet.run("Go.").ok
    fleet.archive_after()
    assert 0.75 * payload < (fleet.stored_bytes() - empty) / runs < 1.5 * payload


def test_packing_and_the_catalog_work_on_the_fake_redis(tmp_path):
    agent = Agent("clerk", model=Scripted(STEPS), tools=[spy("read"), HELPER])
    with TestFleet(agent) as fleet:
        run = fleet.client.run(fleet.run("Go.").run_id)
        before = reading(run)
        assert run_blocking(pack_some(fleet._store, 0)) == 1
        assert (is_packed(fleet, run.id), reading(run)) == (True, before)

        settings = Settings(archive_url=str(tmp_path), retention_s=0)
        assert run_blocking(Archiver.of(fleet._store, settings).move_some()) == 1
        assert [listed.archived for listed in fleet.client.runs()] == [True, True]
        assert fleet.send(run.wait(), "Once more.").output == "Again."


def test_an_ending_that_is_sent_again_after_packing_is_known_for_a_repeat(site, monkeypatch):
    fleet, send, answers = site([DONE]), Journal.send, []

    async def send_twice(journal, commit):
        committed = await send(journal, commit)
        if commit.args["place"] == "ended":
            answers.append((await pack_some(fleet.store, 0), (await send(journal, commit)).outcome))
        return committed

    monkeypatch.setattr(Journal, "send", send_twice)
    assert fleet.run("Go.").ok
    assert answers == [(1, "ok")]
