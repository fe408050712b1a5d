"""The verbs that change a run."""

from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from roundsman import Packet, Rejected, RunHandle
from roundsman.client.handoffs import BulkResult
from roundsman.core.states import REASONS, RESOLUTIONS
from roundsman.store.connection import finish
from roundsman_kit.cli import options
from roundsman_kit.cli.packets import print_child_handoff, print_ending
from roundsman_kit.cli.session import Session, open_session
from roundsman_kit.cli.terminal import err, out, print_json
from roundsman_kit.cli.wording import whole

LOOK_BELOW_EVERY_S = 2


def submit(
    agent: options.AgentName,
    prompt: options.Prompt,
    tenant: options.Tenant = None,
    data: options.JobData = None,
    limit: options.Limit = None,
    idempotency_key: Annotated[
        str | None, typer.Option(help="The same key and job give the same run.")
    ] = None,
    priority: Annotated[int, typer.Option(help="From -100 to 100; higher goes first.")] = 0,
    attach: options.Attach = None,
    wait: options.Wait = False,
    as_json: options.AsJson = False,
) -> None:
    """Submit a job, and print the id of its run."""
    job_data, limits = options.read_json(data, "--data"), options.read_limits(limit)
    prompt = options.read_prompt(prompt)
    with open_session() as session:
        run = session.client.submit(
            agent,
            prompt,
            tenant=tenant,
            data=job_data,
            limits=limits,
            idempotency_key=idempotency_key,
            priority=priority,
            attachments=attach or (),
        )
        if not as_json:
            out.line(run.id)
        session.warn_if_no_fleet(agent)
        if wait:
            _exit_with(_await_ending(session, run), as_json)
        if as_json:
            print_json(run.info())


def send(
    id: options.RunId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="- reads standard input.")],
    by: options.By = None,
    idempotency_key: Annotated[
        str | None, typer.Option(help="The same key and text are sent once.")
    ] = None,
    wait: options.Wait = False,
    as_json: options.AsJson = False,
) -> None:
    """Steer a live run at its next round, or reopen a finished one."""
    text = options.read_prompt(text, "TEXT")
    with open_session() as session:
        run = session.run(id)
        run.send(text, by=by or options.login(), idempotency_key=idempotency_key)
        header = finish(session.store.runs.header(run.id))
        waits_on = header.packet_id if header.deaf else None
        if waits_on:
            err.line(f"The run reads it once a person has resolved {waits_on}.")
        session.warn_if_no_fleet(header.agent)
        if wait:
            packet = _await_ending(session, run)
            if packet.ok and packet.output is not None and not as_json:
                out.line(whole(packet.output))
            _exit_with(packet, as_json)
        if as_json:
            print_json({"id": run.id, "waits_on": waits_on})
        else:
            out.line(f"Sent to {run.id}.")


def _await_ending(session: Session, run: RunHandle) -> Packet:
    told: set[str | None] = set()
    while True:
        with suppress(TimeoutError):
            return run.wait(LOOK_BELOW_EVERY_S)
        for child in finish(session.store.lists.handoffs_below(run.id)):
            if child.packet_id not in told and (packet := session.packet(child.id)):
                told.add(packet.id)
                print_child_handoff(err, packet)


def _exit_with(packet: Packet, as_json: bool) -> NoReturn:
    if as_json:
        print_json(packet)
    print_ending(err, packet)
    raise typer.Exit(0 if packet.ok else options.NOT_A_SUCCESS)


def cancel(
    id: options.RunId,
    note: Annotated[str | None, typer.Option(help="Why, for the record.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Ask a run, and its sub-agents, to stop."""
    with open_session() as session:
        run = session.run(id)
        asked = run.cancel(by=options.login(), note=note)
        if as_json:
            print_json({"id": run.id, "cancelled": asked})
        else:
            out.line(f"Asked {run.id} to stop." if asked else f"{run.id} was already over.")
        if asked:
            session.warn_if_no_fleet(run.info().agent)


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
