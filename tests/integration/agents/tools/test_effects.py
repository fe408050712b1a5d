import asyncio
import threading
import time

import pytest

from roundsman import Happened, NotHappened, ToolError, TransientError, Unknown, tool
from tests.integration.agents.helpers import DONE, calls, done_after, spy, statuses
from tests.support import provider as wire

ONE_CALL = [*calls(1), DONE]
every_effect = pytest.mark.parametrize("effect", ["read", "idempotent", "unsafe"])


@pytest.fixture
def release():
    """What a hung tool waits for."""
    event = threading.Event()
    yield event
    event.set()


@every_effect
def test_a_tool_error_is_told_and_not_retried(play, effect):
    work = spy(effect, ToolError("No such order."))
    packet = play(ONE_CALL, work)
    assert (packet.reason, work.seen, statuses(packet)) == ("end_turn", [1], ["failed"])
    assert packet.actions[0].error == "No such order."


@every_effect
def test_a_transient_error_is_retried_under_one_key(play, effect):
    work = spy(effect, TransientError(), TransientError(), "ok", cost_usd=0.1, max_calls=1)
    packet = play(ONE_CALL, work)
    assert (packet.actions[0].result, packet.call_counts) == ("ok", {"work": 1})
    assert [ctx.attempt for ctx in work.contexts] == [1, 2, 3]
    assert len({ctx.idempotency_key for ctx in work.contexts}) == 1
    assert (packet.spend.tool_usd, packet.spend.retry_usd) == (0.1, 0.2)


@every_effect
@pytest.mark.parametrize("retries", [0, 2])
def test_transient_errors_use_up_the_retries(play, effect, retries):
    work = spy(effect, TransientError("Busy."), retries=retries)
    packet = play(ONE_CALL, work)
    assert (packet.reason, len(work.seen), packet.rounds) == ("tool_exhausted", retries + 1, 1)
    assert "Busy." in packet.detail


@pytest.mark.parametrize("error", [KeyError("private"), SystemExit("private")])
@pytest.mark.parametrize(
    "effect, attempts, reason",
    [("read", 1, "end_turn"), ("idempotent", 3, "effect_unknown"), ("unsafe", 1, "effect_unknown")],
)
def test_any_other_exception_shows_only_its_type(play, error, effect, attempts, reason):
    work = spy(effect, error)
    packet = play(ONE_CALL, work)
    assert (packet.reason, len(work.seen)) == (reason, attempts)
    assert type(error).__name__ in packet.actions[0].error
    assert "private" not in packet.model_dump_json()


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "effect, attempts, reason",
    [
        ("read", 3, "tool_exhausted"),
        ("idempotent", 3, "effect_unknown"),
        ("unsafe", 1, "effect_unknown"),
    ],
)
def test_a_time_out(play, release, is_async, effect, attempts, reason):
    async def sleeps(n: int):
        await asyncio.Event().wait()

    def blocks(n: int):
        release.wait()

    work = tool(effect=effect, name="work", timeout_s=0.02)(sleeps if is_async else blocks)
    packet = play(ONE_CALL, work)
    if effect == "idempotent" and not is_async:
        attempts = 1  # no retry overtakes the thread
    assert (packet.reason, packet.actions[0].attempts) == (reason, attempts)


def test_doubt_outlives_later_attempts_that_changed_nothing(play):
    packet = play(ONE_CALL, spy("idempotent", OSError(), TransientError()))
    assert (packet.reason, statuses(packet)) == ("effect_unknown", ["unknown"])


def test_the_model_sees_only_the_last_outcome(play, provider):
    provider.play([wire.Answer(calls=[wire.Call("work")]), wire.Answer("Done.")])
    play(provider.model(), spy("idempotent", OSError(), TransientError("Busy."), "ok"))
    assert [seen.texts("result") for seen in provider.requests] == [[], ["ok"]]


def test_later_calls_wait_for_a_write_that_is_being_retried(play):
    work = spy("idempotent", TransientError(), "ok")
    play([calls(1, 2), DONE], work)
    assert work.seen == [1, 1, 2]


def test_nothing_runs_after_an_unknown_effect_and_success_cannot_hide_it(play):
    work = spy("unsafe", "ok", OSError())
    packet = play([calls(1, 2, 3)], work, done_when=done_after(1))
    assert (packet.reason, work.seen) == ("effect_unknown", [1, 2])


@pytest.mark.parametrize(
    "finding, attempts, status, result",
    [
        (Happened("found"), 1, "succeeded", "found"),
        (NotHappened(), 2, "succeeded", "again"),
        (Unknown(), 1, "unknown", None),
        (False, 1, "unknown", None),
        (OSError(), 1, "unknown", None),
    ],
)
def test_reconcile_decides_what_follows_a_doubt(play, finding, attempts, status, result):
    asked = []

    async def look_up(ctx, n):
        asked.append((ctx.idempotency_key, n))
        if isinstance(finding, Exception):
            raise finding
        return finding

    (action,) = play(ONE_CALL, spy("unsafe", OSError(), "again", reconcile=look_up)).actions
    assert (action.attempts, action.status, action.result) == (attempts, status, result)
    assert asked == [(action.idempotency_key, 1)]


def test_a_write_that_never_happens_is_exhausted_not_unknown(play):
    work = spy("unsafe", OSError(), reconcile=lambda ctx, n: NotHappened())
    assert (play(ONE_CALL, work).reason, len(work.seen)) == ("tool_exhausted", 3)


def test_not_happened_allows_no_retry_while_the_thread_may_still_act(play, release):
    work = spy("unsafe", release.wait, timeout_s=0.2, reconcile=lambda ctx, n: NotHappened())
    assert (play(ONE_CALL, work).reason, work.seen) == ("effect_unknown", [1])


def test_a_late_result_is_shown_and_changes_nothing(fleet_of, release):
    fleet = fleet_of(ONE_CALL, spy("unsafe", lambda: release.wait() and "sent", timeout_s=0.02))
    packet = fleet.run("Go")
    release.set()
    while not (later := fleet.client.packet(packet.id)).late_results:
        time.sleep(0.01)
    assert [(late.action_id, late.result) for late in later.late_results] == [("1-1", "sent")]
    assert (packet.actions[0].may_still_act, later.actions[0].may_still_act) == (True, False)
    assert later.model_copy(update={"late_results": [], "actions": packet.actions}) == packet
