"""`roundsman replay`: checks stored runs against the current code's policies and `done_when`."""

import asyncio
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from roundsman import Rejected, RunInfo
from roundsman_kit.apps import load_agents
from roundsman_kit.cli.options import App, AsJson, Filter
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import Span, err, out, print_json

if TYPE_CHECKING:
    from roundsman_worker.replay import Change, Replays


def replay(
    app: App,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help="By default, the newest.")
    ] = None,
    agent: Filter = None,
    tenant: Filter = None,
    limit: Annotated[int, typer.Option(min=1, help="How many runs of each agent.")] = 1000,
    as_json: AsJson = False,
) -> None:
    """Show the verdicts that the current code would change. No tool or model is called."""
    from roundsman.runtime.logs import configure_logs
    from roundsman_worker.replay import Replays

    with open_session() as session, redirect_stdout(sys.stderr):  # APP may print
        replays = Replays(session.store, load_agents(app, agent), session.settings)
        configure_logs(session.settings.scrubber, "error")
        chosen = [session.run(id).info() for id in ids or ()] or [
            run
            for name in replays.agents
            for run in session.client.runs(agent=name, tenant=tenant, limit=limit)
        ]
        if unknown := next((run for run in chosen if run.agent not in replays.agents), None):
            raise Rejected("no_such_agent", f"{app} has no agent named {unknown.agent}.")
        changes = asyncio.run(_changes(replays, chosen))

    if as_json:
        print_json(changes)
    elif changes:
        rows: list[list[Span]] = [
            [c.run_id, str(c.round), c.tool or c.check, c.was, c.now, c.why] for c in changes
        ]
        out.table(rows, head=["RUN", "ROUND", "OF", "WAS", "NOW", "WHY"], wrap={5: 1})
    affected = len({change.run_id for change in changes})
    err.line(f"Runs replayed: {len(chosen)}. With a changed verdict: {affected}.")


async def _changes(replays: "Replays", runs: list[RunInfo]) -> list["Change"]:
    return [change for run in runs for change in await replays.changes(run.id)]
