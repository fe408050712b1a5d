"""A few seeds of schedules, and evidence that their checks notice a missing safeguard."""

import pytest

from tests.simulation.mutations import without
from tests.simulation.schedules import simulate_schedules


def test_every_promise_holds(connection):
    results = [simulate_schedules(connection, seed) for seed in range(2)]
    broken = {result.seed: result.violations for result in results if result.violations}
    assert broken == {}, "replay one with: python -m tests.simulation --of schedules --seed SEED"


@pytest.mark.parametrize(
    ("safeguard", "check"),
    [
        ("progress", "runs_do_not_overlap_and_each_firing_is_counted"),
        ("likeness", "each_firing_starts_exactly_one_run"),
    ],
)
@pytest.mark.long
def test_a_missing_safeguard_is_caught(connection, safeguard, check):
    with without(safeguard):
        assert any(check in dict(simulate_schedules(connection, s).violations) for s in range(200))
