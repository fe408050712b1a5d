"""Advice for the person who receives a packet."""

from roundsman.core.states import Reason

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
    "tool_exhausted": "Read the errors and mend the tool or its service. Then resume, or close.",
    "policy_denied": (
        "Read the denied call. Resume with allow set to its id to run it, resume without to have "
        "the model find another way, or close."
    ),
    "review_required": "Approve, edit or reject each waiting call before the review expires.",
    "effect_unknown": (
        "Look the call up in the outside system, by its idempotency key and start time. "
        "Then settle it as happened or not."
    ),
    "circuit_breaker": "Check the provider's status, and resume once it is back.",
    "context_overflow": "Close, and submit a smaller job or use a model with a larger window.",
    "compaction_exhausted": "Close, and submit a smaller job or use a model with a larger window.",
    "fatal_error": "Mend the cause that the detail names. Then resume, or close.",
    "user_cancel": "Nothing to do, unless an action is unknown: look it up, and settle it.",
}
