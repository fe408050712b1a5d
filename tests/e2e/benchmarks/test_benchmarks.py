"""The instruments still work. Nothing here asserts a speed, or needs the peers."""

import asyncio
from dataclasses import replace

import pytest

from benchmarks import work
from benchmarks.frameworks.added_cost import print_added_cost, take_samples
from benchmarks.frameworks.growth import hosted_growth
from benchmarks.interfaces.features import IN_ORDER, REPEATABLE
from benchmarks.interfaces.searches import time_searches
from benchmarks.interfaces.starts import time_starts
from benchmarks.interfaces.timing import print_comparison, time_features
from benchmarks.peers.report import MEASURES, ROLES, best_finalists, print_report
from benchmarks.peers.sides import Entrant
from benchmarks.peers.trials import TRIALS
from benchmarks.scale.backlog import compare_backlogs
from benchmarks.scale.ceiling import find_the_ceiling
from benchmarks.scale.in_flight import most_at_once
from benchmarks.scale.listeners import delays
from benchmarks.scale.workers import compare_fleets
from benchmarks.server import running_model
from benchmarks.streaming.__main__ import measure as measure_streams
from benchmarks.waits import while_many_wait
from benchmarks.work import Load, WorkNotDone
from tests.support.provider import PROTOCOLS

pytestmark = pytest.mark.long

TINY = Load(runs=2, rounds=2, model_s=0.01)


def test_every_measure_is_taken_from_a_real_fleet(monkeypatch):
    async def take_all():
        async with Entrant.named("roundsman").running(TINY.runs) as side:
            loads = ((each, replace(TINY, stream=each.load.stream)) for each in TRIALS.values())
            samples = [
                await trial.take(side, replace(load, rounds=1) if load.stream else load)
                for trial, load in loads
            ]
        return {name: value for sample in samples for name, value in sample.items()}

    with running_model() as url:
        monkeypatch.setenv(work.MODEL_URL, url)
        taken = asyncio.run(take_all())

    assert {name for name in taken if "." not in name} == {m.name for m in MEASURES}
    assert {f"long_ms.{role}" for role in ROLES} < taken.keys()
    assert 0 < taken["start_ms"] < TINY.rounds * taken["round_ms"]  # the two share a clock
    assert 1e6 * taken["stored_mb"] > TINY.rounds * work.RESULT_CHARS


@pytest.mark.parametrize(
    "spoil",
    [
        lambda runs: runs[1:],
        lambda runs: [runs[0], runs[1][:1]],
        lambda runs: [runs[0], runs[0]],
        lambda runs: [runs[0], [(decided, result[:100]) for decided, result in runs[1]]],
    ],
    ids=["a run", "a round", "results that differ", "whole results"],
)
def test_work_is_void_if_it_lacks(spoil):
    runs = [[(work.decision(turn), work.random_text()) for turn in range(2)] for _ in range(2)]
    work.check(TINY, runs)
    with pytest.raises(WorkNotDone):
        work.check(TINY, spoil(runs))


def test_each_measure_is_set_against_its_own_best_peer(capsys):
    samples = {
        "long_ms": {"roundsman": [2, 3, 9], "dbos": [4, 6, 6], "langgraph": [3, 9, 9]},
        "round_ms": {"roundsman": [6], "dbos": [9], "langgraph": [4]},
    }
    loads = {name: trial.load for name, trial in TRIALS.items()}

    print_report(samples, ["roundsman", "dbos", "langgraph"], loads)

    lines = capsys.readouterr().out.splitlines()[-2:]
    cpu, alone = ([cell.strip() for cell in line.split("|")[2:-1]] for line in lines)
    assert cpu == ["3 (2-9)", "6 (4-6)", "9 (3-9)", "0.5 (0.5-1.5)"]
    assert alone == ["6", "9", "4", "1.5"]


