from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from roundsman.core import log
from roundsman.core.limits import Limits
from roundsman.core.manifest import Versions
from roundsman.core.rules import holds
from roundsman.core.state.run import Run

rates = st.decimals(0, 200, places=4)


def run_with(max_cost_usd):
    job = log.JobSubmitted(
        run_id="run_1",
        agent="clerk",
        queue="default",
        tenant="acme",
        prompt="Go",
        asked_limits={},
        limits=Limits(max_cost_usd=max_cost_usd),
        versions=Versions(agent="1", tools={}, model="scripted"),
    )
    return Run.begin(log.Record(entries=((0, job),)))


@given(st.floats(0, 2), st.integers(0, 50_000), st.integers(1, 20_000), rates, rates)
def test_a_hold_covers_the_worst_case_and_never_passes_the_cap(
    cap_usd, input_bound, output_cap, input_rate, output_rate
):
    run = run_with(cap_usd)
    floor = min(output_cap, holds.OUTPUT_FLOOR_TOKENS)

    def cost(output_tokens):
        return input_bound * input_rate + output_tokens * output_rate

    quote = holds.Quote(input_bound, input_rate, output_rate, output_cap)
    if holds.cannot_afford_request(run, quote):
        assert cost(floor) > run.budget.free_micros
    else:
        granted = quote.cap_within(run.budget.free_micros)
        assert cost(granted) <= quote.micros(granted) <= run.budget.free_micros
        assert floor <= granted <= output_cap
        assert granted == output_cap or cost(granted + 1) > run.budget.free_micros


def test_a_free_model_needs_no_money():
    quote = holds.Quote(1000, Decimal(0), Decimal(0), 500)
    assert holds.cannot_afford_request(run_with(0), quote) is None
    assert (quote.cap_within(0), quote.micros(500)) == (500, 0)
