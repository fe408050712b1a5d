"""Prints a run's values whole: one of them, or every one in the order of its trace."""

from collections.abc import Iterator, Sequence

from roundsman import TraceRow
from roundsman.core.log import JobSubmitted
from roundsman.core.values import Json
from roundsman.core.views.display import elapsed, status_in_words, usd
from roundsman.core.views.values import formatted
from roundsman.store.redis.connection import run_blocking
from roundsman.store.runs import Runs
from roundsman.store.values import read_value
from roundsman_kit.cli.terminal import Screen
from roundsman_kit.cli.traces import BELOW, changes, step_name

INDENT = "  "


def job_values(job: JobSubmitted) -> dict[str, Json]:
    fields = job.model_dump(mode="json", include={"prompt", "data", "model", "history"})
    return {name: value for name, value in fields.items() if value not in (None, [])}


def whole_values(runs: Runs, row: TraceRow) -> Iterator[tuple[str, Json]]:
    """Only those that the row has cut are read, and one at a time."""
    for key, excerpt in row.values.items():
        if excerpt.is_whole:
            yield key, excerpt.start
        else:
            yield key, run_blocking(read_value(runs, row.run_id, excerpt.name)).content


def print_value(screen: Screen, content: Json, indent: str = "") -> None:
    for heading, text in formatted(content):
        if heading:
            screen.line(indent, (f"{heading}:", "dim"))
        inner = indent + INDENT if heading else indent
        screen.lines(inner + line for line in text.replace("\r\n", "\n").split("\n"))


def print_whole_run(
    screen: Screen, runs: Runs, job: JobSubmitted, rows: Sequence[TraceRow]
) -> None:
    # Every line of a value is indented, so that none can pass for a step.
    for name, content in job_values(job).items():
        screen.line((name, "bold"))
        print_value(screen, content, INDENT)
    for row in rows:
        screen.line()
        screen.line((f"{BELOW * row.depth}{row.round} {step_name(row)}", "bold"), _facts(row))
        is_said = row.kind in ("ending", "takeover") or row.action == "compaction"
        for note in (
            row.result if is_said or row.kind == "person" else None,
            *changes(row),
            row.charge,
        ):
            if note:
                print_value(screen, note, INDENT)
        for key, content in whole_values(runs, row):
            if key != "note":  # a decision's line has it
                screen.line(INDENT, (key, "cyan"), (f"  {row.values[key].name}", "dim"))
                print_value(screen, content, 2 * INDENT)


def _facts(row: TraceRow) -> tuple[str, str]:
    facts = (
        row.action if row.kind == "model" else row.action_id if row.kind == "tool" else None,
        status_in_words(row),
        row.attempts > 1 and f"{row.attempts} attempts",
        row.seconds and elapsed(row.seconds),
        row.cost_usd and usd(row.cost_usd),
        row.child_id,
    )
    return "".join(f"  {fact}" for fact in facts if fact), "dim"
