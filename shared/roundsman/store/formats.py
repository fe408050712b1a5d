"""Records to JSON and back."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import TypeAdapter

from roundsman.core.errors import RoundsmanError
from roundsman.core.log import Entry, Record
from roundsman.core.values import FORMAT, Data

D = TypeVar("D", bound=Data)

_ANY = TypeAdapter(Any).serializer
_FORMAT_FIELD = re.compile(r'\{"format":(\d+)')


class NewerFormat(RoundsmanError):
    def __init__(self, format: int) -> None:
        super().__init__(
            f"The store holds format {format}, and this release reads up to {FORMAT}: upgrade it."
        )


def dump(record: Data) -> str:
    return dump_record(record.entries) if isinstance(record, Record) else record.model_dump_json()


def dump_record(entries: Sequence[tuple[int, Entry]]) -> str:
    """A log leaves out defaults, which makes those of its entries part of the stored format."""
    return _ANY.to_json({"format": FORMAT, "entries": entries}, exclude_defaults=True).decode()


def parse(type_: type[D], json: str) -> D:
    named = _FORMAT_FIELD.match(json)
    if named and int(named[1]) > FORMAT:
        raise NewerFormat(int(named[1]))
    return type_.model_validate_json(json)
