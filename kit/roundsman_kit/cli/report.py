"""`roundsman report`: how runs ended, and what they cost."""

from collections.abc import Iterator
from typing import Annotated

import typer

from roundsman.core.log.states import REASONS
from roundsman.store.tenants.usage import UsageRow
from roundsman_kit.cli.options import AsJson, Filter
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import Span, err, out, print_json
from roundsman_kit.cli.wording import coloured, usd

Month = Annotated[str | None, typer.Option(metavar="YYYY-MM", help="In UTC. By default, all time.")]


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
            yield [row.tenant, row.agent, coloured(reason), str(ended), ways]


def _spend(rows: list[UsageRow]) -> list[str]:
    amounts = [(row.model_usd, row.tool_usd, row.retry_usd, row.usd) for row in rows]
    totals = [usd(sum(column)) for column in zip(*amounts, strict=True)]
    return [str(sum(row.rounds for row in rows)), *totals]
