"""When the provider says that a request is too long."""

from itertools import pairwise

from roundsman import tool
from tests.integration.context.reading import Reader, entries, is_summary, levels, page, prose
from tests.support.provider import Answer, Call, Failure
from tests.support.provider_counts import count_tokens


def test_text_that_is_dearer_than_estimated_is_compacted_again(fleet_of, provider, protocol):
    @tool(effect="read")
    async def kanji() -> str:
        return "漢" * 5000

    provider.play([Answer(calls=[Call("kanji")]), Answer("Done")])
    packet = fleet_of(provider.model(protocol), kanji).run(prose(1000))
    assert (packet.reason, packet.spend.retry_usd) == ("end_turn", 0)
    assert [bool(seen.refusal) for seen in provider.requests] == [False, True, False]
    provider.requests.clear()


def test_a_window_that_is_smaller_than_declared_is_learnt(fleet_of, provider):
    provider.play(Reader(25, 1000))
    model = provider.model(context_window=100_000, max_output_tokens=1024)
    assert fleet_of(model, page).run("Read.").ok
    assert 1 <= len(provider.refusals) <= 2
    provider.requests.clear()


def test_five_compactions_at_most_and_each_shrinks_the_request(fleet_of, provider):
    provider.window = 100_000
    provider.play(Reader(3, 60_000, then=[Failure("overflow")] * 20))
    fleet = fleet_of(provider.model(), page)
    packet = fleet.run("Read.")
    sizes = [count_tokens(seen) for seen in provider.requests[3:] if not is_summary(seen)]
    assert (packet.reason, len(levels(fleet, packet)), len(sizes)) == ("compaction_exhausted", 5, 6)
    assert all(later < earlier for earlier, later in pairwise(sizes))


def test_a_request_that_cannot_shrink_is_not_sent_again(fleet_of, provider):
    provider.play(Reader(1, 10, then=[Failure("overflow")] * 20))
    packet = fleet_of(provider.model(), page).run("Read.")
    assert (packet.reason, len(provider.requests)) == ("context_overflow", 2)


def test_a_pinned_prompt_that_overflows_ends_the_run_at_once(fleet_of, provider, protocol):
    fleet = fleet_of(provider.model(protocol), page)
    packet = fleet.run("漢" * 5000)
    assert (packet.reason, packet.spend.usd, levels(fleet, packet)) == ("context_overflow", 0, [])
    assert len(provider.requests) == len(provider.refusals) == 1
    provider.requests.clear()


def test_instructions_that_overflow_are_never_sent(fleet_of, provider):
    fleet = fleet_of(provider.model(), instructions=prose(30_000))
    packet = fleet.run("Read.")
    assert (packet.reason, entries(fleet, packet, "asked")) == ("context_overflow", [])


def test_a_fallback_with_a_smaller_window_gets_a_request_that_fits_it(fleet_of, provider):
    provider.window, reader = None, Reader(10, 3000, then=[Failure("billing"), Answer("Done")])

    def script(seen):
        if isinstance(step := reader(seen), Failure):
            provider.window = 4096
        return step

    provider.play(script)
    small = provider.model("anthropic", context_window=4096)
    assert fleet_of(provider.model(), page, fallback=[small]).run("Read.").output == "Done"
