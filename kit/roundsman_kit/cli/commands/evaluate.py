"""`roundsman eval`: runs stored jobs again on today's agent, and says which got worse."""

import re
import sys
from contextlib import redirect_stdout
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from roundsman import RoundsmanError
from roundsman.core.moments import Moment
from roundsman.runtime.extras import require
from roundsman_kit.apps import load_agents, load_checks
from roundsman_kit.cli.job_options import Tag, read_tags
from roundsman_kit.cli.options import NOT_A_SUCCESS, App, AsJson, Filter
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import err, print_json

_AGE = re.compile(r"([0-9]{1,4})([mhdw])")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

When = Annotated[
    str | None, typer.Option(metavar="TIME", help="An age such as 7d or 12h, a date or a time.")
]


def evaluate(
    app: App,
    agent: Annotated[str, typer.Option(help="The agent whose stored jobs to run.")],
    max_cost_usd: Annotated[float, typer.Option(help="The most that all of them may cost.")],
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help="By default, the newest.")
    ] = None,
    since: When = None,
    until: When = None,
    tag: Tag = None,
    tenant: Filter = None,
    limit: Annotated[int, typer.Option(min=1, help="How many runs at most.")] = 100,
    checks: Annotated[
        str | None, typer.Option(metavar="FILE", help="A file or module of check_ functions.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="TOOL.ARGUMENT", help="One that may differ. May be repeated."),
    ] = None,
    live_reads: Annotated[
        bool, typer.Option("--live-reads", help="Make the reads that have no stored result.")
    ] = False,
    tenant_keys: Annotated[
        bool, typer.Option("--tenant-keys", help="Let models use, and bill, tenants' own keys.")
    ] = False,
    concurrency: Annotated[int, typer.Option(min=1, help="How many rounds at once.")] = 4,
    max_inconclusive: Annotated[
        int, typer.Option(min=0, help="How many runs may go without a verdict.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Run stored jobs again on today's agent, with no write. Exit with 3 if any got worse."""
    require("testing", "roundsman eval")
    from roundsman.runtime.logs import configure_logs
    from roundsman_kit import evaluation
    from roundsman_kit.cli.evaluations import ProgressLine, print_evaluation

    tags = read_tags(tag)
    with open_session() as session, redirect_stdout(sys.stderr):  # APP may print
        (declared,) = load_agents(app, agent)
        configure_logs(session.settings.scrubber, "error")
        found = evaluation.evaluate(
            declared,
            max_cost_usd=max_cost_usd,
            client=session.client,
            runs=[session.run(id).id for id in ids or ()],
            since=_moment(since),
            until=_moment(until),
            tags=tags,
            tenant=tenant,
            limit=limit,
            checks=load_checks(checks) if checks is not None else (),
            ignore=ignore or (),
            live_reads=live_reads,
            tenant_keys=tenant_keys,
            concurrency=concurrency,
            max_inconclusive=max_inconclusive,
            on_progress=ProgressLine(),
        )

    (print_json if as_json else print_evaluation)(found)
    if not ids and len(found.runs) == limit:
        err.line(f"These are the newest {limit} that match. For more, raise --limit.")
    if found.counts["worse"]:
        err.line((str(found.problem), "bold red"))
        raise typer.Exit(NOT_A_SUCCESS)
    if found.problem:
        raise RoundsmanError(found.problem)


def _moment(written: str | None) -> Moment | None:
    if age := _AGE.fullmatch(written or ""):
        return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
    return written
