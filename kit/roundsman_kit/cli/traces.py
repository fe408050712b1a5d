"""Prints a trace as a table."""

from collections.abc import Sequence

from roundsman import TraceRow
from roundsman.core.values import as_text
from roundsman.core.views.display import sender, status_in_words, usd
from roundsman_kit.cli.terminal import Screen, Span, brief, styled

HEAD = ("#", "ACTION", "VERDICT", "RESULT", "GAINED", "COST", "LEFT")
BELOW = "| "
MAX_ARGUMENT_CHARS = 22
MAX_RESULT_CHARS = 40
MAX_REASON_CHARS = 200


def print_trace(screen: Screen, rows: Sequence[TraceRow], parent_id: str | None = None) -> None:
    screen.table([_cells(row) for row in rows], head=HEAD, wrap={1: 3, 3: 3, 4: 1})
    family = {parent_id: "Parent"} if parent_id else {}
    family |= {row.child_id: f"{BELOW * row.depth}{row.action}" for row in rows if row.child_id}
    if family:
        screen.line()
        screen.table([[who, (f"roundsman trace {id}", "cyan")] for id, who in family.items()])


def _cells(row: TraceRow) -> list[Span]:
    verdict, _, why = (row.verdict or "").partition(": ")
    return [
        f"{BELOW * row.depth}{row.round}",
        _action(row),
        (verdict, "" if verdict == "allow" else "yellow"),
        _result(row, why),
        (", ".join(row.gained), "green"),
        usd(row.cost_usd) if row.cost_usd else "-",
        usd(row.left_usd),
    ]


def _action(row: TraceRow) -> Span:
    match row.kind:
        case "tool":
            values = ", ".join(map(as_text, (row.arguments or {}).values()))
            return f"{row.action} {brief(values, MAX_ARGUMENT_CHARS)}".strip()
        case "model":
            return "model", "dim"
        case "ending":
            return styled(row.action)
        case "message" if row.action == "compaction":
            return "compaction", "dim"
        case "message":
            return f"message from {sender(row.action)}"
    return f"{row.action} {row.action_id or ''}".strip()


def _result(row: TraceRow, why: str) -> str:
    tries = f"{row.attempts} attempts" if row.attempts > 1 else None
    if row.status == "summary":
        return "wrote a summary of old rounds"
    if row.status == "planned" and (row.attempts or row.child_id):
        return ": ".join(filter(None, [status_in_words(row), tries]))
    if row.status in ("succeeded", "whole"):
        parts = [tries, brief(row.result, MAX_RESULT_CHARS)]
    else:
        parts = [row.status, tries, brief(row.result or why, MAX_REASON_CHARS)]
    return ": ".join(filter(None, parts))
