import json
import math
from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from roundsman.core.limits import Limits
from roundsman.core.log import LateResult
from roundsman.core.money import cap_in_micros, cost_in_micros, in_usd
from roundsman.core.rules.effects import MAX_BACKOFF_MS, backoff_ms
from roundsman.core.values import as_text, cut, digest, one_line, size_bytes, storable

any_text = st.text(st.characters() | st.characters(categories=["Cs"]), max_size=80)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | any_text,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(any_text, inner, max_size=4),
    max_leaves=8,
)
totals = st.dictionaries(
    st.sampled_from(["max_rounds", "max_cost_usd", "max_tool_calls"]), st.integers(1, 50)
)


@given(any_json)
def test_a_storable_value_reads_back_as_it_was_written(value):
    stored = storable(value)
    written = LateResult(action_id="1-1", attempt=1, result=stored).model_dump_json()
    assert LateResult.model_validate_json(written).result == stored == storable(stored)
    assert digest(json.loads(written)["result"]) == digest(stored)


@given(any_json.map(storable), st.integers(64, 200))
def test_a_cut_value_fits_and_is_the_start_of_the_whole(value, max_bytes):
    short = cut(value, max_bytes)
    assert size_bytes(short) <= max_bytes and cut(short, max_bytes) == short
    if size_bytes(value) <= max_bytes:
        assert short == value
    else:
        assert as_text(value).startswith(short.removesuffix(f"… [cut at {max_bytes} bytes]"))


@given(st.text(), st.integers(1, 40))
def test_one_line_is_one_short_line(text, max_chars):
    line = one_line(text, max_chars)
    assert len(line) <= max_chars and len(line.splitlines()) <= 1


@given(st.floats(0, 1e9))
def test_costs_round_up_and_caps_round_down(usd):
    exact = Decimal(str(usd)) * 1_000_000
    assert (cap_in_micros(usd), cost_in_micros(usd)) == (math.floor(exact), math.ceil(exact))


@given(st.integers(0, 10**15))
def test_whole_micro_dollars_survive_being_shown(micros):
    assert cap_in_micros(in_usd(micros)) == cost_in_micros(in_usd(micros)) == micros


@given(totals, totals)
def test_tightening_never_loosens(own, asked):
    limits = Limits(**own)
    for name, total in limits.tightest(asked):
        given_totals = [t for t in (getattr(limits, name), asked.get(name)) if t is not None]
        assert total == min(given_totals, default=None)


@given(st.integers(1, 10_000), st.text())
def test_back_off_is_bounded(failures, seed):
    assert 0 < backoff_ms(failures, seed) <= MAX_BACKOFF_MS
