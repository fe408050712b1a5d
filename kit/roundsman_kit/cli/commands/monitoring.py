"""The commands that show how the fleet is doing: `doctor`, `report`, `trend` and so on."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Annotated

import typer

from roundsman import Rejected
from roundsman.core.log.states import REASONS
from roundsman.core.views.display import plural, timestamp, usd
from roundsman.core.views.trend import Share, Trend
from roundsman.core.views.trend_text import FIGURES, change, rise_in_words, spell, time_taken
from roundsman.store.redis.connection import run_blocking
from roundsman.store.tenants.usage import UsageRow
from roundsman_kit.cli.options import AsJson, Filter, load_settings
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import Span, add_column, err, out, print_json, print_list, styled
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
        lines = [line for row in rows for line in _endings(row)]
        out.table(lines, head=["TENANT", "AGENT", "REASON", "ENDINGS", "RESOLVED"], wrap={4: 1})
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


def trend(
    period: Annotated[str, typer.Option(help="From 1h to 72h, or from 1d to 30d.")] = "24h",
    tenant: Filter = None,
    agent: Filter = None,
    as_json: AsJson = False,
) -> None:
    """Compare endings, spend and times with the period before, and say what is rising."""
    with open_session() as session:
        found = session.client.trend(period, tenant=tenant, agent=agent)
    if as_json:
        print_json(found)
        return
    for rise in found.rising:
        out.line((rise_in_words(rise), "bold yellow"))
    if found.rising:
        out.line()
    out.table(list(_comparisons(found)), head=["", f"LAST {period.upper()}", "BEFORE", "CHANGE"])
    for title, shares in (("AGENT", found.agents), ("TENANT", found.tenants)):
        if len(shares) > 1:
            out.line()
            out.table([*map(_share, shares)], head=[title, "ENDINGS", "FAILURES", "SPENT"])
    if found.counted_since is None or found.counted_since > found.before.since:
        err.line("The period before is incomplete. `roundsman report` has all earlier totals.")


def _comparisons(found: Trend) -> Iterator[list[Span]]:
    spans = found.current, found.before
    for figure, label in FIGURES.items():
        values = [getattr(span, figure) for span in spans]
        yield [label, *(spell(figure, value) for value in values), change(*values)]
    for reason in REASONS:
        if any(counts := [span.by_reason.get(reason, 0) for span in spans]):
            yield [styled(reason), *(spell(reason, count) for count in counts), change(*counts)]


def _share(share: Share) -> list[Span]:
    figures = (spell(figure, value) for figure, value in share.current)
    return ["(erased)" if share.name is None else share.name, *figures]


def endings(
    tenant: Filter = None,
    agent: Filter = None,
    reason: Annotated[str | None, typer.Option(help="A reason, or failure for any.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="From that hour.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Before that hour.")] = None,
    resolved: Annotated[bool, typer.Option("--resolved", help="List resolutions.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List the endings that `trend` counts, newest first."""
    with open_session() as session:
        found = session.client.endings(
            since=since,
            until=until,
            tenant=tenant,
            agent=agent,
            reason=reason,
            resolved=resolved,
            limit=limit,
        )
    rows: list[list[Span]] = [
        [
            e.packet_id or "(erased)",
            e.agent,
            styled(e.reason),
            time_taken(e.seconds),
            timestamp(e.at),
        ]
        for e in found
    ]
    head = ["PACKET", "AGENT", "REASON", "TOOK", "AT"]
    if resolved:
        add_column(head, rows, "RESOLVED", [ending.resolution or "" for ending in found])
    print_list(found, as_json, head, rows, "No resolutions." if resolved else "No endings.")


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
