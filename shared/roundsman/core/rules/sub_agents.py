"""Sub-agents: a call that starts a child run, and what its ending means to the parent."""

from collections.abc import Iterator

from roundsman.core.log import Ancestor, ChildFinished, Entry, JobSubmitted, Stop
from roundsman.core.log.states import SUCCESSES
from roundsman.core.manifest import Manifest
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run
from roundsman.core.values import Json, as_text, cut, one_line

MAX_EFFECTS_TOLD = 20
MAX_CALL_CHARS = 200
CIRCULAR = "circular_delegation"


def is_circular(run: Run, agent: str) -> bool:
    return agent in (run.job.agent, *(ancestor.agent for ancestor in run.job.ancestors))


def why_not_delegate(run: Run, about_to_start: int) -> str | None:
    if len(run.job.ancestors) >= run.limits.max_depth:
        return f"Sub-agents may go only {run.limits.max_depth} deep: do this yourself."
    if run.ledger.children + about_to_start >= run.limits.max_children:
        return f"This run has had all its {run.limits.max_children} sub-agents."
    return None


def child_job(run: Run, action: ActionState, child: Manifest, task: str) -> JobSubmitted:
    inherited: dict[str, Json] = {
        "max_seconds": max(0, run.budget.left_ms) / 1000,
        "max_depth": run.limits.max_depth,
        "max_children": run.limits.max_children,
    }
    if (max_tokens := run.limits.max_input_tokens) is not None:
        # Unlike money, tokens are not held in the store, so each child gets an equal share.
        left = max(0, max_tokens - run.budget.usage.input_tokens)
        inherited["max_input_tokens"] = left // len(run.ledger.delegations)
    return run.job.model_copy(
        update={
            "run_id": action.child_id,
            "agent": child.name,
            "queue": child.queue,
            "prompt": task,
            "attachments": (),
            "model": None,
            "history": (),
            "start_at_ms": None,
            "standing": tuple(run.ledger.inherited_writes),
            "writes_to_review": tuple(sorted(run.ledger.writes_to_review)),
            "ancestors": (Ancestor(run_id=run.id, agent=run.job.agent), *run.job.ancestors),
            "asked_limits": inherited,
            "limits": child.limits.tightest(inherited),
            "versions": child.versions,
            "traceparent": run.start.traceparent if run.start else None,
        }
    )


def join(run: Run, action: ActionState, child: Run | None) -> Iterator[Entry]:
    """Give a call the result of its `child`, which is None if a cancel kept it from starting."""
    if child is None or child.ending is None:
        yield ChildFinished(action_id=action.id)
        yield action.finished("cancelled", error="The sub-agent never started.")
        return
    budget, ending = child.budget, child.ending
    yield ChildFinished(
        action_id=action.id,
        micros=budget.micros,
        usage=budget.usage,
        used_ms=child.budget.used_ms,
        running_on=next((left.running_on for left in child.ledger.left_running.values()), None),
    )
    if ending.reason in SUCCESSES:
        result = child.progress.covered if child.progress.output is None else child.progress.output
        yield action.finished("succeeded", result=cut(result, run.limits.max_payload_bytes))
        return

    error = f"The sub-agent stopped as {ending.reason}. {_why(child)}{_effects_of(child)}"
    yield action.finished("cancelled" if ending.reason == "user_cancel" else "failed", error=error)
    if ending.limit_hit == CIRCULAR:
        yield Stop(reason="non_progress", detail=ending.detail, limit_hit=CIRCULAR)
    elif run.stop and run.stop.reason == "non_progress":
        return  # it outranks money
    elif ending.cap_of == run.id:
        detail = f"The sub-agent {action.tool} used up this run's money."
        yield Stop(reason="budget_exhausted", detail=detail, limit_hit="max_cost_usd")
    elif ending.cap_of is not None:
        shared = ending.model_dump(include={"reason", "detail", "limit_hit", "cap_of"})
        yield Stop(**shared)


def _why(child: Run) -> str:
    assert child.ending is not None
    if child.state == "review_required":
        return "A call needed a person's approval, and did not get it."
    return child.ending.detail


def _effects_of(child: Run) -> str:
    """The child's writes in words, so that the parent does not have them made again."""
    told = [
        f"{one_line(f'{a.tool}({as_text(a.arguments)})', MAX_CALL_CHARS)}: {_fate(a)}"
        for a in child.ledger.actions
        if a.effect != "read" and a.attempts and (a.status != "failed" or a.delegated or a.wait)
    ]
    if len(told) > MAX_EFFECTS_TOLD:
        told = [f"{len(told) - MAX_EFFECTS_TOLD} earlier ones", *told[-MAX_EFFECTS_TOLD:]]
    return f" Its writes: {'; '.join(told)}." if told else ""


def _fate(action: ActionState) -> str:
    if action.wait and action.status != "succeeded":
        return "made, but its result never came"
    done_in_part = action.delegated and action.status != "succeeded"
    return f"{action.status}, and perhaps done in part" if done_in_part else action.status
