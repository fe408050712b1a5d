"""A run as users' code sees it. All values are copies, so that code cannot change the run."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from roundsman.core.log.states import Effect, Status
from roundsman.core.log.transcript import Usage
from roundsman.core.money import in_usd
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run
from roundsman.core.values import Data, Json, as_datetime, copied


class Action(Data):
    """One call that the model proposed."""

    id: str
    round: int
    tool: str
    arguments: dict[str, Json]
    idempotency_key: str
    status: Status
    effect: Effect | None
    """None until the call has begun."""
    started_at: datetime | None
    attempts: int
    result: Json
    error: str | None
    child_id: str | None
    """The run of a sub-agent."""
    review_reason: str | None = None
    """Why the call waits for a person, or did."""
    rejected: bool = False
    """It is `denied` because a reviewer rejected it."""
    no_such_tool: bool = False
    """It is `denied` because the agent has no tool of that name."""
    may_still_act: bool = False
    """An attempt of this write is still running: past its time-out, or on a paused worker."""
    running_on: str | None = None
    """The worker that has that attempt."""
    timeout_s: float | None = None
    """How long an attempt of this write may take."""
    preview: str | None = None
    """What the call would do, while it waits for review: for a push, its commits and changes."""

    @classmethod
    def of(cls, action: ActionState, result: Json) -> "Action":
        started_ms = action.started_at_ms
        return cls(
            id=action.id,
            round=action.round,
            tool=action.tool,
            arguments=copied(action.arguments),
            idempotency_key=action.idempotency_key,
            status=action.status,
            effect=action.effect,
            started_at=None if started_ms is None else as_datetime(started_ms),
            attempts=action.attempts,
            result=copied(result),
            error=action.error,
            child_id=action.child_id if action.delegated else None,
            review_reason=action.review_reason,
            rejected=action.rejected,
            no_such_tool=action.no_such_tool,
            may_still_act=action.running_on is not None,
            running_on=action.running_on,
            timeout_s=action.timeout_s,
            preview=action.preview if action.status == "awaiting_review" else None,
        )


class Spend(Usage):
    """What a run has spent: dollars by purpose, and tokens by kind."""

    usd: float
    model_usd: float
    tool_usd: float
    retry_usd: float
    """Model calls that failed, and tool attempts after the first."""

    @classmethod
    def of(cls, run: Run) -> "Spend":
        budget = run.budget
        return cls(
            usd=in_usd(budget.spent_micros),
            model_usd=in_usd(budget.micros["model"]),
            tool_usd=in_usd(budget.micros["tool"]),
            retry_usd=in_usd(budget.micros["retry"]),
            **vars(budget.usage),
        )


class _Actions(Sequence[Action]):
    """A run's actions, each copied on first use, so that a long run does not slow its rounds."""

    def __init__(self, states: list[ActionState]) -> None:
        self._states, self._length = states, len(states)
        self._copies: dict[int, Action] = {}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(at := range(self._length)[index], range):
            return tuple(self[each] for each in at)
        if at not in self._copies:
            self._copies[at] = Action.of(self._states[at], self._states[at].result)
        return self._copies[at]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


class RunView:
    """The read-only view of a run that `instructions`, `done_when`, `policy` and a script get."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._actions = _Actions(run.ledger.actions)

    @property
    def id(self) -> str:
        return self._run.id

    @property
    def prompt(self) -> str:
        return self._run.job.prompt

    @property
    def tenant(self) -> str:
        return self._run.job.tenant

    @property
    def tags(self) -> dict[str, str]:
        return dict(self._run.job.tags)

    @property
    def history(self) -> list[dict[str, str]]:
        """The conversation that came before the prompt, as it was submitted."""
        return [message.model_dump() for message in self._run.job.history]

    @property
    def rounds(self) -> int:
        """How many turns the model has taken."""
        return self._run.rounds

    @property
    def spend(self) -> Spend:
        return Spend.of(self._run)

    @property
    def data(self) -> Json:
        return copied(self._run.job.data)

    @property
    def output(self) -> Json:
        """The model's latest whole answer, or None."""
        return copied(self._run.progress.output)

    @property
    def draft(self) -> str | None:
        """The last turn's text, if it answered an `Ask` that was not final."""
        last = self._run.conversation.last_turn
        if last and last.draft and last.turn.finish == "whole" and not last.actions:
            return last.turn.answer.strip() or None
        return None

    @property
    def messages(self) -> tuple[str, ...]:
        """What was sent to the run after its prompt, oldest first."""
        return tuple(self._run.conversation.messages)

    def successes(self, tool: str) -> int:
        """How many calls of that tool have succeeded."""
        return self._run.ledger.successes[tool]

    @property
    def actions(self) -> Sequence[Action]:
        """Every call so far, oldest first, with whole results."""
        return self._actions
