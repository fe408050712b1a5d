"""A quick batch of seeds, and evidence that the simulation is worth believing."""

import os
import subprocess
import sys
from dataclasses import replace
from itertools import count, islice
from random import Random

import pytest

from roundsman.core.log.states import RESOLUTIONS
from tests.simulation.agents import NEEDS_APPROVAL_USD
from tests.simulation.faults import CHANCES
from tests.simulation.mutations import without
from tests.simulation.scenario import Scenario
from tests.simulation.simulate import add_up, simulate
from tests.support.processes import ROOT

QUICK_SEEDS = range(20)
on_one_worker = pytest.mark.xdist_group("quick batch")


@pytest.fixture(scope="module")
def batch(connection):
    return [simulate(connection, seed) for seed in QUICK_SEEDS]


@on_one_worker
def test_every_promise_holds(batch):
    broken = {result.seed: result.violations for result in batch if result.violations}
    assert broken == {}, "replay one with: python -m tests.simulation --seed SEED"


@on_one_worker
@pytest.mark.long
def test_every_fault_strikes_and_every_remedy_is_used(connection, batch):
    """Any change to the product reshuffles the seeds, so a rare event may take a few more."""
    tally = add_up(result.tally for result in batch)
    wanted = {
        "faults": CHANCES,
        "recoveries": tally["recoveries"],
        "sharing": tally["sharing"],
        "resolutions": (*RESOLUTIONS, "expire", "cancel", "message"),
        "endings": (
            "completed", "end_turn", "no_tool_calls", "max_rounds", "budget_exhausted", "timed_out",
            "policy_denied", "review_required", "effect_unknown", "fatal_error", "user_cancel",
        ),
    }  # fmt: skip
    for seed in range(len(batch), 400):
        if not (
            unseen := [n for kind, names in wanted.items() for n in names if not tally[kind][n]]
        ):
            break
        tally = add_up([tally, simulate(connection, seed).tally])
    assert unseen == []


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


def any_scenario(scenario):
    return True


def has_rival_workers(scenario):
    return len(scenario.worker_slots) > 2 and len(scenario.jobs) > 2


def has_much_to_do_on_little(scenario):
    return any(len(j.tree) > 2 and j.limits.get("max_cost_usd", 1) < 0.017 for j in scenario.jobs)


def has_rivals_for_little(scenario):
    caps, tenants = scenario.caps["acme"], [job.tenant for job in scenario.jobs]
    return (
        tenants.count("acme") > 2 and caps.keys() == {"monthly_usd"} and caps["monthly_usd"] < 0.03
    )


def has_a_poor_batch(scenario):
    return scenario.batch and scenario.batch.max_cost_usd < 0.015


def cancels_a_tree(scenario):
    trees = (job for job in scenario.jobs if job.plan[0][0].child and not job.messages)
    return any(1 < (job.cancel_after_s or 0) < 8 for job in trees)


def wants_the_new_tool(scenario):
    return sum(order.prefers_new_tool for job in scenario.jobs for order in job.orders) > 2


def begins_with_a_review(scenario):
    order = scenario.jobs[0].orders[0]
    return order.usd == NEEDS_APPROVAL_USD and order.tool in ("save", "pay")


def starts_late(scenario):
    return any((job.start_at_s or 0) > 20 and not job.in_batch for job in scenario.jobs)


def half_deployed(scenario):
    return replace(scenario, worker_slots=[2, 2, 2], deploy_at_s=[0])


def deployed_during_the_review(scenario):
    return replace(scenario, worker_slots=[2], deploy_at_s=[scenario.jobs[0].submit_at_s + 1])


# These safeguards matter only for a moment, so their fault is made to strike more often.
MORE_OFTEN = {
    "fence": {"worker pauses past its lease": 0.08},
    "grace": {"store stalls": 0.05},
    "order": {"tool lands after its time-out": 0.5},
    "settling": {"tool lands after its time-out": 0.5},
    "routing": {"tool is busy": 0.5},
}
DEPLOYS = {"routing": half_deployed, "defaults": deployed_during_the_review}


@pytest.mark.parametrize(
    ("safeguard", "tests_it", "checks"),
    [
        ("fence", has_rival_workers, "only_the_lease_holder_writes"),
        ("intent", any_scenario, "a_write_lands_at_most_once every_call_has_an_intent_of_its_own"),
        (
            "reservation",
            has_much_to_do_on_little,
            "every_bill_is_recorded spend_stays_under_the_cap",
        ),
        ("sharing", has_rivals_for_little, "a_tenant_stays_under_its_caps"),
        ("batch", has_a_poor_batch, "a_batch_never_spends_or_holds_more_than_its_cap_of_the_time"),
        ("cascade", cancels_a_tree, "no_call_is_begun_in_a_cancelled_tree"),
        ("approval", any_scenario, "guarded_calls_run_only_as_a_person_decided"),
        ("scrubbing", any_scenario, "the_secret_reaches_no_store_reader_or_model"),
        ("grace", any_scenario, "no_healthy_worker_loses_a_lease"),
        (
            "durability",
            any_scenario,
            "every_job_has_one_run_and_it_ends a_write_lands_at_most_once",
        ),
        ("order", any_scenario, "nothing_overtakes_an_attempt"),
        ("settling", any_scenario, "no_running_attempt_is_settled_as_not_happened"),
        ("routing", wants_the_new_tool, "no_tool_is_unknown_while_a_worker_has_it"),
        ("defaults", begins_with_a_review, "what_is_paid_is_what_was_shown"),
        ("start", starts_late, "no_run_starts_early the_time_before_its_start_is_not_the_runs"),
    ],
)
@pytest.mark.long
def test_a_missing_safeguard_is_caught(connection, safeguard, tests_it, checks, monkeypatch):
    for fault, chance in MORE_OFTEN.get(safeguard, {}).items():
        monkeypatch.setitem(CHANCES, fault, chance)
    if safeguard != "start":  # a late start would miss the moment that is staged
        monkeypatch.setattr("tests.simulation.scenario.LATE_STARTS", 0)
    if deploy := DEPLOYS.get(safeguard):
        draw = Scenario.draw
        monkeypatch.setattr(Scenario, "draw", lambda dice: deploy(draw(dice)))
    untripped = set(checks.split())
    seeds = (seed for seed in count() if tests_it(Scenario.draw(Random(seed))))
    with without(safeguard):
        for seed in islice(seeds, 400):
            untripped -= {check for check, _ in simulate(connection, seed).violations}
            if not untripped:
                break
    assert not untripped
