"""What a tool leaves to be done after it returns is still part of its call."""

import asyncio
from concurrent.futures import Future

import pytest

from roundsman import ToolError, TransientError
from tests.integration.agents.helpers import DONE, calls, spy, statuses


def rows(error):
    yield "first"
    raise error


async def rows_to_await():
    yield "first"


SHAPES = {
    "generator": lambda: rows(OSError("the cursor broke")),
    "nested": lambda: {"pages": [rows(OSError("the cursor broke"))]},
    "map": lambda: map(int, ["1", "two"]),
    "exit": lambda: rows(SystemExit(1)),
    "async generator": rows_to_await,
    "nested coroutine": lambda: [asyncio.sleep(0)],
    "future": Future,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_write_that_does_not_finish_is_unknown(play, shape):
    packet = play([*calls(1), DONE], spy("unsafe", SHAPES[shape]))
    assert (packet.reason, statuses(packet)) == ("effect_unknown", ["unknown"])


@pytest.mark.parametrize("shape", SHAPES)
def test_a_read_that_does_not_finish_has_failed(play, shape):
    (action,) = play([*calls(1), DONE], spy("read", SHAPES[shape])).actions
    assert (action.status, action.result) == ("failed", None)


def test_its_errors_mean_what_they_mean_in_the_tool_itself(play):
    work = spy("read", lambda: rows(TransientError("busy")), lambda: rows(ToolError("no rows")))
    (action,) = play([*calls(1), DONE], work).actions
    assert (action.status, action.error, action.attempts) == ("failed", "no rows", 2)


@pytest.mark.parametrize(("fails", "status"), [(False, "succeeded"), (True, "unknown")])
def test_a_write_runs_on_past_what_is_kept_of_its_result(play, fails, status):
    sent = []

    def send_all():
        for n in range(1000):
            sent.append(n)
            yield f"sent to customer {n}"
        if fails:
            raise OSError("the mail server hung up")

    packet = play([*calls(1), DONE], spy("unsafe", send_all), max_payload_bytes=2000)
    assert (statuses(packet), len(sent)) == ([status], 1000)
