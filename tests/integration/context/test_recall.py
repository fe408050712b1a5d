"""Nothing is lost for good: the model reads back with `recall`, and clients with `log`."""

import re

import pytest

from roundsman import Call as Scripts
from roundsman import Deny, Rejected, Say, Scripted, tool
from roundsman.authoring.agent import Allow
from tests.integration.context.reading import Reader, page, page_text
from tests.support.provider import Answer, Call


def recalling(**arguments):
    return Answer(calls=[Call("recall", arguments)])


def test_following_the_pointers_gives_back_the_whole_result(fleet_of, provider):
    pieces = []

    def read_on(seen):
        shown = seen.texts("result")[-1]
        more = re.search(r"\n\[[^\n]*offset=(\d+)[^\n]*\]$", shown)
        pieces.append(shown[: more.start()] if more else shown)
        return recalling(id="1-1", offset=int(more[1])) if more else Answer("Done")

    provider.play(Reader(1, 30_000, then=[read_on] * 50))
    assert fleet_of(provider.model(), page).run("Read.").ok
    assert "".join(pieces) == page_text(1, 30_000)


def test_a_summarised_round_is_read_back_without_its_thinking(fleet_of, provider):
    provider.window = 2048
    provider.play(Reader(20, 100, thinking=5, then=[recalling(id=2), Answer("Done")]))

    def only_pages(call, run):
        return Allow() if call.tool == "page" else Deny("Only pages.")

    assert fleet_of(provider.model(), page, policy=only_pages).run("Read.").ok
    assert provider.requests[-1].texts("result")[-1].splitlines() == [
        "Round 2:",
        'You called page({"number": 2, "chars": 100}).',
        f"Result 2-1: {page_text(2, 100)}",
    ]


@pytest.mark.parametrize("id", ["9-9", "2-1", "2", "-1", "²", "9" * 5000, ""])
def test_a_bad_id_is_told_to_the_model(fleet_of, id):
    steps = [Scripts("page", number=1, chars=9), Scripts("recall", id=id), Say("Done")]
    packet = fleet_of(Scripted(steps), page).run("Read.")
    assert (packet.ok, packet.actions[1].status) == (True, "failed")
    assert "a round up to 1" in packet.actions[1].error


def test_it_makes_way_for_a_users_tool_of_that_name(fleet_of, provider):
    @tool(effect="read")
    async def recall() -> str:
        return "the user's"

    provider.play(Reader(1, 50_000))
    fleet_of(provider.model(), page, recall).run("Read.")
    assert provider.requests[-1].tools == ["page", "recall", "recall_log"]
    assert 'recall_log(id="1-1"' in provider.requests[-1].texts("result")[0]


@pytest.fixture
def run(fleet_of, monkeypatch):
    monkeypatch.setattr("roundsman.store.runs.PAGE", 3)
    steps = [
        [Scripts("page", number=n, chars=9), Scripts("page", number=-n, chars=9)] for n in (1, 2, 3)
    ]
    fleet = fleet_of(Scripted([*steps, Say("Done")]), page)
    return fleet.client.run(fleet.run("Read.").run_id)


def test_the_log_is_read_from_any_cursor(run):
    whole = run.log()
    assert (whole[0].kind, whole[-1].kind) == ("submitted", "ended")
    for index, entry in enumerate(whole, 1):
        assert run.log(after=entry.cursor, limit=4) == whole[index : index + 4]


@pytest.mark.parametrize("count", [0, 1, 7, 10_000])
def test_the_last_entries(run, count):
    assert run.log(last=count) == (run.log()[-count:] if count else [])


def test_the_entries_before_an_action(run):
    whole = run.log()
    proposed = [index for index, entry in enumerate(whole) if entry.kind == "replied"][1]
    assert run.log(last=5, before="2-2") == whole[proposed - 5 : proposed]
    assert run.log(before="2-1") == whole[:proposed]


@pytest.mark.parametrize(
    ("asked", "code"),
    [
        ({"after": "soon"}, "invalid_cursor"),
        ({"after": 3}, "invalid_cursor"),
        ({"after": "1.0", "last": 2}, "invalid_cursor"),
        ({"before": "9-9"}, "no_such_action"),
    ],
)
def test_a_bad_position_is_refused(run, asked, code):
    with pytest.raises(Rejected) as refused:
        run.log(**asked)
    assert refused.value.code == code
