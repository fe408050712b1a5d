"""Prints an evaluation: a row for each run, what differs in each, and the totals."""

from collections.abc import Iterator

from roundsman.core.values import one_line
from roundsman.core.views.display import usd
from roundsman_kit.cli.terminal import Span, brief, call_text, err, out
from roundsman_kit.evaluation.report import VERDICTS, Comparison, Evaluation, Outcome, Step

MAX_CHARS = 300
PROGRESS_LINES = 10
_STYLES = {"worse": "bold red", "inconclusive": "yellow", "changed": "cyan", "better": "green"}


class ProgressLine:
    """Says how far a long evaluation has come, at each tenth, so that CI's log stays short."""

    def __init__(self) -> None:
        self._said = 0

    def __call__(self, ended: int, total: int) -> None:
        if total >= PROGRESS_LINES and (part := ended * PROGRESS_LINES // total) > self._said:
            self._said = part
            err.line(f"Ran {ended} of {total}.")


def print_evaluation(evaluation: Evaluation) -> None:
    runs = sorted(evaluation.runs, key=lambda run: VERDICTS.index(run.verdict))
    head = ["RUN", "VERDICT", "ENDING", "WRITES", "ROUNDS", "COST"]
    out.table(list(map(_row, runs)), head=head)
    for run in runs:
        if details := list(_details(run, evaluation.agent)):
            out.line()
            out.line((run.run_id, "bold"), " ", _verdict(run))
            out.table([["", label, text] for label, text in details], wrap={2: 1})
    out.line()
    out.table(list(_totals(evaluation)), wrap={1: 1})


def _row(run: Comparison) -> list[Span]:
    if not (run.before and run.after):
        return [run.run_id, _verdict(run), "", "", "", ""]
    before, after = run.before, run.after
    changes = (("+", len(run.writes_added)), ("-", len(run.writes_dropped)))
    return [
        run.run_id,
        _verdict(run),
        _change(before.reason, after.reason),
        " ".join(f"{sign}{count}" for sign, count in changes if count) or str(len(after.writes)),
        _change(before.rounds, after.rounds),
        _change(usd(before.cost_usd, rounded=True), usd(after.cost_usd, rounded=True)),
    ]


def _details(run: Comparison, agent: str) -> Iterator[tuple[str, str]]:
    if run.why:
        yield "why", run.why
    if diverged := run.diverged:
        yield "diverged", f"was  {_step(diverged.before, agent)}"
        yield "", f"now  {_step(diverged.after, agent)}"
    yield from (("write added", _step(step, agent)) for step in run.writes_added)
    yield from (("write dropped", _step(step, agent)) for step in run.writes_dropped)
    yield from (("no result", _step(step, agent)) for step in run.missing_results)
    if run.verdict != "same" and run.before and run.after:
        results = run.after.checks.items()
        yield from (("check", f"{name} {how}") for name, how in results if isinstance(how, str))
        if run.before.output != run.after.output:
            yield "answer", f"was  {brief(run.before.output, MAX_CHARS) or 'none'}"
            yield "", f"now  {brief(run.after.output, MAX_CHARS) or 'none'}"


def _totals(evaluation: Evaluation) -> Iterator[list[Span]]:
    yield ["runs", ", ".join(f"{n} {verdict}" for verdict, n in evaluation.counts.items() if n)]
    judged = [run for run in evaluation.runs if run.verdict != "inconclusive"]
    before: list[Outcome] = [run.before for run in judged if run.before]
    sides = before, [run.after for run in judged if run.after]
    if before:
        yield ["succeeded", _change(*(sum(each.ok for each in side) for side in sides))]
        for name in before[0].checks:
            passed = (sum(each.checks[name] is True for each in side) for side in sides)
            yield [name, f"{_change(*passed)} of {len(before)} pass"]
        yield ["rounds", _change(*(sum(each.rounds for each in side) for side in sides))]
        yield ["cost", _change(*(usd(sum(each.cost_usd for each in side)) for side in sides))]
    yield ["spent", f"{usd(evaluation.spent_usd)} of {usd(evaluation.max_cost_usd)}"]


def _verdict(run: Comparison) -> Span:
    return run.verdict, _STYLES.get(run.verdict, "")


def _change(before: object, after: object) -> str:
    return str(after) if before == after else f"{before} -> {after}"


def _step(step: Step | None, agent: str) -> str:
    if step is None:
        return "no further call"
    call = one_line(call_text(step.tool, step.arguments), MAX_CHARS)
    whose = "" if step.agent == agent else f" of {step.agent}"
    status = "" if step.status == "succeeded" else f", {step.status}"
    return f"round {step.round}{whose}: {call}{status}"
