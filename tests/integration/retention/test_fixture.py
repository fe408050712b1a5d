"""What an earlier release stored still reads as it did, and its runs go on."""

import json
import re
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import pytest
from pydantic_core import to_jsonable_python

from roundsman import Rejected
from roundsman.core.log import Entry
from roundsman.core.values import FORMAT
from roundsman.store.access.vault import Cipher
from roundsman.store.redis.connection import run_blocking
from tests.integration.retention.fixtures.office import PASSWORD, WINDOW, Office, answer
from tests.integration.retention.fixtures.stored import defaults, load_keys, reading
from tests.integration.retention.site import KEY, Site
from tests.support.provider import Provider

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(params=range(1, FORMAT + 1))
def old(request, server, tmp_path):
    """Today's fleet, at the moment at which that format's store was copied."""

    def read(name):
        text = (FIXTURES / f"format-{request.param}" / name).read_text("utf-8")
        text = text.replace('"/archive"', json.dumps(str(tmp_path / "archive")))
        text = text.replace("test-fleet", "old-fleet")
        return json.loads(text.replace("http://provider.test", hosted.url))

    with Provider(answer, window=WINDOW) as hosted:
        office, recorded = Office(hosted), read("recorded.json")
        with Site(office.agent, server, tmp_path / "archive", recorded["now_ms"]) as site:
            yield SimpleNamespace(site=site, made=office.made, hosted=hosted, read=read, **recorded)


@pytest.fixture
def opened(old):
    load_keys(old.site, old.read("store.json"))
    # A test fleet's heartbeat lasts for ever, but the fleet that wrote this store is gone.
    old.site.server.redis.hdel(f"{old.site.prefix}:workers", "old-fleet")
    run_blocking(old.site.worker.leases.renew(old.site.store, 64))
    for name, snapshot in old.read("archive.json").items():
        path = old.site.archive / old.site.prefix / name
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(snapshot))
    return old


def like(today, recorded):
    """Without the fields that were added since. What is built anew names today's format."""
    if isinstance(today, dict) and isinstance(recorded, dict) and recorded:
        if today.get("format") == FORMAT:
            today = today | {"format": recorded["format"]}
        return {name: like(today[name], item) for name, item in recorded.items() if name in today}
    if isinstance(today, list) and isinstance(recorded, list) and len(today) == len(recorded):
        return list(map(like, today, recorded))
    return today


def settle_the_call_in_flight(site, run_id):
    handoff = site.wait(run_id)
    assert (handoff.reason, handoff.parent_id) == ("effect_unknown", run_id)
    return site.resolve(handoff, "settle", happened=True)


def test_no_default_that_a_log_leaves_out_has_changed(old):
    """To change one, store it with `always`, and read its absence as the old value."""
    assert like(defaults(), old.defaults) == old.defaults


def test_the_newest_fixture_has_every_kind_of_entry():
    text = "".join(file.read_text("utf-8") for file in (FIXTURES / f"format-{FORMAT}").iterdir())
    kinds = {get_args(e.model_fields["kind"].annotation)[0] for e in get_args(get_args(Entry)[0])}
    assert kinds <= set(re.findall(r'"kind": "(\w+)"', text))


def test_everything_reads_as_it_was_recorded(opened):
    client, store = opened.site.client, opened.site.store
    assert like(to_jsonable_python(client.runs(limit=100)), opened.list) == opened.list
    assert like(to_jsonable_python(client.usage()), opened.usage) == opened.usage
    assert [packet.id for packet in client.handoffs()] == opened.handoffs
    for run_id, recorded in opened.runs.items():
        assert like(reading(client.run(run_id), len(recorded["events"])), recorded) == recorded

    assert run_blocking(store.tokens.check(opened.token)).name == "backend"
    assert run_blocking(store.tenants.info("acme")).monthly_usd == 50
    where = "acme", "https://crm.example/mcp"
    entry = run_blocking(store.vault.get(*where))
    assert Cipher(KEY).open(*where, entry).access_token == PASSWORD
    deliveries = run_blocking(store.outbox.take(most=100, hold_ms=1000))
    assert f"{opened.ids['finished']}-p1" in [delivery.id for delivery in deliveries]


def test_its_requests_are_shown_if_it_stored_them(opened, request):
    site, run = opened.site, opened.site.client.run(opened.ids["compacted"])
    for round in range(1, run.info().rounds + 1):
        if request.node.callspec.params["old"] == 1:
            with pytest.raises(Rejected, match="an earlier release, which did not store requests"):
                run.request(round=round)
        else:  # it passes its checksum
            assert "Job: compacted." in json.dumps(run.request(round=round))
    site.resolve(site.wait(run.id), "reject")
    assert run.request(round=run.info().rounds) == opened.hosted.requests[-1].body


