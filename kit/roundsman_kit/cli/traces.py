"""Prints a trace, or a timeline, as a table."""

from collections.abc import Sequence

from roundsman import TraceRow
from roundsman.core.values import as_text
from roundsman.core.views.display import (
    elapsed,
    lane_title,
    literal,
    sender,
    share,
    status_in_words,
    usd,
)
from roundsman.core.views.timeline import Lane, Timeline, bars
from roundsman_kit.cli.terminal import Screen, Span, brief, styled

HEAD = ("#", "ACTION", "VERDICT", "RESULT", "GAINED", "COST", "LEFT")
BELOW = "| "
MAX_ARGUMENT_CHARS = 22
MAX_RESULT_CHARS = 40
MAX_REASON_CHARS = 200
BAR_CHARS = 20


def print_trace(screen: Screen, rows: Sequence[TraceRow], parent_id: str | None = None) -> None:
    screen.table([_cells(row) for row in rows], head=HEAD, wrap={1: 3, 3: 3, 4: 1})
    family = {parent_id: "Parent"} if parent_id else {}
    family |= {row.child_id: f"{BELOW * row.depth}{row.action}" for row in rows if row.child_id}
    if family:
        screen.line()
        screen.table([[who, (f"roundsman trace {id}", "cyan")] for id, who in family.items()])


def print_timeline(screen: Screen, timeline: Timeline) -> None:
    rows = [
        [
            lane_title(lane),
            _bar(lane, timeline),
            str(lane.count),
            f"{elapsed(lane.seconds)} {share(lane.seconds, timeline.seconds)}",
            usd(lane.cost_usd) if lane.cost_usd else "-",
        ]
        for lane in timeline.lanes
    ]
    total = ["In all", "", "", elapsed(timeline.seconds), usd(timeline.cost_usd)]
    screen.table([*rows, total], head=("WHAT", "WHEN", "COUNT", "TIME", "COST"), wrap={0: 1})


def _bar(lane: Lane, timeline: Timeline) -> str:
    spans, step = bars(lane, timeline), 100 / BAR_CHARS
    return "".join(
        "#" if any(x < (n + 1) * step and n * step < x + width for x, width in spans) else "."
        for n in range(BAR_CHARS)
    )


def step_name(row: TraceRow) -> str:
    match row.kind:
        case "model":
            return f"model ({brief(row.scope, MAX_ARGUMENT_CHARS)})" if row.scope else "model"
        case "message" if row.action != "compaction":
            return f"message from {sender(row.action)}"
        case "person":
            return f"{row.action} {row.action_id or ''}".strip()
    return row.action


def changes(row: TraceRow) -> list[str]:
    """What a reviewer edited."""
    return [
        f"changed {name} from {literal(before)} to {literal(after)}"
        for name, (before, after) in row.edit.items()
    ]


def _cells(row: TraceRow) -> list[Span]:
    verdict, _, why = (row.verdict or "").partition(": ")
    return [
        f"{BELOW * row.depth}{row.round}",
        _action(row),
        (verdict, "" if verdict == "allow" else "yellow"),
        "\n".join(filter(None, [_result(row, why), *_notes(row)])),
        (", ".join(row.gained), "green"),
        usd(row.cost_usd) if row.cost_usd else "-",
        usd(row.left_usd),
    ]


def _action(row: TraceRow) -> Span:
    match row.kind:
        case "tool":
            values = ", ".join(map(as_text, (row.arguments or {}).values()))
            return f"{row.action} {brief(values, MAX_ARGUMENT_CHARS)}".strip()
        case "ending":
            return styled(row.action)
    return step_name(row), "dim" if row.kind == "model" or row.action == "compaction" else ""


def _notes(row: TraceRow) -> list[str]:
    notes = changes(row)
    if streamed := row.values.get("streamed"):
        notes.append(f"it had written: {brief(streamed.start, MAX_RESULT_CHARS)}")
    return [brief(note, MAX_REASON_CHARS) for note in (*notes, row.charge)]


def _result(row: TraceRow, why: str) -> str:
    tries = f"{row.attempts} attempts" if row.attempts > 1 else None
    if row.status == "summary":
        return "wrote a summary of old rounds"
    if row.status == "planned" and (row.attempts or row.child_id or row.run_stopped):
        return ": ".join(filter(None, [status_in_words(row), tries]))
    if row.status in ("succeeded", "whole"):
        parts = [tries, brief(row.result, MAX_RESULT_CHARS)]
    else:
        parts = [row.status, tries, brief(row.result or why, MAX_REASON_CHARS)]
    return ": ".join(filter(None, parts))
