"""The commands that show how the fleet is doing: `doctor`, `report` and `outbox`."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Annotated

import typer

from roundsman import Rejected
from roundsman.core.log.states import REASONS
from roundsman.core.views.display import plural, usd
from roundsman.store.redis.connection import run_blocking
from roundsman.store.tenants.usage import UsageRow
from roundsman_kit.cli.options import AsJson, Filter, load_settings
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import Span, err, out, print_json, print_list, styled
from roundsman_kit.doctor import examine

STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}

AppToLoad = Annotated[
    str | None, typer.Argument(metavar="APP", help="Also check that its agents load.")
]

Month = Annotated[str | None, typer.Option(metavar="YYYY-MM", help="In UTC. By default, all time.")]


def doctor(app: AppToLoad = None, as_json: AsJson = False) -> None:
    """Check the store, workers, dispatchers and agents."""
    with redirect_stdout(sys.stderr):  # APP may print
        findings = examine(load_settings(), app)
    problems = sum(finding.status == "problem" for finding in findings)
    if as_json:
        # Scripts read a finding's fix under the key `mend`.
        listed = [
            {"check": f.check, "status": f.status, "detail": f.detail, "mend": f.fix}
            for f in findings
        ]
        print_json({"ok": not problems, "findings": listed})
    else:
        rows: list[list[Span]] = []
        for finding in findings:
            rows.append([(finding.status, STYLES[finding.status]), finding.check, finding.detail])
            if finding.fix:
                rows.append(["", "", (finding.fix, "cyan")])
        out.table(rows, wrap={1: 1, 2: 3})
        out.line()
        out.line((f"{plural(problems, 'problem')}." if problems else "Nothing is wrong.", "bold"))
    raise typer.Exit(1 if problems else 0)


def report(
    tenant: Filter = None, agent: Filter = None, month: Month = None, as_json: AsJson = False
) -> None:
    """Sum up endings, resolutions and spend, by tenant and agent."""
    with open_session() as session:
        rows = session.client.usage(tenant=tenant, agent=agent, month=month)
    if as_json:
        print_json(rows)
    elif rows:
        endings = [line for row in rows for line in _endings(row)]
        out.table(endings, head=["TENANT", "AGENT", "REASON", "ENDINGS", "RESOLVED"], wrap={4: 1})
        out.line()
        spend = [[row.tenant, row.agent, *_spend([row])] for row in rows]
        total = [["Total", "", *_spend(rows)]] if len(rows) > 1 else []
        head = ["TENANT", "AGENT", "ROUNDS", "MODEL", "TOOL", "RETRY", "SPENT"]
        out.table(spend + total, head=head)
    else:
        err.line("No usage.")


def _endings(row: UsageRow) -> Iterator[list[Span]]:
    for reason in REASONS:
        # A handoff may be resolved in a later month than that of its ending.
        ended, resolved = row.endings.get(reason, 0), row.resolutions.get(reason, {})
        if ended or resolved:
            ways = ", ".join(f"{way} {times}" for way, times in resolved.items())
            yield [row.tenant, row.agent, styled(reason), str(ended), ways]


def _spend(rows: list[UsageRow]) -> list[str]:
    amounts = [(row.model_usd, row.tool_usd, row.retry_usd, row.usd) for row in rows]
    totals = [usd(sum(column)) for column in zip(*amounts, strict=True)]
    return [str(sum(row.rounds for row in rows)), *totals]


def outbox(
    discard: Annotated[
        str | None, typer.Option(metavar="SINK", help="Give up on all that waits for this sink.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List each sink, with the packets that wait for it."""
    with open_session() as session:
        sinks = run_blocking(session.store.fleet.stats()).sinks
        if discard is not None:
            if not (chosen := [sink.id for sink in sinks if sink.label == discard]):
                raise Rejected("no_such_sink", f"There is no sink {discard!r}.")
            err.line(f"Discarded: {run_blocking(session.store.outbox.discard(chosen[0]))}.")
            sinks = run_blocking(session.store.fleet.stats()).sinks
    rows = [[sink.label, str(sink.waiting), sink.error or ""] for sink in sinks]
    head = ["SINK", "WAITING", "LAST ERROR"]
    print_list(
        [sink._asdict() for sink in sinks],
        as_json,
        head,
        rows,
        "No agent has an on_end or an on_wait.",
    )
