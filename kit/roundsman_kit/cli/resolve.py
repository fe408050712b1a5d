"""`roundsman resolve`: one handoff, or all that match."""

from typing import Annotated

import typer

from roundsman import Rejected
from roundsman.client.handoffs import BulkResult
from roundsman.core.states import REASONS, RESOLUTIONS
from roundsman_kit.cli import options
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import err, out, print_json


def resolve(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN_OR_PACKET] RESOLUTION", help=", ".join(RESOLUTIONS)),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Resume, or close, every handoff that matches.")
    ] = False,
    reason: Annotated[str | None, typer.Option(help="With --all, which requires it.")] = None,
    agent: Annotated[str | None, typer.Option(help="With --all.")] = None,
    tenant: Annotated[str | None, typer.Option(help="With --all.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="With --all: only list.")] = False,
    by: options.By = None,
    note: Annotated[str | None, typer.Option(help="For the record.")] = None,
    message: Annotated[str | None, typer.Option(help="For the model.")] = None,
    limit: options.Limit = None,
    allow: Annotated[str | None, typer.Option(help="resume: a denied action to run.")] = None,
    action_id: Annotated[str | None, typer.Option(help="Which action, if several wait.")] = None,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="approve: the arguments to use instead.")
    ] = None,
    happened: Annotated[
        bool | None, typer.Option("--happened/--not-happened", help="settle: what became of it.")
    ] = None,
    result: Annotated[str | None, typer.Option(help="settle: its result, JSON or text.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Take one of a handoff's options."""
    filters = {"reason": reason, "agent": agent, "tenant": tenant}
    words = words or ["resume"] * every
    if len(words) != (1 if every else 2):
        raise typer.BadParameter("give a packet and a resolution, or --all and a resolution.")
    if every and reason not in REASONS:
        raise typer.BadParameter(f"choose from {', '.join(REASONS)}.", param_hint="--reason")
    if not every and (dry_run or any(filters.values())):
        raise typer.BadParameter("--reason, --agent, --tenant and --dry-run go with --all.")
    id, resolution = words[0], words[-1]
    if resolution == "settle" and happened is None:
        raise typer.BadParameter("settle needs --happened or --not-happened.")
    details = {
        "note": note,
        "message": message,
        "limits": options.read_limits(limit),
        "allow": allow,
        "action_id": action_id,
        "arguments": options.read_json(arguments, "--arguments"),
        "happened": happened,
        "result": options.json_or_text(result),
    }
    with open_session() as session:
        if every:
            asked = {**filters, **details, "by": by or options.login(), "dry_run": dry_run}
            _print_bulk(
                session.client.resolve_all(resolution, **asked), resolution, dry_run, as_json
            )
            return
        if (packet := session.packet(id)) is None:
            raise Rejected("handoff_closed", f"Run {id} is still live, so it has no handoff.")
        reopens = bool(session.unread(packet.run_id))
        packet = session.client.resolve(packet.id, resolution, by=by or options.login(), **details)
        goes_on = packet.final and (reopens or not packet.is_last_word)
        if as_json:
            print_json(packet)
        elif not packet.final:
            out.line(f"Recorded. Other actions still wait: roundsman show {packet.id}")
        else:
            out.line(f"Recorded. {packet.run_id} {'goes on' if goes_on else 'is closed'}.")
        if goes_on:
            session.warn_if_no_fleet(packet.agent)


def _print_bulk(result: BulkResult, resolution: str, dry_run: bool, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    for id in result.resolved:
        out.line(id)
    for id, why in result.skipped.items():
        err.line(f"Skipped {id}: {why}")
    did = f"Would {resolution}" if dry_run else f"{resolution.capitalize()}d"
    err.line(f"{did} {len(result.resolved)}, and left {len(result.skipped)} alone.")
