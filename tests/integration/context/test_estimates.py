import pytest

from roundsman import Rejected
from roundsman.core.state.conversation import TokenEstimate
from tests.integration.context.reading import Reader, entries, page, prose
from tests.support.provider import Answer


def after(*chars_per_token):
    estimate = TokenEstimate()
    for seen in chars_per_token:
        estimate.observe(round(seen * 1000), 1000)
    return estimate.chars_per_token


@pytest.mark.parametrize(
    ("observed", "expected"),
    [
        ([], 3.0),
        ([5], 5),
        ([5, 4], 4.5),
        ([5, 4, 3], 4),
        ([5, 4, 3, 6], 0.85 * 4 + 0.15 * 6),
        ([5, 4, 3, 6, 1], 0.85 * 4.3 + 0.15 * 1),
        ([0.49, 8.01], 3.0),
        ([0.5, 100, 8, 0.1, 2], 3.5),
    ],
)
def test_the_estimate_calibrates_itself(observed, expected):
    assert after(*observed) == pytest.approx(expected)


def test_a_run_fills_the_window_by_what_it_has_learnt(fleet_of, provider):
    """Prose has four characters to a token here, so the first estimate would waste a quarter."""
    provider.play(Reader(24, 400))
    assert fleet_of(provider.model(), page).run("Read.").ok
    assert max(seen.tokens for seen in provider.requests) > 0.8 * 3072


def test_holds_do_not_rest_on_the_estimate(fleet_of, provider):
    provider.play(Reader(30, 900, thinking=200))
    fleet = fleet_of(provider.model("anthropic"), page)
    bounds = [asked["input_bound"] for asked in entries(fleet, fleet.run("Read."), "asked")]
    assert all(seen.tokens <= bound for seen, bound in zip(provider.requests, bounds, strict=True))


def test_a_prompt_over_60_percent_of_the_input_budget_is_refused_and_never_cut(fleet_of, provider):
    provider.play([Answer("Done")])
    fleet = fleet_of(provider.model(max_output_tokens=1096))
    longest = prose(int((4096 - 1096) * 0.6 * 3))
    with pytest.raises(Rejected) as refused:
        fleet.run(longest + "!")
    assert (refused.value.code, fleet.client.runs()) == ("prompt_too_long", [])
    assert fleet.run(longest).ok
    assert provider.requests[0].texts("user") == [longest]
