import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from roundsman import Agent, ArchiveUnavailable, Call, Say, Scripted, SetupError
from roundsman.core.log import LateResult
from roundsman.store.redis.connection import run_blocking
from roundsman.store.retention.files import Archive
from tests.integration.agents.helpers import DONE, calls, spy
from tests.integration.retention.site import WEEK_S, Site

STEPS = [*calls(1, 2), DONE, Say("Again.")]


class Bucket(MemoryFileSystem):
    protocol = ("bucket",)


fsspec.register_implementation("bucket", Bucket)


def reading(site, run_id):
    run = site.client.run(run_id)
    return run.packet(), list(run.events()), run.trace(), run.log(), run.log(last=3)


@pytest.mark.parametrize("remote", [False, True])
def test_a_finished_run_leaves_redis_and_reads_as_before(site, remote):
    fleet = site(STEPS, spy("unsafe", "a private result"))
    if remote:
        fleet.use_archive("bucket://runs")
    run_id = fleet.run("Go.", tenant="acme").run_id
    before = reading(fleet, run_id)

    fleet.archive_after(WEEK_S - 1)
    assert "a private result" in fleet.stored_text()
    fleet.archive_after(1)
    assert "a private result" not in fleet.stored_text()

    (listed,) = fleet.client.runs(tenant="acme", state="end_turn")
    assert (listed.id, listed.rounds, listed.archived) == (run_id, 3, True)
    assert reading(fleet, run_id) == before
    assert "a private result" not in fleet.stored_text()


@pytest.mark.parametrize("way", range(6))
def test_each_way_of_reading_finds_an_archived_run(site, way):
    fleet = site(STEPS, spy("read"))
    packet = fleet.run("Go.")
    run = fleet.client.run(packet.run_id)
    read = [
        run.wait,
        run.trace,
        run.log,
        lambda: run.log(last=2),
        lambda: list(run.events(after="3-0-0")),
        lambda: fleet.client.packet(packet.id),
    ][way]
    before = read()
    fleet.archive_after()
    assert read() == before


def test_a_message_reopens_an_archived_run_which_is_then_archived_anew(site):
    work = spy("unsafe")
    fleet = site(STEPS, work)
    first = fleet.run("Go.")
    fleet.archive_after()
    second = fleet.send(first, "Once more.")
    assert (second.output, second.rounds, work.seen) == ("Again.", 4, [1, 2])

    fleet.archive_after(WEEK_S - 1)
    assert not fleet.client.run(first.run_id).info().archived
    fleet.archive_after(1)
    assert len(list(fleet.archive.rglob("*.json"))) == 1
    assert [fleet.client.packet(p.id) for p in (first, second)] == [first, second]


def test_a_run_with_an_open_handoff_stays(site):
    fleet = site(STEPS, spy("read"), max_rounds=1)
    packet = fleet.run("Go.")
    fleet.archive_after(10 * WEEK_S)
    assert not fleet.client.run(packet.run_id).info().archived
    fleet.resolve(packet, "close")
    fleet.archive_after()
    assert fleet.client.run(packet.run_id).info().archived


def test_a_tree_goes_and_comes_back_as_one(site):
    child = Agent("helper", model=Scripted([Say("A private finding.")]))
    fleet = site([Call("helper", task="Look."), DONE], child)
    packet = fleet.run("Go.")
    before = reading(fleet, packet.run_id)
    fleet.archive_after()
    assert "private finding" not in fleet.stored_text()
    assert fleet.client.run(packet.actions[0].child_id).wait().output == "A private finding."
    assert reading(fleet, packet.run_id) == before


def test_nothing_leaves_redis_while_the_archive_fails(site):
    fleet = site(STEPS, spy("read", "a private result"))
    run_id = fleet.run("Go.").run_id
    (blocker := fleet.archive / fleet.prefix).write_text("a file where a folder must go")
    fleet.archive_after()
    assert "a private result" in fleet.stored_text()
    blocker.unlink()
    fleet.archive_after(60)
    assert fleet.client.run(run_id).info().archived


