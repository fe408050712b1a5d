"""The runs that are crashed at every write, each with the records that it stores undisturbed."""

from dataclasses import dataclass, field, replace

from roundsman import Agent, Call, Say, Scripted
from roundsman_kit.northstar import CASES as NORTHSTAR_JOBS
from roundsman_kit.northstar import northstar
from tests.simulation.agents import NEEDS_APPROVAL_USD, deputy, talker
from tests.simulation.crashes.forecast import (
    DECISION,
    DELEGATE,
    HOP,
    NEXT,
    RESULT,
    SCRIPT_ASK,
    SUBMIT,
    VERDICT,
    WAIT,
    Record,
    end,
)
from tests.simulation.scenario import Job, Order
from tests.simulation.world import TOOL_MICROS


@dataclass(frozen=True, kw_only=True)
class CrashCase:
    agent: Agent
    prompt: str
    data: dict | None
    records: list[Record]
    limits: dict | None = None
    job: Job | None = None
    """The plan of a priced model."""
    recovery: str = "retry"
    """What follows a lost attempt: retry, reconcile or hand over."""
    on_review: str | None = None
    """approve, cancel, or nothing, so that it expires."""
    faults: list[str] = field(default_factory=list)
    caps: dict | None = None
    """The tenant's."""
    follow_up: str | None = None
    """A message that is sent after the first ending."""
    goes_far: bool = False
    one_machine: bool = False
    first_worker_drains: bool = False
    has_no_time_to_recover: bool = False


ASK = Record("ask")
SEARCH, READ = Record("intent", "search", 250_000), Record("intent", "read_source")


def _rounds(*intents):
    """A whole round for each call."""
    return [
        record
        for call, intent in enumerate(intents, 1)
        for record in (SCRIPT_ASK, replace(intent, call=call), RESULT, NEXT)
    ]


def _ending_in(reason, *intents):
    return [*_rounds(*intents)[:-1], end(reason)]


def _stopped_at_next_call(reason, *intents):
    return [
        *_rounds(*intents),
        SCRIPT_ASK,
        *[VERDICT] * (reason in ("review_required", "policy_denied")),
        end(reason),
    ]


NORTHSTAR_RECORDS = {
    "covered": _ending_in("completed", SEARCH, READ, READ, SEARCH, READ, SEARCH, READ, SEARCH),
    "out_of_rounds": _ending_in("max_rounds", SEARCH, READ, READ, READ, SEARCH, READ, SEARCH, READ),
    "same_search": _stopped_at_next_call("non_progress", SEARCH, READ, SEARCH, SEARCH),
    "reworded_search": _ending_in("non_progress", SEARCH, READ, SEARCH, SEARCH, SEARCH),
    "fresh_results": _ending_in("completed", SEARCH, READ, SEARCH, READ, SEARCH, READ, SEARCH),
    "out_of_money": _stopped_at_next_call(
        "budget_exhausted", SEARCH, READ, SEARCH, READ, SEARCH, SEARCH
    ),
    "out_of_time": _ending_in("timed_out", SEARCH, READ, READ, SEARCH),
    "search_down": [
        *_rounds(SEARCH, READ, READ),
        SCRIPT_ASK,
        *[SEARCH, RESULT, WAIT] * 2,
        *[SEARCH, RESULT, end("tool_exhausted")],
    ],
    "unknown_tool": _stopped_at_next_call("policy_denied", SEARCH, READ),
    "unapproved_domain": _stopped_at_next_call("policy_denied", SEARCH, READ),
    "licensed_source": [
        *_stopped_at_next_call("review_required", SEARCH, READ),
        *[DECISION, replace(READ, call=3), RESULT, NEXT],
        *[SCRIPT_ASK, replace(SEARCH, call=4), RESULT, end("completed")],
    ],
}


def _northstar(job):
    return CrashCase(
        agent=northstar,
        prompt=job.prompt,
        data=job.data,
        limits=job.limits,
        records=[SUBMIT, *NORTHSTAR_RECORDS[job.name]],
        on_review="approve",
        has_no_time_to_recover=job.expect == "timed_out",
    )


