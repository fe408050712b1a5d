"""Each level, against a provider that counts tokens and checks pairs and signatures."""

from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from roundsman import Progress, tool
from tests.integration.context.reading import (
    Reader,
    entries,
    is_summary,
    levels,
    page,
    page_text,
    prose,
)
from tests.support.provider import PROTOCOLS, Answer, Call, Failure, Provider
from tests.support.provider_counts import extends, prefix_share

NO_SUMMARY = Answer("")
TINY = 2048
"""A window that needs a summary within 20 rounds."""


def test_what_fits_is_left_alone(fleet_of, provider):
    provider.play(Reader(3, 2000))
    fleet = fleet_of(provider.model(), page)
    assert levels(fleet, fleet.run("Read.")) == []
    assert provider.requests[-1].texts("result") == [page_text(n, 2000) for n in (1, 2, 3)]
    assert provider.requests[-1].tools == ["page"]


def test_1_a_long_result_is_capped_with_a_pointer(fleet_of, provider, protocol):
    provider.play(Reader(1, 50_000))
    fleet = fleet_of(provider.model(protocol), page)
    packet = fleet.run("Read.")
    [shown] = provider.requests[-1].texts("result")
    start, _, pointer = shown.rpartition("\n")
    assert (levels(fleet, packet), provider.requests[-1].tools) == ([1], ["page", "recall"])
    assert page_text(1, 50_000).startswith(start)
    assert f'recall(id="1-1", offset={len(start)})' in pointer
    assert entries(fleet, packet, "closed")[0]["result"] == page_text(1, 50_000)


def test_2_old_thinking_goes_before_any_result(fleet_of, provider, protocol):
    provider.play(Reader(8, 130, thinking=1500))
    fleet = fleet_of(provider.model(protocol), page)
    assert set(levels(fleet, fleet.run("Read."))) == {2}
    last = provider.requests[-1]
    assert last.texts("result") == [page_text(n, 130) for n in range(1, 9)]
    assert "Thought 1:" not in str(last.history)


def test_3_old_results_are_cleared_and_their_calls_stay(fleet_of, provider, protocol):
    provider.play(Reader(9, 1500))
    fleet = fleet_of(provider.model(protocol), page)
    assert levels(fleet, fleet.run("Read.")) == [3]
    results = provider.requests[-1].texts("result")
    assert (len(results), results[-1]) == (9, page_text(9, 1500))
    assert results[0] == '[Cleared to save room: recall(id="1-1") reads it.]'


def test_4_old_rounds_are_summarised_and_paid_for(fleet_of, provider, protocol):
    provider.window = TINY
    provider.play(Reader(24, 100, summary=Answer("The key is under the mat.")))
    fleet = fleet_of(provider.model(protocol), page)
    packet = fleet.run("Read.")
    assert (packet.rounds, set(levels(fleet, packet))) == (25, {4})

    summaries = [seen for seen in provider.requests if is_summary(seen)]
    assert "Page 1:" in summaries[0].texts("user")[0]
    assert not summaries[0].tools
    prompt, *_, notes = "\n".join(provider.requests[-1].texts("user")).splitlines()
    assert (prompt, notes) == ("Read.", "The key is under the mat.")
    assert packet.spend.input_tokens == sum(seen.tokens for seen in provider.requests)
    assert sum(asked["summary"] for asked in entries(fleet, packet, "asked")) == len(summaries)
    events = fleet.client.run(packet.run_id).events()
    assert "".join(e.data["text"] for e in events if e.type == "text_delta") == "Done"


def test_4_a_summary_is_handed_on_to_the_next(fleet_of, provider):
    provider.window = TINY
    provider.play(Reader(36, 100, summary=Answer("The key is under the mat.")))
    assert fleet_of(provider.model(), page).run("Read.").ok
    first, second, *_ = (seen.texts("user")[0] for seen in provider.requests if is_summary(seen))
    assert ("under the mat" in first, "under the mat" in second) == (False, True)


def test_4_a_summary_that_cannot_be_afforded_is_not_asked_for(fleet_of, provider):
    provider.window = TINY
    provider.play(Reader(20, 100))
    fleet = fleet_of(provider.model(), page)
    fleet.run("Read.")
    turns = next(index for index, seen in enumerate(provider.requests) if is_summary(seen))
    tokens = sum(seen.tokens for seen in provider.requests[:turns])
    provider.requests.clear()
    provider.play(Reader(20, 100))
    packet = fleet.run("Read.", limits={"max_input_tokens": tokens + 500})
    assert (packet.reason, len(provider.requests)) == ("budget_exhausted", turns)


