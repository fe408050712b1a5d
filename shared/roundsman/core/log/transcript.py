"""The messages of a conversation, in a form that belongs to no provider."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field

from roundsman.core.values import Data, Json, always, read_json


class Part(Data):
    native: dict[str, Json] = Field(default_factory=dict)
    """What only the turn's origin understands (a signature, an item id), to be sent back to it."""


class Text(Part):
    kind: Literal["text"] = always("text")
    text: str
    commentary: bool = False
    """Narration on the way to an answer, and no part of it."""


class Thinking(Part):
    kind: Literal["thinking"] = always("thinking")
    text: str


class ToolCall(Part):
    kind: Literal["call"] = always("call")
    id: str
    name: str
    arguments: dict[str, Json]
    fault: str | None = None
    """Why the arguments that the model wrote could not be kept."""
    sealed: str | None = None
    """The secret arguments, encrypted. In `arguments` they are masked."""

    @classmethod
    def parse(cls, id: str, name: str, written: str, native: dict[str, Json] | None = None) -> Self:
        """Read arguments as a model wrote them. Broken ones never enter the history."""
        try:
            arguments, fault = read_json(written.strip() or "{}"), None
            while isinstance(arguments, str):  # some models encode them twice
                arguments = read_json(arguments.strip() or "{}")
        except ValueError as error:
            arguments, fault = {}, f"not valid JSON: {error}"
        arguments = {} if arguments is None else arguments
        if not isinstance(arguments, dict):
            arguments, fault = {}, "not a JSON object"
        return cls(id=id, name=name, arguments=arguments, fault=fault, native=native or {})


Finish = Literal["whole", "cut", "refused", "lost_call"]
"""`lost_call` is a reply that ended for a tool call, which the server did not pass on."""


class Turn(Data):
    """One reply of a model."""

    parts: tuple[Annotated[Text | Thinking | ToolCall, Field(discriminator="kind")], ...]
    finish: Finish = "whole"
    origin: str = ""
    response_id: str | None = None
    """Set if the origin can go on from this turn without being sent the history."""

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def answer(self) -> str:
        return "".join(p.text for p in self.parts if isinstance(p, Text) and not p.commentary)


MediaType = Literal["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"]

PIXELS_PER_TOKEN = 750
LARGEST_IMAGE_TOKENS = 4800
"""Providers scale down an image that would take more."""
USUAL_TOKENS_PER_PAGE = 2000


class AttachmentInfo(Data):
    """What is known of a file. A job's files are stored once, beside its log."""

    digest: str
    name: str
    media_type: MediaType
    size_bytes: int
    pages: int = 0
    width: int = 0
    height: int = 0

    @property
    def token_estimate(self) -> int:
        if self.pages:
            return self.pages * USUAL_TOKENS_PER_PAGE
        return min(LARGEST_IMAGE_TOKENS, math.ceil(self.width * self.height / PIXELS_PER_TOKEN))


class File(AttachmentInfo):
    """An image or a PDF, with its content."""

    base64: str = Field(repr=False)


class UserText(Data):
    text: str
    files: tuple[File, ...] = ()


class ToolResult(Data):
    call_id: str
    text: str
    is_error: bool = False
    files: tuple[File, ...] = ()


Message = UserText | Turn | ToolResult
"""In a history, each turn is followed at once by one result per call, in the calls' order."""


class ToolDefinition(Data):
    name: str
    description: str
    parameters: dict[str, Json]


class Controls(Data):
    """How a framework wants the model to reply. A model's own `options` come first."""

    tool_choice: Literal["auto", "required", "none"] = "auto"
    tool: str | None = None
    """With `required`, the one tool to call."""
    parallel_calls: bool = True
    output_schema: dict[str, Json] | None = None
    """The JSON schema of a reply that has no calls."""
    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop: tuple[str, ...] = ()


MAIN = "main"
"""The scope of a hosted loop's own conversation, which people see and take part in."""


class Usage(Data):
    """Tokens by kind. Input includes both cache kinds, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that is kept for an hour, at a higher price."""
    reasoning_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        more = vars(other)
        return Usage(**{kind: count + more[kind] for kind, count in vars(self).items()})


ModelErrorKind = Literal[
    "rate_limit",
    "unavailable",  # a time-out, an overload, a failed connect or a broken stream
    "overflow",
    "auth",
    "billing",
    "no_such_model",
    "refused",  # any other request that would be refused again
]
