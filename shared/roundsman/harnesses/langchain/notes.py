"""Stores a tool's artifact and commands as JSON, and rebuilds them with their types.

LangGraph's own serializer would store messages with their ids, which differ in a replay.
"""

import dataclasses
import sys
from collections.abc import Sequence
from enum import Enum
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.types import Send
from pydantic import BaseModel, PydanticUserError, TypeAdapter

from roundsman.core.values import Json

COLLECTIONS = {kind.__name__: kind for kind in (dict, tuple, set, frozenset)}


class Unstorable(Exception):
    """A value could not be made again from its JSON."""


class Notes:
    """Reads and writes the notes of one call.

    `history` is the state's messages, which notes name by their positions.
    `result` is the call's own message, which the log has already.
    """

    def __init__(self, history: Sequence[BaseMessage]) -> None:
        self._history = history

    def write(self, value: Any, result: ToolMessage | None = None) -> Json:
        def write(value: Any) -> Json:
            kind = type(value)
            if value is None or kind in (bool, int):
                return value
            if isinstance(value, str | float) and not isinstance(value, Enum):
                # A message's `text` is of a subclass, and so is a score from NumPy.
                return str(value) if isinstance(value, str) else float(value)
            if result is not None and value is result:
                return {"result": value.status}
            if kind is list:
                return [write(item) for item in value]
            if kind in COLLECTIONS.values():
                items = map(list, value.items()) if kind is dict else value
                return {"type": kind.__name__, "items": write(list(items))}
            if isinstance(value, BaseMessage) and value.id in positions:
                at = positions[value.id]
                return {"at": at} if value == self._history[at] else {"at": at, **by_fields(value)}
            if _has_fields(kind):
                return by_fields(value)
            try:
                adapter = TypeAdapter(kind)
                return {"type": _name(kind), "json": adapter.dump_python(value, mode="json")}
            except (PydanticUserError, ValueError):
                raise Unstorable(f"it holds a {kind.__name__}, which has no JSON form.") from None

        def by_fields(value: Any) -> dict[str, Json]:
            fields = {name: write(item) for name, item in _fields(value).items()}
            return {"type": _name(type(value)), "fields": fields}

        positions = {message.id: at for at, message in enumerate(self._history)}
        return write(value)

    def read(self, note: Json, result: ToolMessage | None = None) -> Any:
        match note:
            case list():
                return [self.read(item, result) for item in note]
            case {"result": status} if result is not None:
                return result.model_copy(update={"status": status})
            case {"type": name, "items": items} if name in COLLECTIONS:
                return COLLECTIONS[name](self.read(items, result))
            case {"type": name, "json": plain}:
                return TypeAdapter(_named(name)).validate_python(plain)
            case {"type": name, "fields": written} if _has_fields(kind := _named(name)):
                fields = {key: self.read(item, result) for key, item in written.items()}
                if "at" in note:
                    fields["id"] = self._history[note["at"]].id
                return (kind.model_construct if issubclass(kind, BaseModel) else kind)(**fields)
            case {"at": at}:
                return self._history[at]
            case dict():
                raise Unstorable("its note is damaged.")
        return note


def _has_fields(kind: type) -> bool:
    return issubclass(kind, BaseModel | Send) or dataclasses.is_dataclass(kind)


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, Send):
        return {"node": value.node, "arg": value.arg}
    return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _named(name: str) -> Any:
    """The class of this name. A stored name never causes an import."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    if not isinstance(found, type):
        raise Unstorable(f"{name} is not a class at the top level of an imported module.")
    return found
