"""The routes that end a run's waits."""

from fastapi import APIRouter

from roundsman.core.values import Json
from roundsman_dispatcher.api.auth import Caller, GuardedRoute, VisibleRun, needs
from roundsman_dispatcher.api.runs import Accepted, IdempotencyKey
from roundsman_dispatcher.api.schemas import Body
from roundsman_dispatcher.api.visitors import own_key

router = APIRouter(prefix="/runs", tags=["runs"], route_class=GuardedRoute)


class Signal(Body):
    name: str
    payload: Json = None


class Answer(Body):
    value: Json
    action_id: str | None = None
    """Needed if several questions are open."""
    run_id: str | None = None
    """Needed if a sub-agent's question has the same `action_id`."""


@router.post("/{id}/signals", status_code=202, dependencies=needs("send"))
async def send_signal(
    run: VisibleRun, signal: Signal, caller: Caller, key: IdempotencyKey = None
) -> Accepted:
    """Give a payload to the call that waits for its name. If none does yet, it is kept."""
    await caller.client.run(run.id).signal(
        **dict(signal), by=caller.token.name, idempotency_key=key
    )
    return Accepted(id=run.id)


@router.post("/{id}/answers", status_code=202, dependencies=needs("reply"))
async def send_answer(
    run: VisibleRun, answer: Answer, caller: Caller, key: IdempotencyKey = None
) -> Accepted:
    """Answer an open question."""
    await caller.client.run(run.id).answer(
        **dict(answer), by=caller.token.name, idempotency_key=own_key(caller, key)
    )
    return Accepted(id=run.id)
