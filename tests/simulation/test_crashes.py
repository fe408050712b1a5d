"""A crash before and after every write to the store, by whichever process makes it."""

import pytest

from tests.simulation.crash_cases import CASES
from tests.simulation.crash_sweep import Sweep
from tests.simulation.forecast import Outcome, forecast
from tests.simulation.mutations import without
from tests.simulation.network import SCRIPTS, is_write

# No agent in the cases goes through these. A new script belongs in a case, or else here.
NOT_SWEPT = {
    "outbox_take",
    "outbox_report",
    "outbox_discard",
    "token_create",
    "token_revoke",
    "note",
    "key_check",
    "revoke",
    "room",
    "vouch",
    "vault_put",
    "vault_remove",
    "vault_claim",
    "vault_release",
    "archive_take",
    "archive_evict",
    "thaw",
    "import",
    "erase",
    "workspace_place",
    "workspace_use",
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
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
    points = {point for case in CASES.values() for point in Sweep(connection, case).play().points}
    writes = {(role, name) for role, name, _ in points}

    assert set(filter(is_write, SCRIPTS)) - {name for _, name in writes} == NOT_SWEPT
    assert writes >= {("worker", "commit"), ("dispatcher", "commit"), ("client", "commit")}
