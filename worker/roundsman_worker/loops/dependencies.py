"""What tools change in a framework's dependencies. A replay calls no tool, so it sets them."""

import dataclasses
import json
from collections import deque
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, get_type_hints
from uuid import UUID

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from roundsman.core.values import MAX_DEPTH, Json

_ITEMS = "its items"
"""The one field of a list."""
_SCALARS = (str, int, float, type(None), Decimal, date, time, timedelta, UUID, Enum, PurePath)


def snapshot(dependencies: object) -> dict[str, Json]:
    """Each field, as a list of its value. A client or a connection is the world, and is None."""
    fields = list(_fields(dependencies).items())  # a tool's thread may be changing them
    return {name: _stored(value) for name, value in fields if isinstance(name, str)}


def changes(before: dict[str, Json], after: dict[str, Json]) -> dict[str, Json]:
    """The fields that differ, each as a list of its new value. It is empty if the field is gone."""
    found = {name: after.get(name, []) for name in before | after}
    return {name: new for name, new in found.items() if new not in (None, before.get(name))}


def restore(dependencies: Any, changed: dict[str, Json]) -> None:
    """Fields are replaced, and never changed in place: other runs may share what they held."""
    if isinstance(dependencies, list):
        dependencies[:] = changed.get(_ITEMS, [dependencies])[0]
        return
    hints: dict[str, Any] = {}
    with suppress(NameError):  # a type that is imported only for a type checker
        hints = get_type_hints(type(dependencies))
    fields = _fields(dependencies)
    for name, new in changed.items():
        if not new:
            if isinstance(dependencies, dict):
                dependencies.pop(name, None)
            continue
        held = type(fields.get(name))
        is_json = issubclass(held, str | int | float | list | dict | None)
        adapter = TypeAdapter(hints.get(name, Any if is_json else held))
        value = adapter.validate_json(json.dumps(new[0]))
        if isinstance(dependencies, dict):
            dependencies[name] = value
        else:
            object.__setattr__(dependencies, name, value)  # a frozen class may hold a list


def _stored(value: Any) -> list[Json] | None:
    with suppress(TypeError, ValueError):  # such as a dict whose keys have no form in JSON
        if _is_plain(value, MAX_DEPTH):
            return [to_jsonable_python(value, round_trip=True)]
    return None


def _fields(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {_ITEMS: value}
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return getattr(value, "__dict__", {})


def _is_plain(value: Any, depth: int) -> bool:
    if isinstance(value, _SCALARS):
        return True
    if isinstance(value, list | tuple | set | frozenset | deque):
        parts = list(value)
    elif isinstance(value, dict | BaseModel) or dataclasses.is_dataclass(type(value)):
        parts = [part for field in list(_fields(value).items()) for part in field]
    else:
        return False
    return depth > 0 and all(_is_plain(part, depth - 1) for part in parts)
