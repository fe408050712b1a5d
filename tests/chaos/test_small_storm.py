import base64
from random import Random

import pytest

from roundsman import Agent, Call, Say, Scripted, tool
from roundsman_kit.testing import TestFleet
from tests.chaos import audit
from tests.chaos.faults import KINDS, SHARES, Blow, Fault, plan_faults
from tests.chaos.jobs import Job
from tests.chaos.leaks import SECRETS, SHOP_TOKEN, secrets_in
from tests.chaos.storm import run_storm
from tests.chaos.takeovers import needless_losses


@pytest.mark.long
def test_a_small_storm_breaks_no_promise(tmp_path):
    sizes = {"workers": 2, "far_workers": 1, "dispatchers": 1}
    report = run_storm(tmp_path, kinds={"processes"}, runs=32, faults=4, seconds=5, seed=1, **sizes)
    assert (report.violations, report.crashes) == ({kind: [] for kind in audit.VIOLATIONS}, [])
    assert (report.runs, len(report.blows)) == (32 + report.children, 4)
    assert report.children >= 8 and report.far_calls > 0
    assert report.endings["end_turn"] > 0
    assert "  runs lost                               0" in report.lines()
    assert (report + report).runs == 2 * report.runs


def test_the_plans_for_one_redis_and_for_sentinel_have_every_fault_between_them():
    single = plan_faults(70, Random(1), KINDS.keys() - {"failovers"})
    assert {*single, *plan_faults(30, Random(1), KINDS)} == SHARES.keys()
    assert {fault.kind for fault in plan_faults(9, Random(1), {"stalls", "hosted"})} == {"stalls"}


def test_the_audit_notices_repeats_overruns_and_untruths():
    @tool(effect="unsafe", cost_usd=0.01)
    def pay():
        return "receipt 1"

    agent = Agent("payer", model=Scripted([Call("pay"), Say("done")]), tools=[pay])
    packet, job = TestFleet(agent).run("go"), Job("job", "payer", [["pay", {}]], {})
    once = [{"tool": "pay", "key": packet.actions[0].idempotency_key, "step": 0, "attempt": 1}]
    ended = [{"kind": "ended", "reason": "end_turn", "detail": ""}]
    assert not [*audit.repeats(packet, once, once), *audit.overruns(job, packet, 0.01)]
    assert not [*audit.untruths(job, packet, once, ended, job)]

    assert "no intent of its own" in next(audit.repeats(packet, once * 2, once))
    assert "landed more than once" in next(audit.repeats(packet, once, once * 2))
    assert [*audit.overruns(job, packet, 0.02)] == ["was billed 0.020000, and counted only 0.01"]
    assert [*audit.untruths(job, packet, once, ended * 2, job)] == ["ended 2 times, and not 1"]
    assert "never landed" in next(audit.untruths(job, packet, [], ended, job))
    assert "was told ['succeeded']" in next(audit.misreports(packet, [None]))
    job.limits["max_cost_usd"] = 0.005
    assert [*audit.overruns(job, packet, 0.01)] == ["spent 0.01 under a cap of 0.005"]


def test_the_audit_notices_a_write_that_lands_after_a_later_one():
    first, second = ({"tool": "put", "step": step} for step in range(2))
    assert not [*audit.overtakings([first, first, second, first | {"tool": "look"}])]
    assert [*audit.overtakings([first, second, first])] == ["step 0 (put) landed after step 1"]


def test_the_audit_notices_a_call_that_differs_from_its_approval():
    call = {"tool": "refund", "key": "k", "usd": 10, "at": 2}
    assert not [*audit.departures([call], [call | {"at": 1}])]
    for other in ({"usd": 1000}, {"key": "another"}, {"at": 3}):
        assert len([*audit.departures([call], [call | other])]) == 1


def test_the_audit_notices_a_denial_while_a_worker_has_the_tool():
    history = [{"kind": "closed", "status": "denied", "tool": "ship", "at_ms": 10_000}]
    assert not [*audit.wrong_denials(history, [(9, {"old"})])]
    assert len([*audit.wrong_denials(history, [(1, {"old"}), (9, {"old", "new"})])]) == 1


def test_the_audit_notices_a_takeover_that_only_a_stall_explains():
    history = [
        {"kind": "attempted", "at_ms": 10_000},
        {"kind": "taken_over", "worker": "host:7:space:id", "at_ms": 20_000},
        {"kind": "closed", "status": "unknown", "tool": "pay", "action_id": "1-0", "at_ms": 20_000},
    ]
    stall = Blow(11, Fault("stalls", "store", "long pause"), pid=1, over_at=19)
    pause = Fault("processes", "worker", "long pause")
    assert not [*needless_losses(history, [stall, Blow(11, pause, pid=7, over_at=19)])]
    for beside_the_point in (Blow(11, pause, pid=8), Blow(1, pause, pid=7, over_at=9)):
        assert [*needless_losses(history, [stall, beside_the_point])] == [
            "taken from a healthy worker, after a stall",
            "1-0 became unknown on a healthy worker",
        ]


def test_a_secret_is_found_at_every_base64_alignment():
    for user in ("a", "ab", "abc"):
        login = base64.b64encode(f"{user}:{SECRETS[SHOP_TOKEN]}".encode())
        assert secrets_in(login) == [SHOP_TOKEN]
