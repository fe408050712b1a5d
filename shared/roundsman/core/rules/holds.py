"""Whether a run can afford its next call. Money is held before it is spent."""

import math
from dataclasses import dataclass
from decimal import Decimal

from roundsman.core.log import ModelFailed, ModelRequested, Stop
from roundsman.core.money import in_usd
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run

OUTPUT_FLOOR_TOKENS = 256
"""An output cap that money has shrunk below this would buy no useful reply."""
MONTHLY_LIMITS = ("monthly_usd", "batch_monthly_usd")
"""The `limit_hit` of a run that stopped at its tenant's cap."""


@dataclass(frozen=True)
class Quote:
    """The most that a model call can cost, for a given output cap. Rates are micros per token."""

    input_bound: int
    input_rate: Decimal
    output_rate: Decimal
    output_cap: int

    @property
    def least_micros(self) -> int:
        return self.micros(min(self.output_cap, OUTPUT_FLOOR_TOKENS))

    def micros(self, output_cap: int) -> int:
        return math.ceil(self.input_bound * self.input_rate + output_cap * self.output_rate)

    def cap_within(self, micros: int) -> int:
        if not self.output_rate:
            return self.output_cap
        affordable = (micros - self.input_bound * self.input_rate) / self.output_rate
        return min(self.output_cap, int(affordable))


def cannot_afford_request(run: Run, quote: Quote) -> Stop | None:
    max_tokens = run.limits.max_input_tokens
    if max_tokens is not None and run.budget.usage.input_tokens + quote.input_bound > max_tokens:
        detail = f"The next model call could pass the limit of {max_tokens} input tokens."
        limit, needs = "max_input_tokens", quote.input_bound
        return Stop(reason="budget_exhausted", detail=detail, limit_hit=limit, needs=needs)
    if quote.least_micros > run.budget.free_micros:
        return _out_of_money(run, "The next model call", quote.least_micros)
    return None


def cannot_afford_attempt(run: Run, action: ActionState, cost_micros: int) -> Stop | None:
    max_calls = run.limits.max_tool_calls
    if max_calls is not None and not action.attempts and run.ledger.calls.total() >= max_calls:
        detail = f"A call to {action.tool} would pass the limit of {max_calls} tool calls."
        return Stop(reason="budget_exhausted", detail=detail, limit_hit="max_tool_calls")
    if cost_micros > run.budget.free_micros:
        return _out_of_money(run, f"A call to {action.tool}", cost_micros)
    return None


def lost_request(request: ModelRequested, why: str) -> ModelFailed:
    """A model call whose usage was never reported. It counts at its worst case."""
    usage, cost = request.worst_case, request.hold_micros
    return ModelFailed(trouble="interrupted", message=why, usage=usage, cost_micros=cost)


def out_of_shared_money(
    call: str, needed_micros: int, left_micros: int, cap_of: str | None
) -> Stop:
    whose = "the tenant's monthly cap" if cap_of == "tenant" else f"the budget of {cap_of}"
    detail = f"{call} needs {_usd(needed_micros)}, and {_usd(left_micros)} of {whose} is left."
    return money_stop(detail, cap_of, needed_micros)


def batch_stop(batch_id: str, needed_micros: int, left_micros: int, cap_of: str | None) -> Stop:
    """The ending of the one run whose handoff stands for its whole batch."""
    is_tenants = cap_of == "tenant"
    whose = "the tenant's monthly cap" if is_tenants else "the batch's cap"
    detail = (
        f"{batch_id} has stopped, and its other jobs wait behind this one. The next call needs "
        f"{_usd(needed_micros)}, and {_usd(left_micros)} of {whose} is left."
    )
    limit = "batch_monthly_usd" if is_tenants else "batch_cost_usd"
    return Stop(reason="budget_exhausted", detail=detail, limit_hit=limit, needs=needed_micros)


def money_stop(detail: str, cap_of: str | None, needs: int | None = None) -> Stop:
    limit = {None: "max_cost_usd", "tenant": "monthly_usd"}.get(cap_of, "parent_cost_usd")
    return Stop(
        reason="budget_exhausted", detail=detail, limit_hit=limit, cap_of=cap_of, needs=needs
    )


def _out_of_money(run: Run, call: str, needed_micros: int) -> Stop:
    detail = (
        f"{call} needs {_usd(needed_micros)}, and {_usd(max(0, run.budget.free_micros))} "
        f"of USD {run.limits.max_cost_usd:g} is left."
    )
    return money_stop(detail, None, needed_micros)


def _usd(micros: int) -> str:
    return f"USD {in_usd(micros):.6f}".rstrip("0").rstrip(".")
