"""Stores a tool's artifact and commands as JSON, and rebuilds them with their types.

LangGraph's own serializer would store messages with their ids, which differ in a replay.
"""

import dataclasses
import sys
from collections.abc import Sequence
from functools import reduce
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.types import Send
from pydantic import BaseModel, PydanticUserError, TypeAdapter

from roundsman.core.values import Json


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
            if value is None or kind in (bool, int, float, str):
                return value
            if result is not None and value is result:
                return {"result": value.status}
            if kind is list:
                return [write(item) for item in value]
            if kind is dict:
                return {"type": _name(kind), "items": [write([*pair]) for pair in value.items()]}
            if kind in (tuple, set, frozenset):
                return {"type": _name(kind), "items": write(list(value))}
            if isinstance(value, BaseMessage) and value.id in positions:
                at = positions[value.id]
                return {"at": at} if value == self._history[at] else {"at": at, **by_fields(value)}
            if isinstance(value, BaseModel | Send) or dataclasses.is_dataclass(value):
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
            case {"type": name, "items": items}:
                return _named(name)(self.read(items, result))
            case {"type": name, "json": plain}:
                return TypeAdapter(_named(name)).validate_python(plain)
            case {"type": name, "fields": written}:
                kind = _named(name)
                fields = {key: self.read(item, result) for key, item in written.items()}
                if "at" in note:
                    fields["id"] = self._history[note["at"]].id
                return (kind.model_construct if issubclass(kind, BaseModel) else kind)(**fields)
            case {"at": at}:
                return self._history[at]
        return note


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
    try:
        return reduce(getattr, path.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        raise Unstorable(f"{name} is not at the top level of an imported module.") from None
