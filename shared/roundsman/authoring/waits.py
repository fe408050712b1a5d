"""What a tool returns to wait, and two tools that only wait."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from roundsman.authoring.tools import tool
from roundsman.core.log import WaitOpened
from roundsman.core.values import Json, encodable, size_bytes

DAY_S = 86_400
DEFAULT_TIMEOUT_S = 7 * DAY_S
MAX_WAIT_S = 366 * DAY_S
LAST_YEAR = 2200
MAX_NAME_CHARS = 200
MAX_QUESTION_CHARS = 10_000
MAX_SCHEMA_BYTES = 50_000

Mask = Callable[[str], str]
"""Masks the secrets in a text."""


@dataclass(frozen=True)
class WaitFor:
    """Wait for `run.signal(name, payload)`. The payload is the call's result."""

    name: str
    _: KW_ONLY
    timeout_s: float = DEFAULT_TIMEOUT_S
    result: Any = None
    """A pydantic type that the payload must fit. By default, any JSON does."""

    def __post_init__(self) -> None:
        if problem := name_problem(self.name):
            raise ValueError(problem)
        _check_seconds(self.timeout_s, "timeout_s")
        _ = self._schema  # so that a type with no schema fails in the tool

    @cached_property
    def _schema(self) -> dict[str, Json] | None:
        return _schema_of(self.result)

    def opened(self, action_id: str, now_ms: int, mask: Mask) -> WaitOpened:
        return WaitOpened(
            action_id=action_id,
            waits_for="signal",
            until_ms=now_ms + round(self.timeout_s * 1000),
            name=mask(self.name)[:MAX_NAME_CHARS],
            expects=self._schema,
        )


@dataclass(frozen=True)
class Question:
    """Wait for `run.answer(value)`. The value is the call's result."""

    text: str
    _: KW_ONLY
    answer: Any = str
    """A pydantic type that the answer must fit."""
    timeout_s: float = DEFAULT_TIMEOUT_S

    def __post_init__(self) -> None:
        if not (isinstance(self.text, str) and 0 < len(self.text) <= MAX_QUESTION_CHARS):
            raise ValueError(f"A question must be text of 1 to {MAX_QUESTION_CHARS} characters.")
        _check_seconds(self.timeout_s, "timeout_s")
        _ = self._schema

    @cached_property
    def _schema(self) -> dict[str, Json] | None:
        return _schema_of(self.answer)

    def opened(self, action_id: str, now_ms: int, mask: Mask) -> WaitOpened:
        return WaitOpened(
            action_id=action_id,
            waits_for="question",
            until_ms=now_ms + round(self.timeout_s * 1000),
            question=mask(encodable(self.text))[:MAX_QUESTION_CHARS],
            expects=self._schema,
        )


@dataclass(frozen=True)
class Sleep:
    """Wait for some seconds, or until a time. The time of waking is the call's result."""

    seconds: float | None = None
    _: KW_ONLY
    until: datetime | None = None

    def __post_init__(self) -> None:
        if (self.seconds is None) == (self.until is None):
            raise ValueError("Sleep takes either seconds or until.")
        if self.seconds is not None:
            _check_seconds(self.seconds, "seconds")
        elif not (isinstance(self.until, datetime) and self.until.tzinfo):
            raise ValueError("until must be a datetime with a time zone.")
        elif self.until.year > LAST_YEAR:
            raise ValueError(f"until must be no later than the year {LAST_YEAR}.")

    def opened(self, action_id: str, now_ms: int, mask: Mask) -> WaitOpened:
        until_s = self.until.timestamp() if self.until else now_ms / 1000 + (self.seconds or 0)
        until_ms = max(now_ms, round(until_s * 1000))
        return WaitOpened(action_id=action_id, waits_for="sleep", until_ms=until_ms)


@dataclass(frozen=True)
class TaskSent:
    """Wait for the result of a task on another queue. Only a `TaskTool` returns it."""

    task_id: str
    timeout_s: float

    def opened(self, action_id: str, now_ms: int, mask: Mask) -> WaitOpened:
        until_ms = now_ms + round(self.timeout_s * 1000)
        return WaitOpened(
            action_id=action_id, waits_for="task", until_ms=until_ms, task_id=self.task_id
        )


AnyWait = WaitFor | Question | Sleep | TaskSent


def name_problem(name: object) -> str | None:
    if isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_CHARS:
        return None
    return f"A signal's name must be 1 to {MAX_NAME_CHARS} printable characters."


def _check_seconds(seconds: object, label: str) -> None:
    if not (isinstance(seconds, int | float) and 0 <= seconds <= MAX_WAIT_S):
        raise ValueError(f"{label} must be from 0 to {MAX_WAIT_S}, which is 366 days.")


def _schema_of(type_: Any) -> dict[str, Json] | None:
    schema = None if type_ is None else TypeAdapter(type_).json_schema()
    if size_bytes(schema) > MAX_SCHEMA_BYTES:
        raise ValueError(f"The type's JSON schema is over {MAX_SCHEMA_BYTES} bytes.")
    return schema


@tool(effect="read")
async def ask_user(
    question: Annotated[str, Field(min_length=1, max_length=MAX_QUESTION_CHARS)],
) -> Question:
    """Ask the user a question, and wait for the answer. Use it when you cannot go on without it."""
    return Question(question)


@tool(effect="read")
async def sleep(seconds: Annotated[float, Field(ge=0, le=MAX_WAIT_S)]) -> Sleep:
    """Wait for so many seconds, which costs nothing. The result is the time of waking."""
    return Sleep(seconds)
