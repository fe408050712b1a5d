"""All output goes through here, where whatever a user or a model wrote stays plain text."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from itertools import zip_longest

import typer
from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.text import Text

Span = str | tuple[str, str]
"""Text, alone or with a style."""

NARROWEST_PAGE = 80
NARROWEST_COLUMN = 10
GAP = "  "
# Control characters but for tab and newline, line separators, bidi controls and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


class Screen:
    def __init__(self, *, stderr: bool = False) -> None:
        self._console = Console(stderr=stderr, soft_wrap=True)

    def line(self, *spans: Span, end: str = "\n") -> None:
        """Never wrapped, so that ids and commands can be copied."""
        self._console.print(Text.assemble(*map(_as_text, spans)), end=end)

    def paragraph(self, span: Span) -> None:
        self.table([[span]], wrap={0: 1})

    def table(
        self,
        rows: Sequence[Sequence[Span]],
        *,
        head: Sequence[str] = (),
        wrap: Mapping[int, int] | None = None,
    ) -> None:
        """The columns in `wrap` share the spare width by weight. The others are never cut."""
        headed = [[(title, "bold") for title in head], *rows] if head else rows
        cells = [[_as_text(span) for span in row] for row in headed]
        widths = self._widths(cells, wrap or {})
        for row in cells:
            wrapped = [
                cell.wrap(self._console, width, overflow="fold")
                for cell, width in zip(row, widths, strict=True)
            ]
            for pieces in zip_longest(*wrapped):
                line = Text(GAP).join(map(_padded, pieces, widths))
                line.rstrip()
                self._console.print(line)

    def _widths(self, cells: list[list[Text]], wrap: Mapping[int, int]) -> list[int]:
        widths = [max(1, *(c.cell_len for c in column)) for column in zip(*cells, strict=True)]
        fixed = sum(width for index, width in enumerate(widths) if index not in wrap)
        page = max(self._console.width, NARROWEST_PAGE)
        spare, weight = page - fixed - len(GAP) * (len(widths) - 1), sum(wrap.values())
        # Those that need least go first, and leave the rest of their share to the others.
        for index in sorted(wrap, key=lambda index: widths[index] / wrap[index]):
            share = max(NARROWEST_COLUMN, spare * wrap[index] // weight)
            widths[index] = min(widths[index], share)
            spare, weight = spare - widths[index], weight - wrap[index]
        return widths


out, err = Screen(), Screen(stderr=True)


def print_json(value: object) -> None:
    """In ASCII, so that this too is safe in a terminal."""
    print(json.dumps(to_jsonable_python(value), indent=2), flush=True)


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def confirm_or_exit(question: str) -> None:
    # Not `typer.confirm`, which writes to standard output too.
    err.line(f"{question} [y/N] ", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        err.line("Nothing was changed.")
        raise typer.Exit(1)


def _as_text(span: Span) -> Text:
    text, style = (span, "") if isinstance(span, str) else span
    shown = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    return Text(shown.expandtabs(4), style)


def _padded(piece: Text | None, width: int) -> Text:
    piece = piece or Text()
    piece.rstrip()
    return Text.assemble(piece, " " * (width - piece.cell_len))
