"""Advice for the person who receives a packet."""

import shlex

from roundsman.core.log import RunEnded
from roundsman.core.log.loops import DIVERGED, GAVE_UP, GUARDRAIL
from roundsman.core.log.states import Reason
from roundsman.core.rules.holds import MONTHLY_LIMITS
from roundsman.core.rules.resuming import calls_to_retry
from roundsman.core.rules.sub_agents import CIRCULAR
from roundsman.core.state.run import Run

RAISE_MAXMEMORY = "redis-cli CONFIG SET maxmemory BYTES"
_TOO_LARGE = (
    "Close. Then submit a smaller job with `roundsman submit`, or give the agent a model with a "
    "larger window."
)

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
        "Read the denied call. Resume and allow it once, resume and have the model find another "
        "way, or close."
    ),
    "review_required": "Approve, edit or reject each waiting call before the review expires.",
    "effect_unknown": (
        "If the call is still running, wait for it to end. Look it up in the outside system, by "
        "its idempotency key and start time. Then settle it as happened or not."
    ),
    "circuit_breaker": "Check the provider's status, and resume once it is back.",
    "context_overflow": _TOO_LARGE,
    "compaction_exhausted": _TOO_LARGE,
    "fatal_error": (
        "Fix the error in the agent's code, and deploy it. `roundsman doctor` checks that a "
        "worker offers the agent. Then resume, or close."
    ),
    "user_cancel": "Nothing to do, unless an action is unknown: look it up, and settle it.",
}
AFTER_RESTORE = (
    "The store was restored from a backup: look up in the outside systems what this run has done "
    "since. If it goes on, each write needs approval."
)
EXPIRED = "Nobody decided in time, so no call that waited was made, not even one that was approved."
STAYS_UNKNOWN = (
    "Closing settles nothing: whether the write took effect stays unknown, and it cannot be "
    "settled afterwards."
)
NOTHING_TO_RETRY = (
    "Read the errors, and fix the tool or its service. If the model is at fault, give it a message "
    "that says what to do instead. Then resume, or close."
)
BY_LIMIT = {
    "still_running": "Wait for the call to end, or stop its worker. Then resume, or close.",
    "max_unknown_tools": (
        "The model called a tool that the agent does not have. Resume with a message that says "
        "what to use instead, or close."
    ),
    CIRCULAR: (
        "The agents passed the task round in a circle. Resume with a message that says which of "
        "them is to do it, or close."
    ),
    GUARDRAIL: (
        "Read what the guardrail stopped. Change the guardrail and resume, or close. If no write "
        "was made since the last prompt, you may also resume with a message as the next prompt."
    ),
    GAVE_UP: (
        "Read the model's last replies. Resume to run the last prompt again, with a message if "
        "that would help. If a write was made since that prompt, fork an earlier round instead."
    ),
    DIVERGED: (
        "Deploy the agent's code as it was when this run began, and resume. Or read what the run "
        "has done, close it, and submit the rest as a new job."
    ),
    "maxmemory": f"Give Redis more room, with `{RAISE_MAXMEMORY}`. Then resume, or close.",
    "batch_cost_usd": (
        "Resume with a higher max_cost_usd, which here is the whole batch's cap. Closing cancels "
        "the batch."
    ),
}
BY_FATAL_SOURCE = {
    "model": (
        "Fix what the error names: the key, the account's credit or the model's name. A tenant's "
        "own key is set with `roundsman vault set`. Then resume, or close."
    ),
    "crash loop": (
        "Find in `roundsman trace` the step at which workers were lost, and fix it or give them "
        "more memory. Then resume, or close."
    ),
    "secret key": (
        "Restart the workers with the ROUNDSMAN_SECRET_KEY that they had before. Then resume, or "
        "close."
    ),
}


def advice(run: Run) -> str:
    ending = run.ending
    assert ending is not None
    if ending.limit_hit == "restored":
        return f"{AFTER_RESTORE} Close it if its work is done, and otherwise resume."
    usual = _usual_advice(run, ending)
    return f"{AFTER_RESTORE} {usual}" if run.ledger.restored and ending.handoff else usual


def raise_monthly_cap(tenant: str, total: str) -> str:
    """The command that sets a tenant's cap."""
    if tenant.startswith("-"):
        return f"roundsman tenant set --monthly-usd {total} -- {shlex.quote(tenant)}"
    return f"roundsman tenant set {shlex.quote(tenant)} --monthly-usd {total}"


def _usual_advice(run: Run, ending: RunEnded) -> str:
    if ending.limit_hit in MONTHLY_LIMITS:
        first = (
            f"Raise the tenant's monthly cap, with `{raise_monthly_cap(run.job.tenant, 'TOTAL')}`."
        )
        if ending.limit_hit == "batch_monthly_usd":
            return f"{first} Then resume: the whole batch goes on. Closing cancels it."
        return f"{first} Then resume, or close."
    if ending.limit_hit in BY_LIMIT:
        return BY_LIMIT[ending.limit_hit]
    if ending.reason == "tool_exhausted" and not calls_to_retry(run):
        return NOTHING_TO_RETRY
    if ending.reason == "fatal_error":
        return _after_fatal_error(run, ending.source or "")
    return ADVICE[ending.reason]


def _after_fatal_error(run: Run, source: str) -> str:
    if source == run.job.agent:
        then = "Start a worker that has the agent and the job's model, with `roundsman worker APP`."
        then += " Then resume, or close."
    else:
        then = BY_FATAL_SOURCE.get(source, ADVICE["fatal_error"])
    # Until then, resume is not an option.
    return f"First look up each unknown call, and settle it. {then}" if run.ledger.unknown else then
