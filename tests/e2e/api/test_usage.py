from roundsman import Agent, Say, Scripted
from roundsman.store.tenants import usage
from roundsman_kit.testing import TestFleet


def test_totals_are_read_in_pages_and_joined_across_months(monkeypatch):
    with TestFleet(Agent("a", model=Scripted([Say("done")]))) as fleet:
        for tenants in ("abcde", "defg"):
            for tenant in tenants:
                fleet.client.submit("a", "go", tenant=tenant)
            fleet.advance(0)
            fleet.advance(32 * 86_400)

        link, pages = fleet._store.db, []
        run = link.run
        monkeypatch.setattr(usage, "PAGE", 4)
        monkeypatch.setattr(link, "run", lambda *a, **kw: pages.append(a) or run(*a, **kw))
        ended = {row.tenant: row.endings["end_turn"] for row in fleet.client.usage()}

    assert ended == {"a": 1, "b": 1, "c": 1, "d": 2, "e": 2, "f": 1, "g": 1}
    assert len(pages) == 3
