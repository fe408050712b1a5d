"""A run's content: its log, attachments, late results and packets, as the texts that are stored."""

import json
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from roundsman.core.log import Record
from roundsman.core.values import FORMAT
from roundsman.core.views.packet import Packet
from roundsman.core.views.snapshot import LogLine, RunCopy
from roundsman.store.formats import LARGE_RECORD_CHARS, NewerFormat, dump, dump_outline, parse

PAGE_CHARS = 1_000_000

Kind = Literal["record", "deltas", "child"]


class Line(NamedTuple):
    """One item of a log."""

    version: int
    position: int
    kind: Kind
    text: str

    @classmethod
    def of(cls, line: LogLine) -> Self:
        if line.record:
            return cls(line.version, 0, "record", dump(line.record))
        if line.deltas:
            return cls(line.version, line.position, "deltas", dump(line.deltas))
        return cls(line.version, line.position, "child", str(line.child))

    @property
    def id(self) -> str:
        """Its id in the stream."""
        return f"{self.version}-{self.position}"

    @property
    def outline(self) -> str:
        if self.kind != "record" or len(self.text) < LARGE_RECORD_CHARS:
            return ""
        return dump_outline(parse(Record, self.text).entries, self.text)


@dataclass(frozen=True)
class Content:
    log: list[Line] = field(default_factory=list)
    packets: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    late: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, copy: RunCopy, packets: Sequence[Packet]) -> Self:
        return cls(
            log=list(map(Line.of, copy.lines)),
            packets={packet.id: dump(packet) for packet in packets},
            files=copy.files,
            late={f"{late.action_id}/{late.attempt}": dump(late) for late in copy.late},
        )

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Read a packed run. retention/copy.lua describes its lines."""
        content = cls()
        for line in zlib.decompress(packed).decode().split("\n"):
            match line.split(" ", 2):
                case ["format", _, number] if int(number) > FORMAT:
                    raise NewerFormat(int(number))
                case ["record" | "deltas" | "child" as kind, id, text]:
                    version, position = map(int, id.split("-"))
                    content.log.append(Line(version, position, kind, text))
                case ["packet", id, text]:
                    content.packets[id] = text
                case ["files", _, text]:
                    content.files.update(json.loads(text))
        return content

    @property
    def chars(self) -> int:
        texts = (*self.packets.values(), *self.files.values(), *self.late.values())
        return sum(len(line.text) for line in self.log) + sum(map(len, texts))

    def sizes(self) -> dict[str, int]:
        """What `logs.write_content` needs to read `payloads`."""
        return {part: len(getattr(self, part)) for part in ("log", "files", "late", "packets")}

    def payloads(self) -> list[str]:
        log = [(line.id, line.kind, line.text, line.outline) for line in self.log]
        items = (*log, *self.files.items(), *self.late.items(), *self.packets.items())
        return [text for item in items for text in item]

    def page(
        self, start: str, most: int, want: Mapping[str, bool]
    ) -> tuple[list[Line], str | None]:
        """A page of the log and where the next starts, as `logs.read_page` reads a stream."""
        lines: list[Line] = []
        chars = 0
        for index in self._indexes_from(start, want.get("backwards", False)):
            line = self.log[index]
            if len(lines) >= most or chars >= PAGE_CHARS:
                return lines, line.id
            if line.kind == "record" or not want.get("records"):
                lines.append(line)
                chars += len(line.text)
        return lines, None

    def _indexes_from(self, start: str, backwards: bool) -> range:
        """`start` is as Redis takes it: `3-0`, `(3-0` to leave that item out, or `+`."""
        index = len(self.log)
        if start != "+":
            item = tuple(map(int, start.removeprefix("(").split("-")))
            bisect = bisect_left if start.startswith("(") == backwards else bisect_right
            index = bisect(self.log, item, key=lambda line: line[:2])
        return range(index - 1, -1, -1) if backwards else range(index, len(self.log))