@pytest.mark.parametrize(
    "summary",
    [NO_SUMMARY, Answer("No.", finish="refused"), Failure("refused"), Failure("overflow")],
)
def test_5_without_a_summary_code_states_the_progress(fleet_of, provider, summary):
    provider.window = TINY

    @tool(effect="unsafe")
    async def pay(usd: int) -> str:
        return "paid"

    def done_when(run):
        return Progress(covered={"the bill": 5}, missing=[] if run.output else ["The last page."])

    reader, opening = Reader(20, 100, summary=summary), [Answer(calls=[Call("pay", {"usd": 5})])]
    provider.play(lambda seen: opening.pop() if opening else reader(seen))
    fleet = fleet_of(provider.model(), page, pay, instructions="Be good.", done_when=done_when)
    packet = fleet.run("Read.")
    assert (packet.reason, set(levels(fleet, packet))) == ("completed", {5})

    bare = next(seen for seen in provider.requests if len(seen.texts("user")) == 2)
    prompt, note = bare.texts("user")
    assert (bare.instructions, prompt, len(bare.texts("result"))) == ("Be good.", "Read.", 1)
    for fact in ('pay({"usd": 5}): succeeded', "missing: The last page.", "Covered: the bill"):
        assert fact in note


def test_messages_outlive_the_rounds_that_they_came_in(fleet_of, provider):
    provider.window = TINY
    fleet = fleet_of(provider.model(), page)
    provider.play([Answer("Hello"), Answer("Noted")])
    packet = fleet.send(fleet.run("Hi."), "Never spend over 10 euros.")
    provider.play(Reader(20, 100, summary=NO_SUMMARY))
    assert fleet.send(packet, "Now read.").ok
    prompt, note, request = provider.requests[-1].texts("user")
    assert (prompt, request) == ("Hi.", "Now read.")
    assert "Never spend over 10 euros." in note


@pytest.mark.parametrize(
    ("protocol", "summary"), [*((each, None) for each in PROTOCOLS), ("anthropic", NO_SUMMARY)]
)
def test_a_cut_never_falls_inside_a_batch_of_calls(fleet_of, provider, protocol, summary):
    provider.play(Reader(20, 150, batch=3, thinking=50, summary=summary))
    fleet = fleet_of(provider.model(protocol), page)
    packet = fleet.run("Read.")
    assert (packet.reason, max(levels(fleet, packet))) == ("end_turn", 5 if summary else 4)
    for seen in provider.requests:
        assert len(seen.texts("call")) == len(seen.texts("result"))
        assert len(seen.texts("call")) % 3 == 0


@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(
    protocol=st.sampled_from(PROTOCOLS),
    prompt=st.integers(1, 5000),
    turns=st.lists(
        st.tuples(
            st.integers(0, 1500), st.lists(st.integers(0, 4).map(lambda n: 12**n), max_size=4)
        ),
        min_size=6,
        max_size=14,
    ),
)
def test_any_mix_of_sizes_fits_and_ends_well(fleet_of, protocol, prompt, turns):
    steps = [
        Answer(
            thinking=prose(thinking),
            calls=[Call("page", {"number": round, "chars": n}) for n in [round, *sizes]],
        )
        for round, (thinking, sizes) in enumerate(turns)
    ]
    with Provider(Reader(0, 0, then=[*steps, Answer("Done")]), window=4096) as provider:
        packet = fleet_of(provider.model(protocol), page).run(prose(prompt))
    assert packet.reason == "end_turn"
    assert [why for why in provider.refusals if "too long" not in why] == []


def test_between_compactions_a_request_only_grows_at_its_end(fleet_of, provider):
    """On the protocol whose thinking is bound, and so is lost with each edit."""
    provider.window = 16_000
    provider.play(Reader(100, 1000, thinking=100))
    fleet = fleet_of(provider.model("anthropic"), page)
    compactions = len(levels(fleet, fleet.run("Read.")))
    turns = [seen for seen in provider.requests if not is_summary(seen)]
    assert sum(not extends(*pair) for pair in pairwise(turns)) == compactions > 1
    assert prefix_share(provider.requests) >= 0.9
