from collections import Counter

import pytest

from roundsman_kit.northstar import CASES

ROOMIER = {"max_rounds": 20, "max_cost_usd": 3, "max_seconds": 200}
FAILURES = [case.name for case in CASES if case.expect != "completed" and not case.approve]


@pytest.mark.parametrize("name", FAILURES)
def test_a_resumed_run_repeats_nothing_and_loses_nothing(bench, name):
    before = bench.play(name)
    bench.library.fixed = True
    after = bench.fleet.resolve(before, "resume", by="on-call", limits=ROOMIER)

    assert (after.run_id, bench.endings_of(after)) == (before.run_id, [before.reason, "completed"])
    finished = [action for action in before.actions if action.status not in ("planned", "failed")]
    assert all(action in after.actions for action in finished)
    assert bench.model_calls == after.rounds
    assert set(Counter(bench.library.fetched).values()) == {1}
    searches = sum(action.attempts for action in after.actions if action.tool == "search")
    assert len(bench.library.searched) == searches
    assert after.spend.usd == searches * 0.25 >= before.spend.usd
    assert before.covered
    for competitor, found in before.covered.items():
        assert set(found["evidence_ids"]) <= set(after.covered[competitor]["evidence_ids"])