def test_a_peer_is_credited_with_its_best_tuning_for_each_measure():
    samples = {
        "crowd_s": {"dbos": [400], "dbos:pool=4": [500]},
        "long_ms": {"dbos": [3], "dbos:pool=4": [2]},
        "long_ms.store": {"dbos": [0.5], "dbos:pool=4": [1]},
    }

    best = best_finalists(samples, {"dbos": [Entrant.named("dbos"), Entrant.named("dbos:pool=4")]})

    assert {name: by_side["dbos"] for name, by_side in best.items()} == {
        "crowd_s": [400],
        "long_ms": [2],
        "long_ms.store": [1],
    }


def test_the_worker_and_the_bare_readers_get_whole_streams(capsys):
    with running_model() as url:
        asyncio.run(measure_streams(url, list(PROTOCOLS), Load(2, rounds=2), repeats=1))
    assert "a scripted model" in capsys.readouterr().out


def test_only_calls_that_overlap_count_as_at_once():
    assert most_at_once([30, 10, 11, 14.9, 15.5], seconds=5) == 3


def test_two_backlogs_are_filled_probed_and_drained(capsys):
    asyncio.run(compare_backlogs(few=4, many=8, repeats=1))
    assert "broker messages for each run that ended" in capsys.readouterr().out


def test_fleets_of_two_sizes_do_the_same_work(capsys):
    asyncio.run(compare_fleets(total_rounds=8, workers=2, repeats=1))
    assert "runs of 50 rounds: read from Redis, KB" in capsys.readouterr().out


def test_a_recorded_run_can_be_sent_again_as_many(capsys):
    asyncio.run(find_the_ceiling(runs=8, streams=["short"]))
    assert "5 chunks" in capsys.readouterr().out


def test_ticks_are_timed_while_runs_wait(capsys):
    asyncio.run(while_many_wait(few=2, many=4, ticks=2))
    assert "4 waiting" in capsys.readouterr().out


def test_a_chunk_is_timed_only_while_every_stream_is_open():
    early, late = [(0, 9), (1, 1.1), (2, 2.1)], [(1, 1.1), (2, 2.1), (3, 9)]
    assert delays([early, late]) == ["2", "4", "100", "100"]
    assert "never all open" in delays([early[:1], late])


def test_every_feature_is_timed_through_its_interfaces(capsys, monkeypatch):
    # It runs commands in this process, and one would set up logging for all later tests.
    monkeypatch.setattr("roundsman.runtime.logs.configure_logs", lambda *terms: None)
    timings = asyncio.run(time_features(size=10, repeats=1))
    print_comparison(timings, timings)
    assert len(timings) == len(REPEATABLE) + len(IN_ORDER)
    assert capsys.readouterr().out.splitlines()[3].count("(1x)") == 4


def test_each_search_finds_what_it_is_meant_to(capsys):
    asyncio.run(time_searches(runs=10, repeats=1))
    assert "text in no prompt" in capsys.readouterr().out


def test_a_start_is_set_against_a_bare_python(capsys):
    time_starts(["runs"], repeats=1, programs=())
    bare, runs = (line.split("|")[3] for line in capsys.readouterr().out.splitlines()[-2:])
    assert float(bare) == 1 < float(runs)


def test_a_hosted_agent_and_a_bare_one_do_the_same_work(monkeypatch):
    with running_model() as url:
        monkeypatch.setenv(work.MODEL_URL, url)
        samples = asyncio.run(take_samples(["bare", "roundsman"], Load(2, rounds=2), repeats=1))

    assert [set(taken[0]) for taken in samples.values()] == [{"worker"}, set(ROLES)]


def test_added_cost_is_over_the_bare_sample_of_the_same_turn(capsys):
    totals = {"bare": [4, 6], "roundsman": [5, 9], "dbos": [8, 12]}

    print_added_cost({side: [{"worker": ms} for ms in each] for side, each in totals.items()})

    ours, dbos = (line.split("|")[3:5] for line in capsys.readouterr().out.splitlines()[-2:])
    assert [cell.strip() for cell in (*ours, *dbos)] == [
        "2 (1-3)",
        "",
        "5 (4-6)",
        "0.375 (0.25-0.5)",
    ]


def test_a_long_run_is_timed_at_both_ends():
    _, early, late, _ = asyncio.run(hosted_growth("plain", late=21, runs=2))
    assert float(early) > 0 and float(late) > 0
