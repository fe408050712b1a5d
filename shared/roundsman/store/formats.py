"""Records to JSON and back."""

import re
from typing import TypeVar

from roundsman.core.errors import RoundsmanError
from roundsman.core.log import Record
from roundsman.core.values import FORMAT, Data

D = TypeVar("D", bound=Data)

_FORMAT_FIELD = re.compile(r'\{"format":(\d+)')


class NewerFormat(RoundsmanError):
    def __init__(self, format: int) -> None:
        super().__init__(
            f"The store holds format {format}, and this release reads up to {FORMAT}: upgrade it."
        )


def dump(record: Data) -> str:
    """A log leaves out defaults, which makes those of its entries part of the stored format."""
    return record.model_dump_json(exclude_defaults=isinstance(record, Record))


def parse(type_: type[D], json: str) -> D:
    named = _FORMAT_FIELD.match(json)
    if named and int(named[1]) > FORMAT:
        raise NewerFormat(int(named[1]))
    return type_.model_validate_json(json)
