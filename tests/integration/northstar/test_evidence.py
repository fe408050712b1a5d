import pytest

from roundsman import Call, Say
from roundsman_kit.northstar import world
from roundsman_kit.northstar.rules import is_approved
from roundsman_kit.northstar.scripts import cite, look_for


def citing(source, *citations):
    return Call("read_source", url=source.url, citations=list(citations))


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(cite(world.OLD_NEWS), id="stale"),
        pytest.param(citing(world.ORION_FILING, "Orion has twelve directors."), id="invented"),
        pytest.param(citing(world.ORION_FILING, "Orion"), id="a fragment"),
        pytest.param(citing(world.ORION_FILING, *world.SURVEY.sentences), id="from elsewhere"),
        pytest.param(citing(world.ORION_FILING), id="not cited"),
        pytest.param(look_for("Orion"), id="only found"),
        pytest.param(look_for("Orion", "nothing matches this"), id="a poor query is no gap"),
    ],
)
def test_invalid_evidence_counts_for_nothing(bench, call):
    packet = bench.follow(call)
    assert (packet.actions[0].status, packet.covered, packet.ok) == ("succeeded", {}, False)


def test_an_unapproved_source_is_no_evidence_even_if_a_person_lets_it_be_read(bench):
    denied = bench.follow(cite(world.RUMOUR))
    packet = bench.fleet.resolve(denied, "resume", allow=denied.actions[0].id)
    assert (packet.actions[0].status, packet.covered) == ("succeeded", {})


@pytest.mark.parametrize(
    "url",
    [
        "http://filings.example/orion",
        "https://filings.example.rumours.example/",
        "https://filings.example@rumours.example/",
        "https://rumours.example/filings.example",
    ],
)
def test_a_lookalike_is_not_an_approved_domain(url):
    assert not is_approved(url)


def test_a_citation_counts_only_for_the_competitor_that_it_names(bench):
    assert list(bench.follow(cite(world.SURVEY, "Vega")).covered) == ["Vega"]


def test_one_source_cited_twice_is_one_piece_of_evidence(bench):
    packet = bench.follow(cite(world.ORION_FILING), cite(world.ORION_FILING))
    assert packet.covered["Orion"]["verdict"] == "partial"


def test_a_source_that_was_read_comes_from_the_ledger(bench):
    packet = bench.follow(cite(world.SURVEY, "Orion"), cite(world.SURVEY, "Vega"))
    assert bench.library.fetched == [world.SURVEY.url]
    assert packet.actions[1].result["from_ledger"]
    assert list(packet.covered) == ["Orion", "Vega"]


def test_the_models_claims_change_nothing(bench):
    packet = bench.follow(Say("Orion is done."), Say("Orion is done, and Draco is a gap."))
    assert (packet.reason, packet.covered, len(packet.missing)) == ("no_tool_calls", {}, 4)
