from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from roundsman import Agent, Call, Memory, Say, Scripted, Webhook
from roundsman.store.redis.connection import run_blocking
from roundsman.store.retention.files import SnapshotFolder
from roundsman_worker.snapshots import Snapshots
from tests.integration.agents.helpers import DONE, calls, rejected, spy
from tests.integration.retention.site import MINUTE_S, WEEK_S, Site
from tests.support.processes import until

NOTE = Call("memory_write", title="PRIVATE title", text="PRIVATE note")


def busy_site(site):
    child = Agent("helper", model=Scripted([Say("PRIVATE finding")]))
    steps = [NOTE, Call("helper", task="PRIVATE task"), *calls(1), DONE]
    sink = Webhook("http://127.0.0.1:9/hook", secret_env="HOOK_SECRET")
    return site(steps, Memory(), child, spy("unsafe", "PRIVATE", cost_usd=0.25), on_end=[sink])


@pytest.mark.parametrize("after_s", [0, MINUTE_S, WEEK_S], ids=["fresh", "packed", "archived"])
def test_erasing_a_run_leaves_only_its_spend(site, after_s):
    fleet = busy_site(site)
    run = fleet.client.submit("clerk", "PRIVATE", data="PRIVATE", idempotency_key="ticket")
    child_id = fleet.wait(run.id).actions[1].child_id
    usage = fleet.client.usage()
    fleet.archive_after(after_s)

    assert fleet.client.erase(run.id).runs == [run.id]
    text = fleet.stored_text()
    assert not [word for word in ("PRIVATE", run.id, child_id) if word in text]
    assert ":archived:" not in text
    assert not list(fleet.archive.rglob("*.json"))
    assert fleet.client.usage() == usage
    assert fleet.client.runs() == []
    with rejected("no_such_run"):
        run.wait()


def test_erasing_a_tenant_spares_other_tenants_and_live_runs(site):
    fleet = busy_site(site)
    theirs = fleet.run("Go.", tenant="other")
    done = fleet.run("Go.", tenant="acme")
    stopped = fleet.run("Go.", tenant="acme", limits={"max_rounds": 1})
    live = fleet.client.submit("clerk", "Go.", tenant="acme")

    erased = fleet.client.erase(tenant="acme")
    assert (erased.runs, erased.live) == ([stopped.run_id, done.run_id], [live.id])
    assert [run.id for run in fleet.client.runs(tenant="acme")] == [live.id]
    assert fleet.client.handoffs() == []
    assert fleet.stats()["handoffs_open", "clerk", "max_rounds"] == 0
    assert fleet.client.run(theirs.run_id).wait() == theirs
    assert len([key for key in fleet.stored_keys() if b":memory:" in key]) == 1
    assert fleet.wait(live.id).reason == "end_turn"


def test_a_live_run_and_a_sub_agents_run_are_refused(site):
    fleet = busy_site(site)
    run = fleet.client.submit("clerk", "Go.")
    with rejected("still_live"):
        fleet.client.erase(run.id)
    with rejected("not_a_root"):
        fleet.client.erase(fleet.wait(run.id).actions[1].child_id)


def test_the_servers_own_files_forget_it_too(own_server, tmp_path):
    def on_disk():
        return b"".join(f.read_bytes() for f in tmp_path.glob("redis/appendonlydir/*"))

    agent = Agent("clerk", model=Scripted([DONE]))
    with Site(agent, own_server, tmp_path / "archive") as fleet:
        run_id = fleet.run("PRIVATE").run_id
        assert b"PRIVATE" in on_disk()
        assert fleet.client.erase(run_id).remains == []
    assert b"PRIVATE" not in on_disk()


def test_a_snapshot_that_is_being_written_and_a_dead_workers_draft_go_too(site, tmp_path):
    fleet, folder = site([DONE]), SnapshotFolder(tmp_path / "snapshots")
    fleet.worker.snapshots = Snapshots(fleet.store, folder, every_round=True)
    run_id = fleet.run("PRIVATE").run_id
    (folder.path / f".{run_id}.json.draft").write_text("PRIVATE")
    with ThreadPoolExecutor() as pool, folder.locked(run_id) as file:
        erasure = pool.submit(fleet.client.erase, run_id)
        until(lambda: not fleet.client.runs(), "the erasure in Redis")
        assert not wait([erasure], timeout=0.2).done
        file.write_text("PRIVATE")
    assert erasure.result().runs == [run_id]
    assert [path.name for path in folder.path.iterdir()] == [".locks"]


def test_an_erasure_that_was_cut_short_spares_the_run_once_it_is_imported_again(site, tmp_path):
    fleet, file = site([DONE]), tmp_path / "run.json"
    packet, other = fleet.run("Go."), fleet.run("Go.")
    fleet.client.run(packet.run_id).export(file)
    run_blocking(fleet.store.retention.erase(packet.run_id))
    run = fleet.client.import_run(file)
    fleet.advance(1)
    fleet.archive_after()
    fleet.client.erase(other.run_id)
    assert (run.info().archived, run.wait()) == (True, packet)