def test_its_runs_go_on_and_repeat_no_effect(opened):
    site, ids, client = opened.site, opened.ids, opened.site.client
    assert settle_the_call_in_flight(site, ids["in mid-call"]).reason == "end_turn"
    assert site.wait(ids["queued"]).output == "Done. Heard: ['Be brief.']"
    assert site.wait(ids["cancelled"]).reason == "user_cancel"
    assert site.wait(ids["waiting"]).reason == "end_turn"
    assert site.wait(ids["forked"]).actions[1].result == {"paid": "Acme"}
    if "asking" in ids:  # format 1 has no waits
        client.run(ids["asking"]).answer("It is due.")
        assert [a.result for a in site.wait(ids["asking"]).actions] == ["Hop Ltd", "It is due."]
    assert site.resolve(site.wait(ids["in review"]), "approve").reason == "end_turn"
    assert site.send(site.wait(ids["archived"]), "Again.").output == "Done. Heard: ['Again.']"

    again = site.resolve(site.wait(ids["compacted"]), "reject")
    assert site.resolve(again, "approve").reason == "completed"
    assert (opened.hosted.refusals, opened.hosted.requests[-1].texts("file")) == ([], ["image/png"])
    assert sorted(opened.made) == sorted(["Eel Ltd", "a busy line", PASSWORD, "a stranger"])

    reader = site.run("Go.", tenant="acme", data=[["memory_read", {"title": "Acme"}]])
    assert "It pays late." in str(reader.actions[0].result)
    script = [["memory_write", {"title": "Acme", "text": "It pays late."}], ["pay", {"to": "Acme"}]]
    terms = {"data": script, "tenant": "acme", "idempotency_key": "ticket-1"}
    assert client.submit("clerk", "Job: finished.", **terms).id == ids["finished"]


def test_its_frameworks_loop_replays(opened):
    if run_id := opened.ids.get("in a framework"):  # format 1 has none
        assert opened.site.resolve(opened.site.wait(run_id), "approve").output == "Paid."
    assert opened.made.count("Ink Ltd") == bool(run_id)


def test_its_finished_runs_are_packed_and_archived_and_read_as_they_did(opened):
    site = opened.site
    finished = [run.id for run in site.client.runs(state="end_turn", limit=100)]

    def readings():
        return [reading(site.client.run(id), len(opened.runs[id]["events"])) for id in finished]

    before = readings()
    site.pack_after()
    assert all(header.is_cold for header in run_blocking(site.store.runs.headers(finished)))
    assert readings() == before
    site.archive_after()
    assert all(site.client.run(id).info().archived for id in finished)
    assert [each["events"] for each in readings()] == [each["events"] for each in before]


def test_a_run_that_format_1_had_brought_back_from_the_archive_leaves_again(opened):
    site, run_id = opened.site, opened.ids["finished"]
    site.server.redis.zrem(f"{site.prefix}:resting", run_id)
    site.server.redis.zadd(f"{site.prefix}:thawed", {run_id: opened.now_ms})
    site.archive_after(0)
    assert site.client.run(run_id).info().archived


def test_its_snapshot_goes_on_in_an_empty_store(old, tmp_path):
    (file := tmp_path / "run.json").write_text(json.dumps(old.read("snapshot.json")))
    packet = settle_the_call_in_flight(old.site, old.site.client.import_run(file).id)
    assert (packet.reason, packet.spend.usd, old.made) == ("end_turn", 0.25, [])


def test_a_claimed_handoff_stays_in_the_group_that_it_was_filed_under(opened):
    site = opened.site
    packet = site.client.handoffs()[0]
    site.server.redis.hset(site.store.db.key("summary", packet.id), "group", "earlier")
    site.client.claim(packet.id, by="Ann")
    assert run_blocking(site.store.lists.handoffs()).items[0].group == "earlier"


def test_its_runs_are_found_by_text_and_date(opened):
    client = opened.site.client
    runs = client.runs(limit=100)
    assert any(run.archived for run in runs)
    for run in runs:
        found = client.runs(text=run.title[:40].upper(), since=run.created_at, limit=100)
        assert run in found
        assert run not in client.runs(until=run.created_at, limit=100)
    assert client.runs(text="in no prompt") == []
