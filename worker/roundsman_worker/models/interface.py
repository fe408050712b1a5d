"""The interface between the round and any model: a request, a reply and an error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from roundsman.core.log.transcript import (
    Controls,
    Message,
    ModelErrorKind,
    ToolDefinition,
    Turn,
    Usage,
)
from roundsman.core.model import Model
from roundsman.core.state.bodies import Body
from roundsman_worker.models.written import WrittenHistory

DeltaKind = Literal["text_delta", "thinking", "reset"]
"""`reset` has no text, and takes back the deltas before it."""
OnDelta = Callable[[DeltaKind, str], None]
OnSend = Callable[[Body], None]


@dataclass(frozen=True)
class Request:
    model: Model
    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolDefinition]
    max_output_tokens: int
    cache_key: str | None = None
    """The prompt cache's key, which requests with the same prefix share."""
    on_send: OnSend = lambda body: None
    """It is given each body as it goes out. A request that is repaired has several."""
    controls: Controls | None = None
    written: WrittenHistory = field(default_factory=WrittenHistory)
    """Pass the same one with each request of a conversation."""


@dataclass(frozen=True)
class Reply:
    turn: Turn
    """The model's turn. It has no calls if it was cut off or refused."""
    usage: Usage | None
    """The token counts, if the server reported any."""
    service_tier: str | None = None
    cost_usd: float | None = None
    """The bill, if the server reported it."""


class Provider(Protocol):
    async def ask(self, request: Request, on_delta: OnDelta) -> Reply: ...


class ModelError(Exception):
    """A failed attempt at a model call."""

    def __init__(
        self,
        kind: ModelErrorKind,
        message: str,
        *,
        billed: bool = False,
        usage: Usage | None = None,
        retry_after_s: float | None = None,
        token_limit: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.billed = billed
        """Whether it may be charged for. False only if the model surely never began."""
        self.usage = usage
        """The final count, if the provider gave one before it failed."""
        self.retry_after_s = retry_after_s
        self.token_limit = token_limit
        """The most tokens that a request may take, input and output, if the error says."""
