"""`recover` and `import` with runs that wait, start later or belong to a batch."""

from datetime import timedelta

import pytest

from roundsman import Agent, Call, Scripted, WaitFor, ask_user, tool
from roundsman.core.values import as_datetime
from roundsman.store.redis.connection import run_blocking
from roundsman.store.retention.recovery import hold_restored_runs
from tests.integration.agents.helpers import DONE, calls, spy

DAY_S = 86_400
TWO_WAITS = [Call("expect", name="paid"), Call("expect", name="sent"), DONE]


@tool(effect="read")
def expect(name: str) -> WaitFor:
    """Wait for a signal."""
    return WaitFor(name, timeout_s=DAY_S)


def recover(fleet):
    run_blocking(fleet.store.fleet.leave("test-fleet"))
    recovered = run_blocking(hold_restored_runs(fleet.store))
    run_blocking(fleet.worker.leases.renew(fleet.store, 2))
    return recovered


def tomorrow(fleet):
    return as_datetime(fleet.store.clock.now_ms()) + timedelta(days=1)


def test_a_held_run_keeps_its_wait_and_takes_signals(site):
    fleet = site(TWO_WAITS, expect)
    run = fleet.start("Go.")
    run.signal("sent", "before the backup")
    assert recover(fleet).held == [run.id]
    run.signal("paid", "while held")
    fleet.advance(2 * DAY_S)

    packet = fleet.resolve(run.packet(), "resume")
    assert [action.result for action in packet.actions] == ["while held", "before the backup"]


def test_closing_a_held_run_closes_its_wait(site):
    fleet = site(TWO_WAITS, expect)
    run = fleet.start("Go.")
    run.signal("sent", "PRIVATE")
    recover(fleet)
    fleet.client.resolve(run.packet().id, "close", by="al")
    assert run.info().waits == []
    assert fleet.stats()["waits_closed", "clerk", "signal", "cancelled"] == 1
    assert "PRIVATE" not in fleet.stored_text()


def test_a_held_sub_agents_question_can_still_be_answered(site):
    steps = [Call("ask_user", question="Which?"), DONE]
    helper = Agent("helper", model=Scripted(steps), tools=[ask_user])
    fleet = site([Call("helper", task="Ask."), DONE], helper)
    run = fleet.start("Go.")
    recover(fleet)
    assert len(fleet.client.resolve_all("resume", by="al", reason="effect_unknown").resolved) == 1
    run.answer("The red one.")
    assert fleet.wait(run.id).ok


def test_a_run_keeps_its_start_through_a_restore_and_an_import(site, tmp_path):
    source, target = site([DONE]), site([DONE])
    run = source.start("Go.", start_at=(start := tomorrow(source)))
    run.export(tmp_path / "run.json")
    recover(source)
    assert source.resolve(run.packet(), "resume").ended_at == start
    assert target.wait(target.client.import_run(tmp_path / "run.json").id).ended_at == start
    assert [fleet.stats()["runs_scheduled", "clerk"] for fleet in (source, target)] == [0, 0]


def test_an_imported_run_keeps_its_wait_its_signals_and_their_keys(site, tmp_path):
    source, target = site(TWO_WAITS, expect), site(TWO_WAITS, expect)
    run = source.start("Go.")
    run.signal("sent", 1, idempotency_key="k")
    run.export(tmp_path / "run.json")
    copy = target.client.import_run(tmp_path / "run.json")
    assert copy.info().waits == run.info().waits
    copy.signal("sent", 1, idempotency_key="k")
    copy.signal("paid", 2)
    assert [action.result for action in target.wait(copy.id).actions] == [2, 1]


@pytest.mark.parametrize("cap_usd", [0.6, 10], ids=["stopped", "running"])
def test_a_half_done_batch_is_held_goes_on_and_can_be_erased(site, cap_usd):
    steps = [*calls(1), Call("expect", name="paid"), DONE]
    fleet = site(steps, spy("read", "Fine.", cost_usd=0.25), expect)
    jobs = [{"prompt": "PRIVATE", "tags": {"row": f"PRIVATE {n}"}} for n in range(4)]
    batch = fleet.client.submit_batch("clerk", jobs, max_cost_usd=cap_usd, tenant="acme")
    fleet.advance(1)
    recovered = recover(fleet)
    assert len(recovered.held + recovered.marked) == batch.progress().open_handoffs == 4

    batch.retry_failed()
    batch.resume(max_cost_usd=10)
    progress = fleet.wait_batch(batch.id)
    assert (progress.by_reason, progress.spend_usd) == ({"end_turn": 4}, 1)

    fleet.archive_after()
    fleet.client.erase(tenant="acme")
    stored = fleet.stored_text().lower()
    assert [word for word in ("private", batch.id.removeprefix("batch_")) if word in stored] == []
