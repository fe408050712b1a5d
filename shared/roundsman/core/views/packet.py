"""The packet: all that a person needs to act on a run's ending. No model writes any of it."""

from contextlib import suppress
from datetime import datetime
from typing import TypeVar

from pydantic import Field, TypeAdapter, ValidationError, ValidationInfo, field_validator

from roundsman.core.limits import Limits
from roundsman.core.log import (
    LateResult,
    RunEnded,
    named_no_tool_in_format_1,
    was_rejected_in_format_1,
)
from roundsman.core.log.states import SUCCESSES, Closing, Reason, Resolution
from roundsman.core.manifest import Versions
from roundsman.core.money import in_usd
from roundsman.core.rules import resuming
from roundsman.core.state.run import Run
from roundsman.core.values import FORMAT, Data, Json, as_datetime, as_text, cut
from roundsman.core.views.run_view import Action, Spend
from roundsman.core.views.runbook import advice

BRIEF_BYTES = 1000
RECENT_ACTIONS = 25
OLDER_BRIEF_BYTES = 64

T = TypeVar("T")


class Checkpoint(Data):
    """The last round whose work was stored and assessed. A resumed run redoes none of it."""

    round: int
    version: int
    at: datetime


class Remaining(Data):
    """What is left of each of the run's limits."""

    usd: float
    rounds: int
    seconds: float
    tool_calls: int | None
    input_tokens: int | None

    @classmethod
    def of(cls, run: Run) -> "Remaining":
        def left(limit: int | None, used: int) -> int | None:
            return None if limit is None else max(0, limit - used)

        return cls(
            usd=in_usd(max(0, run.budget.free_micros)),
            rounds=max(0, run.rounds_left),
            seconds=max(0, run.budget.left_ms) / 1000,
            tool_calls=left(run.limits.max_tool_calls, run.ledger.calls.total()),
            input_tokens=left(run.limits.max_input_tokens, run.budget.usage.input_tokens),
        )


