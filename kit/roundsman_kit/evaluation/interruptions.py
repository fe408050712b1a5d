"""Whether something other than the agent decided how a run ended, so that it shows nothing."""

from roundsman.core.log import RunEnded
from roundsman.core.log.states import BATCH_LIMITS
from roundsman_kit.evaluation.recording import Recording

OUT_OF_MONEY = "The evaluation reached its max_cost_usd first."

_NEVER_THE_AGENTS = ("circuit_breaker", "user_cancel", "timed_out", "effect_unknown")
"""Time is among them, because a stored result takes none."""
_OWN_BUDGETS = ("max_cost_usd", "parent_cost_usd", "max_input_tokens", "max_tool_calls")
_BAD_REQUESTS = ("refused", "no_such_model")


def why_no_baseline(stored: Recording) -> str | None:
    """Why a stored run is not worth running again."""
    if stored.run.ending is None:
        return "It has not ended."
    if stored.is_fork:
        return "It is a fork, which did not begin with its job."
    for each in stored.tree:
        for ending in each.endings:
            by_its_parent = each is stored and ending.cap_of is not None
            if ending.reason == "fatal_error" or by_its_parent or _is_outside(each, ending):
                return f"It was cut short, as {ending.reason}. {ending.detail}"
    return None


def why_cut_short(rerun: Recording, stored: Recording) -> str | None:
    """Why a rerun cannot be compared with its stored run."""
    for each in rerun.tree:
        for ending in each.endings:
            if ending.limit_hit in BATCH_LIMITS:
                return OUT_OF_MONEY
            if _is_outside(each, ending):
                return f"It was cut short, as {ending.reason}. {ending.detail}"
        if not (each.run.ending or (each.run.ledger.delegations and each.ending)):
            return OUT_OF_MONEY
    if rerun.used_fallback and not stored.used_fallback:
        return "A fallback answered in place of the agent's model."
    return None


def _is_outside(recording: Recording, ending: RunEnded) -> bool:
    match ending.reason:
        case "tool_exhausted":  # a tool or its server was down, unless the model kept misusing it
            return ending.limit_hit is None
        case "budget_exhausted":  # a cap that others share, or money that failed calls used up
            spent_on_failures = recording.run.budget.micros["retry"] > 0
            is_money = ending.limit_hit in ("max_cost_usd", "parent_cost_usd")
            return ending.limit_hit not in _OWN_BUDGETS or (is_money and spent_on_failures)
        case "fatal_error":
            return ending.source == "model" and recording.last_trouble not in _BAD_REQUESTS
    return ending.reason in _NEVER_THE_AGENTS