def test_a_message_that_comes_during_the_copy_keeps_the_run(site, monkeypatch):
    fleet = site(STEPS, spy("read"))
    run, put = fleet.client.run(fleet.run("Go.").run_id), Archive.put
    monkeypatch.setattr(Archive, "put", lambda *args: (put(*args), run.send("Wait!")))
    fleet.archive_after()
    assert not run.info().archived
    assert fleet.wait(run.id).output == "Again."


def test_an_archive_that_is_out_of_reach_is_named(site, tmp_path):
    fleet = site(STEPS, spy("read"))
    packet = fleet.run("Go.")
    fleet.archive_after()
    fleet.archive.rename(tmp_path / "moved")
    with pytest.raises(ArchiveUnavailable, match=str(fleet.archive)):
        fleet.client.run(packet.run_id).wait()

    fleet.use_archive(tmp_path / "moved")
    fleet.archive_after(1)
    assert fleet.client.run(packet.run_id).wait() == packet


@pytest.mark.parametrize("url", ["memory://runs", "nothing://runs", "sftp://me:hunter22@127.0.0.1"])
def test_an_archive_that_cannot_keep_runs_is_refused(site, url):
    with pytest.raises(SetupError, match="ROUNDSMAN_ARCHIVE_URL") as refusal:
        site(STEPS).use_archive(url)
    assert "hunter22" not in str(refusal.value)


@pytest.mark.long
def test_a_thousand_runs_past_their_retention_leave_only_their_entries_in_the_lists(
    site, monkeypatch
):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    fleet = site([])
    runs = [fleet.client.submit("clerk", f"Job {n}", data="x" * 30_000) for n in range(1000)]
    for run in runs:
        run.cancel()  # the cheapest way to an ending
    fleet.wait(runs[-1].id)
    fleet.archive_after()
    assert fleet.stored_bytes() < 360 * len(runs)
    # The trend's lists of endings expire later, by the server's own clock.
    fleet.server.redis.delete(*fleet.server.redis.keys(f"{fleet.prefix}:counted:*"))
    assert fleet.stored_bytes() < 300 * len(runs)
    assert [run.id for run in fleet.client.runs(limit=2000)] == [run.id for run in runs[::-1]]
    assert runs[500].wait().prompt == "Job 500"


@pytest.mark.parametrize("old, new", [('"version":3,', '"version":1,'), ("run_", "run_0")])
def test_a_damaged_file_in_the_archive_puts_nothing_into_redis(site, old, new):
    fleet = site(STEPS, spy("read"))
    run = fleet.client.run(fleet.run("Go.").run_id)
    fleet.archive_after()
    (file,), before = fleet.archive.rglob("*.json"), fleet.stored_text()
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(ArchiveUnavailable, match="damaged"):
        run.trace()
    assert fleet.stored_text() == before


def test_a_result_that_comes_after_the_run_has_left_is_kept(site, tmp_path):
    fleet = site(STEPS, spy("read"))
    run = fleet.client.run(fleet.run("Go.").run_id)
    fleet.archive_after()
    late = LateResult(action_id="1-1", attempt=1, result="late")
    run_blocking(fleet.store.runs.keep_late_result(run.id, late))
    run.export(tmp_path / "run.json")
    assert site([]).client.import_run(tmp_path / "run.json").wait().late_results == [late]
    fleet.archive_after()
    assert run.wait().late_results == [late]


def test_a_full_redis_can_still_be_emptied(own_server, tmp_path):
    with Site(Agent("clerk", model=Scripted([DONE])), own_server, tmp_path / "archive") as fleet:
        run = fleet.client.run(fleet.run("Go.").run_id)
        fleet.advance(WEEK_S)
        own_server.redis.config_set("maxmemory", 1)
        assert run_blocking(fleet.archiver.pack_some()) == 1
        assert run.wait().ok
        assert run_blocking(fleet.archiver.move_some()) == 1
        assert (run.wait().ok, run.info().archived) == (True, True)
