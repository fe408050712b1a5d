"""What the round asks of a model, and what it gets back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from roundsman.core.log.transcript import Message, ModelErrorKind, ToolDefinition, Turn, Usage
from roundsman.core.model import Model

DeltaKind = Literal["text_delta", "thinking"]
OnDelta = Callable[[DeltaKind, str], None]


@dataclass(frozen=True)
class Request:
    model: Model
    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolDefinition]
    max_output_tokens: int
    cache_key: str | None = None
    """Shared by requests that begin alike."""


@dataclass(frozen=True)
class Reply:
    turn: Turn
    """A turn that is not whole holds no calls."""
    usage: Usage | None
    """None if the server reported none."""
    service_tier: str | None = None


class Provider(Protocol):
    async def ask(self, request: Request, on_delta: OnDelta) -> Reply: ...


class ModelError(Exception):
    """A failed attempt."""

    def __init__(
        self,
        kind: ModelErrorKind,
        message: str,
        *,
        billed: bool = False,
        usage: Usage | None = None,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.billed = billed
        """The provider may have done work: false only after an HTTP error or a failed connect."""
        self.usage = usage
        """The final count, if the provider gave one before it failed."""
        self.retry_after_s = retry_after_s