def _one_call(tool, *, priced=True, usd=1, then=None, **terms):
    """A run that makes one call and answers. `then` is what follows its first ask, if not that."""
    order = Order(tool, "order-1", usd)
    job = Job("one call", talker.name, [[order]])
    script = Scripted([Call(tool, **order.arguments), Say("Done.")])
    # 220 and then 260 tokens in at USD 3 a million, and 30 out at USD 15.
    asks = (replace(ASK, micros=micros) for micros in (1110, 1230))
    first, second = asks if priced else (SCRIPT_ASK, SCRIPT_ASK)
    # With no `done_when` to ask, the result is stored with the round's last record.
    attempt = [Record("intent", tool, TOOL_MICROS)]
    finish = [NEXT, second, end("end_turn")]
    return CrashCase(
        agent=talker if priced else replace(talker, model=script),
        prompt=job.name,
        data=job.data,
        job=job,
        records=[SUBMIT, first, *(then(attempt, finish) if then else attempt + finish)],
        **terms,
    )


def _reviewed(on_review, then):
    return _one_call(
        "pay",
        usd=NEEDS_APPROVAL_USD,
        recovery="hand over",
        on_review=on_review,
        then=lambda attempt, finish: [VERDICT, end("review_required"), *then(attempt + finish)],
    )


def _remote(tool, **terms):
    return _one_call(
        f"{tool}_far",
        priced=False,
        goes_far=True,
        then=lambda attempt, finish: [HOP, *attempt, HOP, *finish],
        **terms,
    )


def _capped_and_reopened():
    again = [DECISION, replace(ASK, micros=1350), end("end_turn")]
    return _one_call(
        "save",
        caps={"monthly_usd": 1, "max_running": 1, "max_queued": 1},
        follow_up="One more thing.",
        then=lambda attempt, finish: [*attempt, *finish, *again],
    )


def _delegated():
    """The child's model is rate limited, and its call is reviewed."""
    child = _one_call(
        "save",
        usd=NEEDS_APPROVAL_USD,
        on_review="approve",
        then=lambda attempt, finish: [VERDICT, end("review_required"), DECISION, *attempt, *finish],
    )
    _, first, *_, second, ending = child.records
    order = Order(deputy.name, child.job.name, child=replace(child.job, agent=deputy.name))
    records = [SUBMIT, first, DELEGATE, SUBMIT, WAIT, *child.records[1:], NEXT, second, ending]
    return replace(child, prompt="root", job=Job("root", talker.name, [[order]]), records=records)


EFFECT_CLASSES = {
    "read": {"tool": "look"},
    "idempotent": {"tool": "save"},
    "unsafe": {"tool": "pay", "recovery": "hand over"},
    "reconciled": {"tool": "ship", "recovery": "reconcile"},
    "reconciled_on_one_machine": {"tool": "ship", "recovery": "reconcile", "one_machine": True},
}

CASES = {
    **{f"northstar_{job.name}": _northstar(job) for job in NORTHSTAR_JOBS},
    **{f"remote_{name}": _remote(**terms) for name, terms in EFFECT_CLASSES.items()},
    **{f"priced_{name}": _one_call(**terms) for name, terms in EFFECT_CLASSES.items()},
    "review_approved": _reviewed("approve", lambda rest: [DECISION, *rest]),
    "review_cancelled": _reviewed("cancel", lambda rest: [end("user_cancel")]),
    "review_expired": _reviewed(None, lambda rest: [DECISION]),
    "late_result": _one_call(
        "pay",
        recovery="hand over",
        faults=["tool lands after its time-out"],
        then=lambda attempt, finish: [*attempt, RESULT, end("effect_unknown")],
    ),
    "capped_and_reopened": _capped_and_reopened(),
    "delegated": _delegated(),
    "slow_model": _one_call("save", faults=["model is slow"]),
    "drained_worker": _one_call("save", first_worker_drains=True),
}
