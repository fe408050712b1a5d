"""Archived runs in the lists."""

import random
from itertools import product

from roundsman import Agent, Call, Say, Scripted
from roundsman.store.lists import every_item
from roundsman.store.redis.connection import run_blocking
from tests.integration.agents.helpers import DONE, spy

TENANTS = ("acme", "Zoë & 日本")


def test_a_packed_or_archived_header_says_all_that_it_said_before(site):
    helper = Agent(
        "helper", model=Scripted([Call("work", n=1), DONE]), tools=[spy("read", cost_usd=0.25)]
    )
    fleet = site([Call("helper", task="Look."), DONE, Say("Again.")], helper)
    terms = {"tenant": TENANTS[1], "priority": 7, "idempotency_key": "ticket"}
    fleet.send(fleet.wait(fleet.client.submit("clerk", "ÿ\x00 " * 99, **terms).id), "More.")
    fleet.client.submit("clerk", "0").cancel(by="Ann")
    fleet.advance(0)

    def headers():
        page = run_blocking(fleet.store.lists.runs())
        return [
            header.model_dump(exclude={"packed", "archived", "waited_ms"}) for header in page.items
        ]

    before = headers()
    fleet.pack_after()
    assert headers() == before
    fleet.archive_after()
    assert [run.archived for run in fleet.client.runs()] == [True] * 3
    assert headers() == before


def test_lists_stay_in_order_as_runs_are_archived_reopened_and_erased(site, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    fleet, dice = site([DONE, DONE]), random.Random(0)
    ids = [fleet.client.submit("clerk", "Go.", tenant=dice.choice(TENANTS)).id for _ in range(260)]
    for id in dice.sample(ids, 200):
        fleet.client.run(id).cancel()
    fleet.advance(0)

    async def listed(**filters):
        async def small_page(cursor, limit):
            return await fleet.store.lists.runs(cursor=cursor, limit=37, **filters)

        return [header.id async for header in every_item(small_page)]

    def check():
        headers = run_blocking(fleet.store.runs.headers(ids[::-1]))
        assert len(headers) == len(ids)
        filters = (None, *TENANTS), (None, "clerk"), (None, "end_turn", "user_cancel")
        for tenant, agent, state in product(*filters):
            wanted = [
                h.id for h in headers if tenant in (None, h.tenant) and state in (None, h.state)
            ]
            assert run_blocking(listed(tenant=tenant, agent=agent, state=state)) == wanted

    fleet.archive_after()  # they ended together, so they leave in the order of their random ids
    check()
    for id in dice.sample(ids, 30):
        run = fleet.client.run(id)
        fleet.send(run.wait(), "More.")
    assert sum(run.archived for run in fleet.client.runs(limit=300)) == 230
    check()
    for id in ids[:70]:
        assert run_blocking(fleet.store.retention.erase(id))
    del ids[:70]
    check()
    fleet.archive_after()
    check()
