"""A quick batch of seeds, and evidence that the simulation is worth believing."""

import os
import subprocess
import sys

import pytest

from roundsman.core.states import RESOLUTIONS
from tests.simulation.faults import CHANCES
from tests.simulation.mutations import without
from tests.simulation.simulate import add_up, simulate
from tests.support.processes import ROOT

QUICK_SEEDS = range(50)
on_one_worker = pytest.mark.xdist_group("quick batch")


@pytest.fixture(scope="module")
def batch(connection):
    return [simulate(connection, seed) for seed in QUICK_SEEDS]


@on_one_worker
def test_every_promise_holds(batch):
    broken = {result.seed: result.violations for result in batch if result.violations}
    assert broken == {}, "replay one with: python -m tests.simulation --seed SEED"


@on_one_worker
def test_every_fault_strikes_and_every_remedy_is_used(batch):
    tally = add_up(result.tally for result in batch)

    assert set(tally["faults"]) == set(CHANCES)
    assert [remedy for remedy, times in tally["recoveries"].items() if not times] == []
    assert [event for event, times in tally["sharing"].items() if not times] == []
    assert set(tally["resolutions"]) == {*RESOLUTIONS, "expire", "cancel", "message"}
    assert set(tally["endings"]) >= {
        "completed", "end_turn", "no_tool_calls", "max_rounds", "budget_exhausted", "timed_out",
        "policy_denied", "review_required", "effect_unknown", "fatal_error", "user_cancel",
    }  # fmt: skip


@on_one_worker
def test_a_seed_gives_the_same_history_again(connection, batch):
    for result in batch[:5]:
        assert simulate(connection, result.seed).history == result.history


@on_one_worker
@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_the_runner_replays_it_in_another_process_with_other_hashes(batch, hash_seed):
    busiest = max(batch, key=lambda result: len(result.tally["faults"]))
    replay = subprocess.run(
        [sys.executable, "-m", "tests.simulation", "--seed", str(busiest.seed)],
        env={**os.environ, "PYTHONHASHSEED": hash_seed},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert replay.stdout.splitlines()[: len(busiest.history)] == busiest.history, replay.stderr


@pytest.mark.parametrize(
    ("safeguard", "checks"),
    [
        ("fence", {"only_the_lease_holder_writes", "every_bill_is_recorded"}),
        ("intent", {"a_write_lands_at_most_once", "every_call_has_an_intent_of_its_own"}),
        ("reservation", {"every_bill_is_recorded", "spend_stays_under_the_cap"}),
        ("sharing", {"a_tenant_stays_under_its_caps"}),
        ("cascade", {"no_call_is_begun_in_a_cancelled_tree"}),
        ("approval", {"guarded_calls_run_only_as_a_person_decided"}),
        ("scrubbing", {"the_secret_reaches_no_store_reader_or_model"}),
    ],
)
def test_a_missing_safeguard_is_caught(connection, safeguard, checks):
    tripped = set()
    with without(safeguard):
        for seed in range(1000):
            tripped |= {check for check, _ in simulate(connection, seed).violations}
            if tripped >= checks:
                break
    assert tripped >= checks
