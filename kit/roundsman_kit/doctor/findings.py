"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "note", "problem"]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    """A note is a choice to be aware of, or something that could not be checked."""
    detail: str
    mend: str | None = None


def verdict(check: str, is_sound: object, detail: str, mend: str) -> Finding:
    return Finding(check, "ok", detail) if is_sound else Finding(check, "problem", detail, mend)
