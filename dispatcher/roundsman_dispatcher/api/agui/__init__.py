"""The AG-UI protocol. Its thread is our run, and its run is one request and the reply to it."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Depends
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse

from roundsman_dispatcher.api.agui.reply import CUT_SHORT, Reply
from roundsman_dispatcher.api.agui.request import Input, take_request
from roundsman_dispatcher.api.auth import Caller, GuardedRoute, needs
from roundsman_dispatcher.api.schemas import Name
from roundsman_dispatcher.api.streaming import UNBUFFERED, chunks

EVENT_SCHEMA = {"type": "object", "properties": {"data": {"type": "string"}}}

router = APIRouter(prefix="/agui", tags=["agui"], route_class=GuardedRoute)


async def _response(
    agent: str, input: Input, caller: Caller, tenant: Name | None = None
) -> AsyncIterator[EventSourceResponse]:
    """It is a dependency so that its body is closed however it ends."""
    taken = await take_request(caller, agent, tenant, input)
    async with aclosing(chunks(caller, Reply(caller, input, taken).encoded(), CUT_SHORT)) as body:
        yield EventSourceResponse(body, headers=UNBUFFERED)


@router.post(
    "/{agent}",
    dependencies=needs("reply"),
    response_class=StreamingResponse,
    responses={200: {"content": {EventSourceResponse.media_type: {"itemSchema": EVENT_SCHEMA}}}},
)
async def run_agui(
    response: Annotated[EventSourceResponse, Depends(_response)],
) -> EventSourceResponse:
    """Start a thread, message it, or resume its interrupts. Each `data` is an AG-UI event."""
    return response
