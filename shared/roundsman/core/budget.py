"""Whether a run can afford its next call. Money is held before it is spent."""

import math
from decimal import Decimal

from roundsman.core.ledger import ActionState
from roundsman.core.log import Asked, AskFailed, Stop
from roundsman.core.money import in_usd
from roundsman.core.run import Run

OUTPUT_FLOOR_TOKENS = 256
"""An output cap that money has shrunk below this would buy no useful reply."""


def affordable_ask(
    run: Run, input_bound: int, output_cap: int, input_rate: Decimal, output_rate: Decimal
) -> tuple[int, int] | Stop:
    """Return the output cap to send and the worst case to hold. Rates are micros per token."""
    max_tokens = run.limits.max_input_tokens
    if max_tokens is not None and run.meter.usage.input_tokens + input_bound > max_tokens:
        detail = f"The next model call could pass the limit of {max_tokens} input tokens."
        return Stop(reason="budget_exhausted", detail=detail, limit_hit="max_input_tokens")

    input_micros = input_bound * input_rate
    floor = min(output_cap, OUTPUT_FLOOR_TOKENS)
    least_micros = math.ceil(input_micros + floor * output_rate)
    if least_micros > run.free_micros:
        return _out_of_money(run, "The next model call", least_micros)
    if output_rate:
        output_cap = min(output_cap, int((run.free_micros - input_micros) / output_rate))
    return output_cap, math.ceil(input_micros + output_cap * output_rate)


def cannot_afford_attempt(run: Run, action: ActionState, cost_micros: int) -> Stop | None:
    max_calls = run.limits.max_tool_calls
    if max_calls is not None and not action.attempts and run.calls.total() >= max_calls:
        detail = f"A call to {action.tool} would pass the limit of {max_calls} tool calls."
        return Stop(reason="budget_exhausted", detail=detail, limit_hit="max_tool_calls")
    if cost_micros > run.free_micros:
        return _out_of_money(run, f"A call to {action.tool}", cost_micros)
    return None


def lost_ask(asked: Asked, why: str) -> AskFailed:
    """An attempt whose usage is lost counts in full."""
    usage, cost = asked.worst_case, asked.hold_micros
    return AskFailed(trouble="interrupted", message=why, usage=usage, cost_micros=cost)


def _out_of_money(run: Run, call: str, needed_micros: int) -> Stop:
    detail = (
        f"{call} needs {_usd(needed_micros)}, and {_usd(max(0, run.free_micros))} "
        f"of USD {run.limits.max_cost_usd:g} is left."
    )
    return Stop(reason="budget_exhausted", detail=detail, limit_hit="max_cost_usd")


def _usd(micros: int) -> str:
    return f"USD {in_usd(micros):.6f}".rstrip("0").rstrip(".")
