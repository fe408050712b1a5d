"""Handoffs are one group if they have one cause, whatever ids, numbers or times its text has."""

import json

import pytest

from roundsman import Call, TransientError, tool
from roundsman.core.views.causes import signature
from roundsman.store.lists.groups import group_names
from roundsman.store.redis.connection import run_blocking


@tool(effect="read", retries=0)
def check_stock(sku: str):
    raise TransientError(f"{sku} is unknown: {check_stock.error}")


@pytest.fixture
def fleet(fleet_of):
    return fleet_of(lambda run: Call("check_stock", sku=run.prompt), check_stock)


def fail(fleet, error, sku="anvil", **terms):
    check_stock.error = error
    return fleet.run(sku, **terms)


def groups(fleet, tenant=None):
    return run_blocking(fleet._store.lists.groups(tenant=tenant)).items


def names(fleet, tenant=None):
    return run_blocking(group_names(fleet._store, groups(fleet, tenant)[0].oldest, tenant))


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ("order {} is locked", ["7", "A-1234", "#99", "1,200.50", "1, 2, 3"]),
        ("no answer after {}", ["1 second", "30 seconds", "2.5s", "500 ms", "2 minutes"]),
        ("down since {}", ["2027-01-02T15:04:05Z", "Sat, 02 Jan 2027 15:04:05 GMT", "3:04 PM"]),
        ("failed ({})", ["550e8400-e29b-41d4-a716-446655440000", "deadbeef", "req_AbCdEfGh"]),
        ('{{"error":"busy","request_id":"{}"}}', ["qwertyuiop", "x7", "ZmFpbA"]),
        ("GET https://shop.test/{} failed", ["items/anvil", "items/7?page=2"]),
        ("cannot reach {}", ["10.0.0.7:5432", "db-2.internal:5432", "ann@shop.test"]),
        ("<Pool at {}> is full" + " and so on" * 200, ["0x7f3a", "0x7f3a9c04b2d0"]),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_what_varies_in_an_error_is_no_part_of_its_signature(template, values):
    assert len({signature(template.format(value)) for value in values}) == 1


def test_errors_in_other_words_or_from_other_hosts_differ():
    errors = ["The warehouse is down", "SKU database is locked", "仓库已关闭", "数据库已锁定"]
    errors += ["GET https://shop.test/a failed", "GET https://bank.test/a failed"]
    assert len(set(map(signature, errors))) == len(errors)


def test_one_tool_that_fails_in_two_ways_makes_two_groups(fleet):
    fail(fleet, "the warehouse is down (try 1)", "anvil")
    fail(fleet, "SKU database is locked")
    fail(fleet, "the warehouse is down (try 22)", "rocket skates")
    down, locked = groups(fleet)
    assert (down.size, locked.size) == (2, 1)
    assert "the warehouse is down" in down.oldest.cause


def test_a_group_names_those_who_are_in_it_now_and_a_tenant_sees_only_itself(fleet):
    first, *_ = [
        fail(fleet, "down", tenant=tenant) for tenant in ["solo", "acme", *"abcde", "acme"]
    ]
    fleet.client.claim(first.id, by="ann")
    agents, tenants, models = names(fleet)
    assert (agents, models) == ((["clerk"], 0), ([first.versions.model], 0))
    assert (tenants.commonest[0], len(tenants.commonest), tenants.others) == ("acme", 5, 2)
    assert names(fleet, "acme").tenants == (["acme"], 0)

    fleet.client.resolve(first.id, "close", by="ann")
    assert names(fleet).tenants.others == 1
    fleet.client.resolve_all("close", by="ann")
    assert run_blocking(fleet._store.db.call("KEYS", fleet._store.db.key("handoffs", "*"))) == []


def test_a_summary_of_format_1_lists_and_leaves_its_group_as_it_was(fleet):
    old, db = fail(fleet, "down", tenant="old"), fleet._store.db
    card = groups(fleet)[0].oldest.model_dump(mode="json", exclude={"cause", "model"})
    run_blocking(
        db.call("HSET", db.key("summary", old.id), "card", json.dumps(card | {"format": 1}))
    )
    run_blocking(db.call("DEL", *run_blocking(db.call("KEYS", db.key("handoffs", "*s_of:*")))))
    assert names(fleet) == ((["clerk"], 0), (["old"], 0), ([], 0))

    fail(fleet, "down", tenant="new")
    fleet.client.resolve(old.id, "close", by="ann")
    assert names(fleet).tenants == (["new"], 0)
