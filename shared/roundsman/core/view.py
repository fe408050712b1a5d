"""A run as users' code sees it: copies, so that nothing they do can change it."""

from copy import deepcopy
from datetime import UTC, datetime
from functools import cached_property

from roundsman.core.ledger import ActionState
from roundsman.core.money import in_usd
from roundsman.core.run import Run
from roundsman.core.states import Effect, Status
from roundsman.core.transcript import Usage
from roundsman.core.values import Data, Json


def as_datetime(at_ms: int) -> datetime:
    return datetime.fromtimestamp(at_ms / 1000, UTC)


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

    @classmethod
    def of(cls, action: ActionState, result: Json) -> "Action":
        started_ms = action.started_at_ms
        return cls(
            id=action.id,
            round=action.round,
            tool=action.tool,
            arguments=deepcopy(action.arguments),
            idempotency_key=action.idempotency_key,
            status=action.status,
            effect=action.effect,
            started_at=None if started_ms is None else as_datetime(started_ms),
            attempts=action.attempts,
            result=deepcopy(result),
            error=action.error,
        )


class Spend(Usage):
    """Dollars by what they bought, and tokens by kind."""

    usd: float
    model_usd: float
    tool_usd: float
    retry_usd: float
    """Model calls that failed, and tool attempts after the first."""

    @classmethod
    def of(cls, run: Run) -> "Spend":
        meter = run.meter
        return cls(
            usd=in_usd(meter.spent_micros),
            model_usd=in_usd(meter.micros["model"]),
            tool_usd=in_usd(meter.micros["tool"]),
            retry_usd=in_usd(meter.micros["retry"]),
            **dict(meter.usage),
        )


class RunView:
    """What `done_when`, `policy` and a scripted model are given."""

    def __init__(self, run: Run) -> None:
        self._run = run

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
    def rounds(self) -> int:
        """How many turns the model has taken."""
        return self._run.rounds

    @property
    def spend(self) -> Spend:
        return Spend.of(self._run)

    @property
    def data(self) -> Json:
        return deepcopy(self._run.job.data)

    @property
    def output(self) -> Json:
        """The model's latest whole answer, or None."""
        return deepcopy(self._run.output)

    @property
    def actions(self) -> tuple[Action, ...]:
        """Every call so far, oldest first, with whole results."""
        return self._actions

    @cached_property
    def _actions(self) -> tuple[Action, ...]:
        actions = list(self._run.actions.values())  # a tool's thread may outlive its round
        return tuple(Action.of(action, action.result) for action in actions)
