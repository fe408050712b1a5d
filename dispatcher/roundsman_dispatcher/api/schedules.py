"""The routes that list, pause, resume and fire schedules."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from roundsman import ScheduleInfo
from roundsman_dispatcher.api.auth import Caller, GuardedRoute, needs
from roundsman_dispatcher.api.runs import Accepted, IdempotencyKey
from roundsman_dispatcher.api.schemas import Name, Page

router = APIRouter(prefix="/schedules", tags=["schedules"], route_class=GuardedRoute)


async def _visible_schedule(id: str, caller: Caller) -> ScheduleInfo:
    return await caller.schedule(id)


VisibleSchedule = Annotated[ScheduleInfo, Depends(_visible_schedule)]


@router.get("", dependencies=needs("read"))
async def list_schedules(
    caller: Caller, agent: Name | None = None, tenant: Name | None = None
) -> Page[ScheduleInfo]:
    """List schedules by id, all on one page."""
    found = await caller.client.schedules(agent=agent, tenant=caller.tenant(tenant))
    return Page(items=found, next_cursor=None)


@router.get("/{id}", dependencies=needs("read"))
async def get_schedule(schedule: VisibleSchedule) -> ScheduleInfo:
    return schedule


@router.post("/{id}/pause", dependencies=needs("schedules"))
async def pause_schedule(schedule: VisibleSchedule, caller: Caller) -> ScheduleInfo:
    """Start no more of its runs until it is resumed."""
    return await caller.client.pause_schedule(schedule.id, by=caller.token.name)


@router.post("/{id}/resume", dependencies=needs("schedules"))
async def resume_schedule(schedule: VisibleSchedule, caller: Caller) -> ScheduleInfo:
    """Go on from its next firing."""
    return await caller.client.resume_schedule(schedule.id)


@router.post("/{id}/fire", status_code=202, dependencies=needs("schedules"))
async def fire_schedule(
    schedule: VisibleSchedule, caller: Caller, response: Response, key: IdempotencyKey = None
) -> Accepted:
    """Start one of its runs now. `Location` is the path of that run."""
    run = await caller.client.fire_schedule(schedule.id, idempotency_key=key)
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return Accepted(id=run.id)
