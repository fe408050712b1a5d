"""What a loop is waiting for: replies, the outcomes of calls, or its next prompt."""

import asyncio
from collections.abc import Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from roundsman.authoring.port import Body, CallOutcome, ModelReply, ModelRequest
from roundsman.core.log import Fingerprint
from roundsman.core.log.transcript import ToolCall, UserText

T = TypeVar("T")


@dataclass(eq=False)
class Pending(Generic[T]):
    """It is done once it is answered, or once the framework has stopped waiting."""

    future: asyncio.Future[T] = field(init=False, default_factory=asyncio.Future)


@dataclass(eq=False)
class PendingReply(Pending[ModelReply]):
    request: ModelRequest
    fingerprint: Fingerprint | None


@dataclass(eq=False)
class PendingCall(Pending[CallOutcome]):
    call: ToolCall
    body: Body | None
    needs_approval: bool
    variables: dict[ContextVar[Any], Any]
    """The context variables that the framework had set."""
    restored: set[str] = field(default_factory=set)
    """Of what its attempts have saved, that which the dependencies already have."""


@dataclass(eq=False)
class PendingPrompt(Pending[UserText]):
    output: Any = None
    tripped: str | None = None
    """Set in place of an output, if a guardrail stopped the framework."""
    error: Exception | None = None
    """Set in place of an output, if the framework gave up on the model."""


async def on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Do the work on the worker's event loop. Sync code runs a nested agent on one of its own."""
    if asyncio.get_running_loop() is loop:
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