class Packet(Data):
    """One ending of a run."""

    format: int = FORMAT
    id: str
    run_id: str
    parent_id: str | None
    root_id: str | None = None
    """For a sub-agent's run, the one that was submitted."""
    batch_id: str | None = None
    agent: str
    versions: Versions
    tenant: str
    tags: dict[str, str] = Field(default_factory=dict)
    prompt: str
    reason: Reason
    ok: bool
    final: bool
    """No handoff is open."""
    detail: str
    limit_hit: str | None
    ended_at: datetime
    output: Json
    rounds: int
    covered: dict[str, Json]
    missing: list[str]
    actions: list[Action]
    call_counts: dict[str, int]
    late_results: list[LateResult]
    errors: list[str]
    checkpoint: Checkpoint
    spend: Spend
    limits: Limits
    remaining: Remaining
    options: list[Resolution]
    expires_at: datetime | None
    resolution: Closing | None
    resolved_by: str | None
    claimed_by: str | None
    runbook: str
    restored: bool = False
    """The store was restored from a backup, so the run may have done more than this shows."""
    needs: float | None = None
    """How much of `limit_hit` the next call needs, if that is known: USD, tokens or bytes."""
    suggested_limits: dict[str, float] = Field(default_factory=dict, validate_default=True)
    """New totals with which a resumed run can go on."""
    retryable: list[str] | None = None
    """The ids of the failed actions that a resume makes again. Format 1 did not say."""

    @field_validator("actions")
    @classmethod
    def _migrate(cls, actions: list[Action], info: ValidationInfo) -> list[Action]:
        return list(map(_from_format_1, actions)) if info.data.get("format") == 1 else actions

    @field_validator("suggested_limits")
    @classmethod
    def _suggest_for_format_1(cls, given: dict[str, float], info: ValidationInfo) -> object:
        hit = info.data.get("limit_hit")
        if info.data.get("format") != 1 or hit not in resuming.LIMITS_THAT_MUST_RISE:
            return given
        return {hit: resuming.suggested_total(getattr(info.data["limits"], hit), 0)}

    @property
    def is_last_word(self) -> bool:
        """Whether this is the run's last packet: no handoff is open, and no other is coming."""
        settled_cancel = self.reason == "user_cancel" and self.resolution == "settle"
        return self.final and (self.resolution in (None, "close", "expire") or settled_cancel)

    @property
    def allowable(self) -> list[Action]:
        """The calls that `resume` can allow: denied in the last turn, by the policy."""
        denied = (a for a in self.actions if a.status == "denied" and a.round == self.rounds)
        return [action for action in denied if not (action.rejected or action.no_such_tool)]

    def output_as(self, type_: type[T]) -> T:
        """The final answer as a pydantic model, or any type that pydantic can validate."""
        adapter = TypeAdapter(type_)
        if isinstance(self.output, str):
            # Text is the value itself, or else JSON from an agent that declared no `output`.
            with suppress(ValidationError):
                return adapter.validate_python(self.output)
        return adapter.validate_json(as_text(self.output))

    @classmethod
    def of(cls, run: Run) -> "Packet":
        ending, mark, resolved = run.ending, run.progress.checkpoint, run.resolved
        assert ending is not None
        offered = options(run)
        return cls(
            id=ending.packet_id,
            run_id=run.id,
            parent_id=run.job.ancestors[0].run_id if run.job.ancestors else None,
            root_id=run.job.root_id if run.job.ancestors else None,
            batch_id=run.job.batch_id,
            agent=run.job.agent,
            versions=_versions(run),
            tenant=run.job.tenant,
            tags=run.job.tags,
            prompt=run.job.prompt,
            reason=ending.reason,
            ok=ending.reason in SUCCESSES,
            final=not run.handoff_open,
            detail=ending.detail,
            limit_hit=ending.limit_hit,
            ended_at=as_datetime(run.ended_at_ms),
            output=run.progress.output,
            rounds=run.rounds,
            covered=run.progress.covered,
            missing=list(run.progress.missing or ()),
            actions=_brief_actions(run),
            call_counts=dict(+run.ledger.calls),
            late_results=[],
            errors=[cut(f"{source}: {why}", BRIEF_BYTES) for source, why in run.failures],
            checkpoint=Checkpoint(
                round=mark.round, version=mark.version, at=as_datetime(mark.at_ms)
            ),
            spend=Spend.of(run),
            limits=run.limits,
            remaining=Remaining.of(run),
            options=offered,
            expires_at=as_datetime(ending.expires_at_ms) if ending.expires_at_ms else None,
            resolution=resolved.resolution if resolved else None,
            resolved_by=resolved.by if resolved else None,
            claimed_by=run.claimed_by if run.handoff_open else None,
            runbook=advice(run),
            restored=run.ledger.restored,
            needs=_needs(ending),
            suggested_limits=resuming.suggested_limits(run, ending) if "resume" in offered else {},
            retryable=list(resuming.calls_to_retry(run)) if "resume" in offered else [],
        )


def _needs(ending: RunEnded) -> float | None:
    is_money = (ending.limit_hit or "").endswith("_usd")
    return in_usd(ending.needs) if ending.needs and is_money else ending.needs


def _from_format_1(action: Action) -> Action:
    if action.status != "denied":
        return action
    causes = {
        "rejected": was_rejected_in_format_1(action.error),
        "no_such_tool": named_no_tool_in_format_1(action.error),
    }
    return action.model_copy(update=causes)


def _versions(run: Run) -> Versions:
    """The run's versions, with the model that gave the last turn.

    If every model has failed, it names the first, so that one outage makes one group of handoffs.
    """
    specs = {model.origin: model.spec for model in run.start.models} if run.start else {}
    if run.streaks.outage_since_ms is not None or specs.keys() <= run.streaks.ruled_out:
        return run.versions
    answered = (
        specs[s.turn.origin] for s in reversed(run.conversation.turns) if s.turn.origin in specs
    )
    return run.versions.model_copy(update={"model": next(answered, run.versions.model)})


def _brief_actions(run: Run) -> list[Action]:
    """The actions with their results cut short, so that a packet is no second copy of the log."""
    older = len(run.ledger.actions) - RECENT_ACTIONS
    return [
        Action.of(action, cut(action.result, OLDER_BRIEF_BYTES if index < older else BRIEF_BYTES))
        for index, action in enumerate(run.ledger.actions)
    ]


def options(run: Run) -> list[Resolution]:
    """The resolutions that are safe now."""
    if not run.handoff_open:
        return []
    if run.ledger.unknown:
        return ["settle", "close"]
    if run.state == "review_required":
        return ["approve", "reject", "close"]
    if run.state in ("context_overflow", "compaction_exhausted"):
        return ["close"]
    return ["resume", "close"]
