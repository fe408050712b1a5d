import pytest

from roundsman import Agent, Call, Memory, Say, Scripted
from roundsman_kit.testing import TestFleet


def follow_data(run):
    if run.rounds == len(run.data):
        return Say("Done")
    name, arguments = run.data[run.rounds]
    return Call(f"memory_{name}", **arguments)


def write(title, text):
    return "write", {"title": title, "text": text}


def read(title):
    return "read", {"title": title}


def search(query=""):
    return "search", {"query": query}


def told(fleet, *calls, tenant=None, agent="reader"):
    """The result of each call of one run, or None for one that failed."""
    run = fleet.client.submit(agent, "Go.", data=calls, tenant=tenant)
    return [action.result for action in fleet.wait(run.id).actions]


def titles(found):
    return [hit["title"] for hit in found]


@pytest.fixture
def remembering(fleet_of):
    return lambda **bounds: fleet_of(Scripted(follow_data), Memory(**bounds))


def test_a_later_run_finds_reads_replaces_and_deletes_a_note(remembering):
    fleet = remembering()
    told(fleet, write("Refunds", "Accounts approves refunds."), write("配送", "東京は二日かかる"))
    fleet.advance(1)
    told(fleet, write("Hours", "Accounts works mornings."))
    best, newest, japanese, none = told(
        fleet, search("accounts REFUND"), search(), search("東京"), search("zebra")
    )
    assert (titles(best), titles(newest)[0]) == (["Refunds", "Hours"], "Hours")
    assert (titles(japanese), none) == (["配送"], [])
    told(fleet, write("Refunds", "Sales does now."), write("Hours", ""))
    assert told(fleet, read("Refunds"), read("Hours")) == ["Sales does now.", None]


@pytest.mark.parametrize("other", ["globex", "ACME", "acme:reader", None])
def test_notes_never_cross_tenants(remembering, other):
    fleet = remembering(max_notes=1)
    told(fleet, write("Plan", "Buy Globex."), tenant="acme")
    seen = told(fleet, search(), read("Plan"), write("Plan", ""), write("Own", "x"), tenant=other)
    assert seen == [[], None, "Deleted.", "Kept."]
    assert told(fleet, read("Plan"), tenant="acme") == ["Buy Globex."]


def test_agents_share_notes_only_by_name():
    def agent(name, *tools):
        return Agent(name, model=Scripted(follow_data), tools=tools)

    others = agent("mate", Memory("desk")), agent("stranger", Memory())
    with TestFleet(agent("reader", Memory("desk"), *others)) as fleet:
        told(fleet, write("Plan", "Wait."))
        assert told(fleet, read("Plan"), agent="mate") == ["Wait."]
        assert told(fleet, read("Plan"), agent="stranger") == [None]


def test_a_full_memory_refuses_a_note_and_loses_none(remembering):
    fleet = remembering(max_notes=2)
    written = told(fleet, write("a", "1"), write("b", "2"), write("c", "3"), write("b", "4"))
    assert written == ["Kept.", "Kept.", None, "Kept."]
    assert told(fleet, read("a"), write("a", ""), write("c", "3")) == ["1", "Deleted.", "Kept."]


def test_its_size_is_bounded_in_bytes(remembering):
    fleet = remembering(max_bytes=500)
    written = told(fleet, write("a", "é" * 150), write("b", "é" * 100), write("a", "é" * 300))
    assert (written, told(fleet, read("a"))) == (["Kept.", None, None], ["é" * 150])


def test_a_secret_is_not_remembered(remembering, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-shop-0123456789")
    fleet = remembering()
    assert told(fleet, write("Key", "sk-shop-0123456789"), read("Key")) == [None, None]
