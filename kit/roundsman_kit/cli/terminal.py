"""Terminal output: lines, tables and JSON. Whatever a user or a model wrote stays plain text."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby, zip_longest
from operator import itemgetter

import typer
from pydantic_core import to_jsonable_python
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from roundsman.core.tenants import DEFAULT_TENANT
from roundsman.core.values import Json, as_text, one_line
from roundsman.core.views.display import duration, escape_hidden, pretty, tone

Span = str | tuple[str, str]
"""Text, alone or with a style."""

NARROWEST_PAGE = 80
NARROWEST_COLUMN = 10
GAP = "  "
_COLOURS = {"good": "green", "info": "cyan", "warn": "yellow", "bad": "red", "plain": ""}
# Control characters but for tab and newline, line separators, bidi controls and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


class Screen:
    """Standard output or standard error, with control characters escaped."""

    def __init__(self, *, stderr: bool = False) -> None:
        self._console = Console(stderr=stderr, soft_wrap=True)

    def line(self, *spans: Span, end: str = "\n") -> None:
        """Print one line. It is never wrapped, so that ids and commands can be copied."""
        self._print([*map(_escaped, spans), (end, "")])

    def lines(self, texts: Iterable[str]) -> None:
        self._print((f"{_escaped(text)[0]}\n", "") for text in texts)

    def paragraph(self, span: Span) -> None:
        self.table([[span]], wrap={0: 1})

    def table(
        self,
        rows: Sequence[Sequence[Span]],
        *,
        head: Sequence[str] = (),
        wrap: Mapping[int, int] | None = None,
    ) -> None:
        """Print a table. The columns in `wrap` share the spare width by weight; no other is cut."""
        headed = [[(title, "bold") for title in head], *rows] if head else rows
        cells = [[_escaped(span) for span in row] for row in headed]
        widths = self._widths(cells, wrap or {})
        whole: list[tuple[str, str]] = []
        for row in cells:
            texts, styles = zip(*row, strict=True)
            for pieces in zip_longest(*map(self._folded, texts, widths), fillvalue=""):
                indent = ""
                for piece, style, width in zip(pieces, styles, widths, strict=True):
                    if piece := piece.rstrip():
                        whole += (indent, ""), (piece, style)
                        indent = ""
                    indent += " " * (width - cell_len(piece)) + GAP
                whole.append(("\n", ""))
        self._print(whole)

    def _print(self, spans: Iterable[tuple[str, str]]) -> None:
        """Print text that is already escaped and laid out. rich is slow for each piece it gets."""
        segments = (
            Segment("".join(text for text, _ in alike), Style.parse(style) if style else None)
            for style, alike in groupby(spans, key=itemgetter(1))
        )
        self._console.print(Segments(segments), end="")

    def _folded(self, text: str, width: int) -> list[str]:
        if "\n" not in text and cell_len(text) <= width:
            return [text]
        return [line.plain for line in Text(text).wrap(self._console, width, overflow="fold")]

    def _widths(self, cells: list[list[tuple[str, str]]], wrap: Mapping[int, int]) -> list[int]:
        columns = zip(*cells, strict=True)
        widths = [max(1, *(cell_len(text) for text, _ in column)) for column in columns]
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
    """Print JSON in ASCII, so that it holds nothing that a terminal would act on."""
    print(json.dumps(to_jsonable_python(value), indent=2), flush=True)


def print_result(value: object, as_json: bool, line: str) -> None:
    """Print the value as JSON, or else the line."""
    if as_json:
        print_json(value)
    else:
        out.line(line)


def print_list(
    value: object, as_json: bool, head: Sequence[str], rows: Sequence[Sequence[Span]], empty: str
) -> None:
    """Print the value as JSON, or else the rows as a table. With no rows, say `empty`."""
    if as_json:
        print_json(value)
    elif rows:
        out.table(rows, head=head)
    else:
        err.line(empty)


def add_column(head: list[str], rows: list[list[Span]], title: str, cells: Sequence[str]) -> None:
    head.append(title)
    for row, cell in zip(rows, cells, strict=True):
        row.append(cell)


def add_tenant_column(head: list[str], rows: list[list[Span]], tenants: Sequence[str]) -> None:
    """Add a column of tenants, unless all are the default one."""
    if set(tenants) != {DEFAULT_TENANT}:
        add_column(head, rows, "TENANT", tenants)


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def confirm_or_exit(question: str) -> None:
    # Not `typer.confirm`, which writes to standard output too.
    err.line(f"{question} [y/N] ", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        err.line("Nothing was changed.")
        raise typer.Exit(1)


def _escaped(span: Span) -> tuple[str, str]:
    text, style = (span, "") if isinstance(span, str) else span
    shown = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    return shown.expandtabs(4), style


def brief(value: Json, max_chars: int) -> str:
    """A value on one line, cut to a length."""
    return "" if value is None else one_line(as_text(value), max_chars)


def full_text(value: Json) -> str:
    return value if isinstance(value, str) else pretty(value)


def call_text(tool: str, arguments: Json) -> str:
    """A tool call, as in `refund(order="A-1")`."""
    if not isinstance(arguments, dict):
        return f"{tool}({brief(arguments, 200)})"
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
    return escape_hidden(f"{tool}({', '.join(pairs)})")


def age(since: datetime) -> str:
    """The time since then, with no space in it, so that a script can split a table's columns."""
    return duration((datetime.now(UTC) - since).total_seconds()).replace(" ", "")


def styled(state: str) -> tuple[str, str]:
    """A run's state or a call's status, with its colour."""
    return state, _COLOURS[tone(state)]
