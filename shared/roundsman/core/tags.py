"""Tags: the names and values by which an application finds its runs again."""

import re
from collections.abc import Iterable, Mapping

from roundsman.core.errors import Rejected
from roundsman.core.values import one_line

MAX_TAGS = 20
MAX_NAME_CHARS = 64
MAX_VALUE_CHARS = 256

_NOT_TEXT = r"\x00-\x1f\x7f-\x9f\ud800-\udfff"
_NAME = re.compile(rf"[^:{_NOT_TEXT}]{{1,{MAX_NAME_CHARS}}}")
_VALUE = re.compile(rf"[^{_NOT_TEXT}]{{0,{MAX_VALUE_CHARS}}}")


def checked_tags(tags: object) -> dict[str, str]:
    if not isinstance(tags, Mapping):
        raise Rejected("invalid_tags", 'The tags must be a dict, such as {"ticket": "77"}.')
    if len(tags) > MAX_TAGS:
        raise Rejected("invalid_tags", f"There are {len(tags)} tags, and the limit is {MAX_TAGS}.")
    for name, value in tags.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            rule = f"1 to {MAX_NAME_CHARS} characters on one line, with no colon"
            raise Rejected("invalid_tags", f"A tag's name must be {rule}.")
        if not (isinstance(value, str) and _VALUE.fullmatch(value)):
            rule = f"text of at most {MAX_VALUE_CHARS} characters, on one line"
            raise Rejected("invalid_tags", f"The value of the tag {name!r} must be {rule}.")
    return dict(tags)


def parse_tags(written: Iterable[str]) -> dict[str, str]:
    """Tags as a URL or a command line has them: `ticket:77`."""
    tags: dict[str, str] = {}
    for each in written:
        name, colon, value = each.partition(":")
        if not colon:
            raise Rejected("invalid_tags", "Write a tag as NAME:VALUE, such as ticket:77.")
        if tags.setdefault(name, value) != value:
            shown = one_line(name, MAX_NAME_CHARS)
            raise Rejected("invalid_tags", f"The tag {shown!r} is given two values.")
    return tags
