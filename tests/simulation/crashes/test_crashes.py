"""A crash before and after every write to the store, by whichever process makes it."""

import pytest

from tests.simulation.crashes.cases import CASES
from tests.simulation.crashes.forecast import Outcome, forecast
from tests.simulation.crashes.sweep import Sweep
from tests.simulation.mutations import without
from tests.simulation.network import is_write
from tests.support.scripts import SCRIPTS

# No agent in the cases goes through these. A new script belongs in a case, or else here.
NOT_SWEPT = {
    "schedule/revoke",
    "fleet/take_room",
    "fleet/vouch",
    "signals/send",
    "lists/count_search",
    "schedule/read_delay",
}
NOT_SWEPT_FOLDERS = (
    "outbox/",
    "access/",
    "retention/",
    "toolsets/",
    "breakers/",
    "cron/",
    "batches/",
    "permits/",
)
# These are long, and reach no write that a shorter case does not.
LONG = ("covered", "out_of_rounds", "reworded_search", "fresh_results", "out_of_money")
IS_LONG = {f"northstar_{name}": [pytest.mark.long] for name in LONG}
SWEPT = {name: case for name, case in CASES.items() if name not in IS_LONG}


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, id=name, marks=IS_LONG.get(name, ())) for name, case in CASES.items()],
)
def test_a_crash_at_any_write_has_exactly_the_outcome_forecast(connection, case):
    sweep = Sweep(connection, case)
    undisturbed = sweep.play()
    assert undisturbed.outcome == Outcome.of(case.records), undisturbed.history

    for number, point in enumerate(undisturbed.points):
        trial = sweep.play(crash_at=number)
        assert trial.points[number] == point
        assert trial.outcome == forecast(case, trial.crash), trial.history


def test_without_the_stored_intent_some_crash_pays_twice(connection):
    case = CASES["priced_unsafe"]
    with without("intent"):
        sweep = Sweep(connection, case)
        trials = [sweep.play(crash_at=number) for number in range(len(sweep.play().points))]

    assert any(trial.outcome.tool_calls["pay"] == 2 for trial in trials)


def test_the_cases_reach_every_script_that_writes(connection):
    points = {point for case in SWEPT.values() for point in Sweep(connection, case).play().points}
    writes = {(role, name) for role, name, _ in points}

    scripts = {
        name for name in SCRIPTS if is_write(name) and not name.startswith(NOT_SWEPT_FOLDERS)
    }
    assert scripts - {name for _, name in writes} == NOT_SWEPT
    assert writes >= {
        ("worker", "runs/commit"),
        ("dispatcher", "runs/commit"),
        ("client", "runs/commit"),
    }
