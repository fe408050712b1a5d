"""A run's values: the texts and the JSON that traces and packets show only the start of."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from roundsman.core import log
from roundsman.core.log.loops import CallsRequested
from roundsman.core.log.transcript import File, Text, Thinking
from roundsman.core.values import Data, Json, cut, read_json
from roundsman.core.views.packet import BRIEF_BYTES


class Value(Data):
    """One value of a run, whole."""

    name: str
    content: Json
    files: tuple[File, ...] = ()
    """The images and PDFs that a tool returned with it."""


@dataclass(frozen=True)
class Excerpt:
    """The start of a value."""

    name: str
    """Pass it to `run.value` for the whole."""
    start: Json
    is_whole: bool

    @classmethod
    def of(cls, name: str, content: Json) -> Self:
        start = cut(content, BRIEF_BYTES)
        return cls(name, start, start is content)


def values_in(entry: log.Entry) -> dict[str, Json]:
    """The values that an entry holds. One's name is the entry's cursor, a dot and its key here."""
    found: dict[str, Json] = {}
    match entry:
        case log.ModelResponded(turn=turn):
            found["thinking"] = "\n\n".join(p.text for p in turn.parts if isinstance(p, Thinking))
            found["text"] = "".join(p.text for p in turn.parts if isinstance(p, Text))
            found |= {f"call{n}": call.arguments for n, call in enumerate(turn.calls, 1)}
        case CallsRequested():
            found |= {f"call{n}": call.arguments for n, call in enumerate(entry.calls, entry.first)}
        case log.NestedCallAnswered():
            found["text"] = entry.text
        case log.ModelFailed():
            found["error"] = entry.message
        case log.MessageReceived() | log.InstructionAdded():
            found["message"] = entry.text
        case log.Compacted():
            found["summary"] = entry.summary or entry.note
        case log.CallValidated():
            found |= {"arguments": entry.arguments, "verdict": entry.why, "preview": entry.preview}
        case log.CallApproved():
            found["arguments"] = entry.arguments
        case log.AttemptEnded():
            found["error"] = entry.error
        case log.WaitOpened():
            found["question"] = entry.question
        case log.CallFinished(status="succeeded"):
            return {"result": entry.result}
        case log.CallFinished():
            found["error"] = entry.error
        case log.ProgressChecked():
            found["evidence"] = entry.covered or None
        case log.HandoffResolved():
            found["note"] = entry.note
    return {key: value for key, value in found.items() if value not in (None, "")}


def streamed_text(pieces: Iterable[log.Piece]) -> str:
    """What a reader of a reply in progress was left looking at."""
    texts: list[str] = []
    for kind, text in pieces:
        if kind == "reset":
            texts.clear()
        elif kind == "text_delta":
            texts.append(text)
    return "".join(texts)


def formatted(content: Json) -> list[tuple[str, str]]:
    """A value laid out for reading, as texts that each have a heading, which may be empty.

    JSON would hide the line breaks of a file or a letter, so such a field stands on its own.
    """
    if isinstance(content, str):
        return [("", _indented_if_json(content))]
    if isinstance(content, dict) and any(map(_has_lines, content.values())):
        return [
            (name, item if _has_lines(item) else _indented(item)) for name, item in content.items()
        ]
    if isinstance(content, list) and content and all(map(_is_message, content)):
        return [(message["role"], message["content"]) for message in content]
    return [("", _indented(content))]


def _indented(content: Json) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False)


def _indented_if_json(text: str) -> str:
    """Many tools return JSON as text. It is left alone if parsing it would change a number."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            parsed = read_json(text)
            spellings = (json.dumps(parsed, ensure_ascii=each) for each in (False, True))
            if "".join(text.split()) in ("".join(each.split()) for each in spellings):
                return _indented(parsed)
    return text


def _has_lines(item: Json) -> bool:
    return isinstance(item, str) and "\n" in item


def _is_message(item: Json) -> bool:
    is_pair = isinstance(item, dict) and item.keys() == {"role", "content"}
    return is_pair and all(isinstance(each, str) for each in item.values())
