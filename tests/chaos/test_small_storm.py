from random import Random

from roundsman import Agent, Call, Say, Scripted, tool
from roundsman_kit import TestFleet
from tests.chaos.audit import KINDS, misreports, overruns, repeats, untruths
from tests.chaos.faults import SHARES, plan_faults
from tests.chaos.jobs import Job
from tests.chaos.storm import run_storm


def test_a_small_storm_breaks_no_promise(tmp_path):
    sizes = {"workers": 2, "far_workers": 1, "dispatchers": 1}
    report = run_storm(tmp_path, runs=32, faults=4, seconds=5, seed=1, **sizes)
    assert (report.violations, report.crashes) == ({kind: [] for kind in KINDS}, [])
    assert (report.endings.total(), len(report.blows)) == (32 + report.children, 4)
    assert report.children >= 8 and report.far_calls > 0
    assert report.endings["end_turn"] > 0
    assert "  runs lost                               0" in report.lines()


def test_a_full_plan_has_every_kind_of_fault():
    assert set(plan_faults(100, Random(1))) == SHARES.keys()


def test_the_audit_notices_each_broken_promise():
    @tool(effect="unsafe", cost_usd=0.01)
    def pay():
        return 1

    agent = Agent("payer", model=Scripted([Call("pay"), Say("done")]), tools=[pay])
    packet, job = TestFleet(agent).run("go"), Job("job", "payer", [["pay", {}]], {})
    once = [{"key": packet.actions[0].idempotency_key, "step": 0, "attempt": 1}]
    ended = [{"kind": "ended"}]
    assert not [*repeats(packet, once, once), *overruns(job, packet, 0.01)]
    assert not [*untruths(job, packet, once, ended, job)]

    assert [*repeats(packet, once * 2, once)] == ["step 0 ran with no intent of its own"]
    assert [*repeats(packet, once, once * 2)] == ["step 0 is unsafe, and landed more than once"]
    assert [*overruns(job, packet, 0.02)] == ["was billed 0.020000, and counted only 0.01"]
    assert [*untruths(job, packet, once, ended * 2, job)] == ["ended 2 times"]
    assert "never landed" in next(untruths(job, packet, [], ended, job))
    assert "was told ['succeeded']" in next(misreports(packet, [None]))
    job.limits["max_cost_usd"] = 0.005
    assert [*overruns(job, packet, 0.01)] == ["spent 0.01 under a cap of 0.005"]
