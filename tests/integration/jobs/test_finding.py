"""Finding runs by tag, text and date."""

import random
import shutil
from datetime import datetime

import pytest

from roundsman import Agent, ArchiveUnavailable, Scripted
from roundsman.core.values import as_datetime
from roundsman.store import lists
from roundsman.store.lists.search import Search
from roundsman.store.redis.connection import run_blocking
from roundsman_dispatcher.metrics import exposition
from tests.integration.agents.helpers import DONE, rejected
from tests.integration.retention.site import MINUTE_S, WEEK_S, Site

FILLER = "The parcel was left in the rain again. " * 20
AGES = pytest.mark.parametrize("after_s", [0, MINUTE_S, WEEK_S], ids=["new", "packed", "archived"])


def ids(fleet, **filters):
    return [run.id for run in fleet.client.runs(**filters)]


@AGES
def test_any_part_of_a_prompt_is_found_in_any_case(site, after_s):
    fleet, words = site([DONE]), "ORDER\n 1234 to Große Straße, 東京都, Cafe\u0301 (100%)"
    huge = " ".join(chr(0x4E00 + n % 199) + chr(0x4E00 + n // 199) + "x" for n in range(20_000))
    found = [fleet.run(f"{before}{words}").run_id for before in ("", FILLER, f"{huge} ")][::-1]
    fleet.run(f"{FILLER} 1234 order")
    fleet.archive_after(after_s)
    for text in ("order 1234", "rder 12", "GROSSE strasse", "京都", "café", "(100%)", "%"):
        assert ids(fleet, text=text) == found, text
    for text in ("order 12345", "order.1234", "\x00", "\ud800"):
        assert ids(fleet, text=text) == [], text


@pytest.mark.parametrize("before", ["", FILLER], ids=["short", "long"])
def test_case_is_ignored_in_every_script(site, before):
    fleet = site([DONE])
    pairs = {"İSTANBUL": "istanbul", "kapı": "KAPI", "οδός": "ΟΔΟΣ", "μαΐου": "ΜΑΪΟΥ", "ЁЖ": "ёж"}  # noqa: RUF001
    runs = {word: fleet.client.submit("clerk", f"{before}{word}").id for word in pairs}
    for word, other_case in pairs.items():
        assert ids(fleet, text=other_case) == ids(fleet, text=word) == [runs[word]], word
    assert ids(fleet, text="еж") == []


def test_a_short_word_rules_out_long_prompts_without_reading_them(site):
    fleet = site([DONE])
    fleet.run(f"{FILLER}Ticket 12, 大阪府.")
    fleet.archive_after()
    shutil.rmtree(fleet.archive)
    found = fleet.run(f"{FILLER}Ticket 77, 京都府.").run_id
    for text in ("ticket 77", "京都", "7"):
        assert ids(fleet, text=text) == [found], text


def test_searches_are_counted_and_plain_lists_are_not(site):
    fleet = site([DONE])
    fleet.run(f"{FILLER}Order 1.")
    before = fleet.stats()
    fleet.client.runs(agent="clerk", tenant="default", state="end_turn")
    assert fleet.stats() == before

    fleet.client.runs(text="order", since="2001-01-01")
    fleet.client.runs(text="refund", tags={"ticket": "77"})
    fleet.client.runs(until="1970-01-01")
    lines = exposition(run_blocking(fleet.store.fleet.stats())).decode().splitlines()
    assert {
        'roundsman_search_seconds_count{by="text"} 2.0',
        'roundsman_search_seconds_count{by="tag"} 0.0',
        'roundsman_search_seconds_count{by="date"} 1.0',
        "roundsman_search_prompts_read_total 1.0",
    } <= set(lines)


@pytest.mark.parametrize("setting", ["maxmemory", "min-replicas-to-write"])
def test_a_redis_that_refuses_writes_is_still_searched(own_server, tmp_path, setting):
    with Site(Agent("clerk", model=Scripted([DONE])), own_server, tmp_path / "archive") as fleet:
        run_id = fleet.run("Order 1.").run_id
        own_server.redis.config_set(setting, 1)
        assert ids(fleet, text="order") == [run_id]


def test_every_mix_of_filters_gives_what_a_plain_scan_gives(site, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    fleet, dice, prompts = site([DONE]), random.Random(0), {}
    for n in range(420):
        prompt = f"{dice.choice(['', '', '', FILLER])}Order {n}."
        tags = {"shop": dice.choice(["1", "10"]), "ticket": str(n % 150)}
        start = None if n % 7 == 0 else "2100-01-01"
        run = fleet.client.submit(
            "clerk", prompt, tenant=dice.choice("aaab"), tags=tags, start_at=start
        )
        prompts[run.id] = prompt.lower()
        fleet.store.clock.advance(1000)
    fleet.advance(0)
    fleet.archive_after()
    every = fleet.client.runs(limit=1000)
    assert (len(every), sum(run.archived for run in every)) == (420, 60)

    tests = {
        "tenant": (["a", "b"], lambda run, tenant: run.tenant == tenant),
        "agent": (["clerk"], lambda run, agent: run.agent == agent),
        "state": (["end_turn", "waiting"], lambda run, state: run.state == state),
        "tags": (
            [{"shop": "1"}, {"ticket": "7"}, {"shop": "10", "ticket": "14"}, {"shop": ""}],
            lambda run, tags: tags.items() <= run.tags.items(),
        ),
        "text": (["order 1", "order 77.", "rain"], lambda run, text: text in prompts[run.id]),
        "since": ([r.created_at for r in every[::60]], lambda run, at: run.created_at >= at),
        "until": ([r.created_at for r in every[::60]], lambda run, at: run.created_at < at),
    }
    for _ in range(80):
        filters = {
            name: dice.choice(tests[name][0])
            for name in dice.sample(list(tests), 3)[dice.randrange(3) :]
        }
        wanted = [r.id for r in every if all(tests[name][1](r, v) for name, v in filters.items())]
        limit = dice.choice([1, 30, 1000])
        assert ids(fleet, limit=limit, **filters) == wanted[:limit], filters


def test_a_page_that_has_done_its_share_of_work_says_where_to_go_on(site, monkeypatch):
    fleet = site([DONE])
    prompts = [f"{FILLER}é à", *[f"{FILLER}à é"] * 40]
    oldest, *_ = (fleet.client.submit("clerk", prompt).id for prompt in prompts)
    monkeypatch.setattr(lists, "MAX_LOOKED_AT", 10)
    page = run_blocking(fleet.store.lists.runs(search=Search(text="é à"), limit=5))
    assert (page.items, page.next_cursor) == ([], "10")
    assert ids(fleet, text="é à", limit=5) == [oldest]


def test_an_imported_run_is_found_under_the_time_that_it_had(site, tmp_path):
    source, target = site([DONE]), site([DONE])
    run = source.client.run(source.run("Old order.", tags={"ticket": "77"}).run_id)
    run.export(tmp_path / "run.json")
    target.advance(WEEK_S)
    until, new = as_datetime(target.store.clock.now_ms()), target.run("New order.").run_id
    target.client.import_run(tmp_path / "run.json")
    assert ids(target, until=until, tags={"ticket": "77"}, text="old") == [run.id]
    assert ids(target, since=until) == [new]


def test_a_run_from_before_the_indexes_is_found_by_text_and_date(site):
    fleet = site([DONE])
    old = fleet.run(f"{FILLER}Order 1.")
    fleet.server.redis.delete(*map(fleet.store.db.key, ("texts", "periods")))
    fleet.archive_after()
    new = fleet.run("Order 2.")
    assert ids(fleet, text="order") == [new.run_id, old.run_id]
    assert ids(fleet, text="order 2") == [new.run_id]
    assert ids(fleet, until=new.ended_at) == [old.run_id]


def test_a_run_that_an_old_backend_submits_during_an_upgrade_is_found_by_date(site):
    fleet = site([DONE])
    fleet.run("From a new backend.")
    fleet.advance(MINUTE_S)
    redis, periods = fleet.server.redis, fleet.store.db.key("periods")
    noted, old = redis.hgetall(periods), fleet.run("From an old backend.")
    redis.hset(periods, mapping=noted)
    assert ids(fleet, since=old.ended_at) == [old.run_id]


def test_a_page_goes_on_after_its_runs_were_archived_or_erased(site):
    fleet, search = site([DONE]), Search(tags={"shop": "1"}, text="order")
    runs = [fleet.run("Order.", tags={"shop": "1"}, tenant=each).run_id for each in "aabaaa"]
    first = run_blocking(fleet.store.lists.runs(tenant="a", search=search, limit=2))
    fleet.archive_after()
    fleet.client.erase(runs[4])
    rest = run_blocking(fleet.store.lists.runs(tenant="a", search=search, cursor=first.next_cursor))
    assert [run.id for run in first.items + rest.items] == [runs[n] for n in (5, 4, 3, 1, 0)]


def test_the_archive_is_read_only_to_confirm_a_match_in_a_long_prompt(site):
    fleet = site([DONE])
    long, short = (fleet.run(prompt).run_id for prompt in (f"{FILLER}Order 1234.", "Order 5678."))
    fleet.archive_after()
    shutil.rmtree(fleet.archive)
    assert (ids(fleet, text="order 5678"), ids(fleet, text="parcel")) == ([short], [long])
    with pytest.raises(ArchiveUnavailable):
        fleet.client.runs(text="order 1234")


@AGES
def test_erasing_a_run_removes_it_from_every_index(site, after_s):
    fleet, tags = site([DONE, DONE]), {"customer": 'Zoë "Private" / \\'}
    kept = fleet.run("Go.", tags={"customer": "Ann"}).run_id
    erased = fleet.run("A private matter.", tags=tags)
    fleet.archive_after(after_s)
    fleet.send(erased, "More.")
    fleet.archive_after(after_s)
    assert ids(fleet, tags=tags, text="private") == [erased.run_id]

    fleet.client.erase(erased.run_id)
    assert "private" not in fleet.stored_text().lower()
    assert ids(fleet, tags=tags) == ids(fleet, text="private") == []
    assert ids(fleet, since="2001-01-01") == ids(fleet, tags={"customer": "Ann"}) == [kept]


def test_the_test_fleet_finds_runs_too(fleet_of):
    fleet = fleet_of([DONE])
    packet = fleet.run(f"{FILLER}Order 1234.", tags={"ticket": "77"})
    fleet.run(FILLER, tags={"ticket": "77"})
    filters = {"tags": {"ticket": "77"}, "text": "ORDER", "since": packet.ended_at.date()}
    assert ids(fleet, **filters) == [packet.run_id]


def test_a_bad_filter_is_refused(fleet_of):
    fleet = fleet_of([DONE])
    for code, filters in [
        ("invalid_filter", {"text": " "}),
        ("invalid_filter", {"text": "x" * 1001}),
        ("invalid_tags", {"tags": {"ticket": 77}}),
        ("invalid_time", {"since": "monday"}),
        ("invalid_time", {"until": datetime.fromisoformat("2030-01-01T09:00")}),
    ]:
        with rejected(code):
            fleet.client.runs(**filters)
