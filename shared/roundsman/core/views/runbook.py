"""Advice for the person who receives a packet."""

from roundsman.core.log.states import Reason
from roundsman.core.state.run import Run

ADVICE: dict[Reason, str] = {
    "completed": "Nothing to do.",
    "end_turn": "Nothing to do.",
    "no_tool_calls": (
        "Read what is missing. Resume with a message that says how to get it, or close."
    ),
    "non_progress": (
        "Read the last calls and their results. Resume with a message that points the model "
        "somewhere new, or close."
    ),
    "max_rounds": "If the last rounds made progress, resume with a higher max_rounds. Else close.",
    "budget_exhausted": (
        "Weigh what is missing against what was spent. Resume with the limit raised, or close."
    ),
    "timed_out": "Find the slow step in the trace. Resume with a higher max_seconds, or close.",
    "tool_exhausted": (
        "Read the errors and fix the tool or its service. Then resume, which makes the failed "
        "call again, or close."
    ),
    "policy_denied": (
        "Read the denied call. Resume with allow set to its id to run it, resume without to have "
        "the model find another way, or close."
    ),
    "review_required": "Approve, edit or reject each waiting call before the review expires.",
    "effect_unknown": (
        "If the call is still running, wait for it to end. Look it up in the outside system, by "
        "its idempotency key and start time. Then settle it as happened or not."
    ),
    "circuit_breaker": "Check the provider's status, and resume once it is back.",
    "context_overflow": "Close, and submit a smaller job or use a model with a larger window.",
    "compaction_exhausted": "Close, and submit a smaller job or use a model with a larger window.",
    "fatal_error": "Fix the cause that the detail names. Then resume, or close.",
    "user_cancel": "Nothing to do, unless an action is unknown: look it up, and settle it.",
}
AFTER_RESTORE = (
    "The store was restored from a backup: look up in the outside systems what this run has done "
    "since. If it goes on, each write needs approval."
)
STILL_RUNNING = "Wait for the call to end, or stop its worker. Then resume, or close."
NO_SUCH_TOOL = (
    "The model called a tool that the agent does not have. Resume with a message that says what to "
    "use instead, or close."
)
NO_ROOM = "Raise Redis's maxmemory, or free some of it. Then resume, or close."
BATCH_ADVICE = {
    "batch_cost_usd": (
        "Resume with a higher max_cost_usd, which here is the whole batch's cap. Closing cancels "
        "the batch."
    ),
    "batch_monthly_usd": (
        "Raise the tenant's monthly cap, and resume: the whole batch goes on. Closing cancels it."
    ),
}


def advice(run: Run) -> str:
    ending = run.ending
    assert ending is not None
    if ending.limit_hit == "restored":
        return f"{AFTER_RESTORE} Close it if its work is done, and otherwise resume."
    usual = BATCH_ADVICE.get(ending.limit_hit or "") or ADVICE[ending.reason]
    if ending.limit_hit == "maxmemory":
        usual = NO_ROOM
    elif ending.limit_hit == "still_running":
        usual = STILL_RUNNING
    elif ending.limit_hit == "max_unknown_tools":
        usual = NO_SUCH_TOOL
    return f"{AFTER_RESTORE} {usual}" if run.ledger.restored and ending.handoff else usual
