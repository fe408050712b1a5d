"""The commands that start, steer and stop a run: `submit`, `send` and `cancel`."""

from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from roundsman import Packet, RunHandle
from roundsman.store.redis.connection import run_blocking
from roundsman_kit.cli import job_options, options
from roundsman_kit.cli.packets import print_child_handoff, print_ending
from roundsman_kit.cli.session import Session, open_session
from roundsman_kit.cli.terminal import (
    can_ask,
    confirm_or_exit,
    err,
    full_text,
    out,
    print_json,
    print_result,
)

POLL_CHILDREN_S = 2


def submit(
    agent: options.AgentName,
    prompt: options.Prompt,
    tenant: options.Tenant = None,
    data: options.JobData = None,
    limit: options.Limit = None,
    idempotency_key: Annotated[
        str | None, typer.Option(help="A repeat with this key starts no second run.")
    ] = None,
    priority: Annotated[int, typer.Option(help="From -100 to 100; higher goes first.")] = 0,
    attach: options.Attach = None,
    tag: job_options.Tag = None,
    model: job_options.ModelName = None,
    history: job_options.History = None,
    start_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2027-01-31T09:00:00+01:00.")
    ] = None,
    wait: options.Wait = False,
    as_json: options.AsJson = False,
) -> None:
    """Submit a job, and print the id of its run."""
    job_data, limits = options.read_json(data, "--data"), options.read_limits(limit)
    tags, earlier = job_options.read_tags(tag), job_options.read_history(history)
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
            attachments=attach,
            tags=tags,
            model=model,
            history=earlier,
            start_at=start_at,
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
        str | None, typer.Option(help="A repeat with this key sends nothing.")
    ] = None,
    seen_version: Annotated[
        int | None, typer.Option(min=0, help="Refuse if it was stopped since this version.")
    ] = None,
    wait: options.Wait = False,
    as_json: options.AsJson = False,
) -> None:
    """Steer a live run at its next round, or reopen a finished one."""
    text = options.read_prompt(text, "TEXT")
    with open_session() as session:
        run = session.run(id)
        if seen_version is None and can_ask():
            seen_version = _show_any_stop(run)
        by = by or options.login()
        run.send(text, by=by, idempotency_key=idempotency_key, seen_version=seen_version)
        header = run_blocking(session.store.runs.header(run.id))
        waits_on = header.packet_id if header.blocks_messages else None
        if waits_on:
            err.line(f"The run reads it once a person has resolved {waits_on}.")
        session.warn_if_no_fleet(header.agent)
        if wait:
            packet = _await_ending(session, run)
            if packet.ok and packet.output is not None and not as_json:
                out.line(full_text(packet.output))
            _exit_with(packet, as_json)
        print_result({"id": run.id, "waits_on": waits_on}, as_json, f"Sent to {run.id}.")


def _show_any_stop(run: RunHandle) -> int | None:
    """Ask before a message undoes a cancel or a close. Return the version that the user saw."""
    info, packet = run.info(), run.packet()
    if packet and not packet.ok and (packet.final or packet.reason == "user_cancel"):
        err.paragraph(f"The run ended as {packet.reason}. {packet.detail}")
        if packet.resolution == "close":
            err.line(f"{packet.resolved_by} closed its handoff.")
        confirm_or_exit("Reopen it?")
    # With no version, a pending cancel still refuses the message, unless it is the sender's own.
    return None if info.stopping_by else info.version


def _await_ending(session: Session, run: RunHandle) -> Packet:
    """Wait for the run's packet, and print each sub-agent's handoff that blocks it meanwhile."""
    shown: set[str | None] = set()
    while True:
        with suppress(TimeoutError):
            return run.wait(POLL_CHILDREN_S)
        for child in run_blocking(session.store.lists.handoffs_below(run.id)):
            if child.packet_id not in shown and (packet := session.packet(child.id)):
                shown.add(packet.id)
                print_child_handoff(err, packet)


def _exit_with(packet: Packet, as_json: bool) -> NoReturn:
    if as_json:
        print_json(packet)
    print_ending(err, packet)
    raise typer.Exit(0 if packet.ok else options.NOT_A_SUCCESS)


def cancel(
    id: options.RunId,
    note: Annotated[str | None, typer.Option(help="A reason to record.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Ask a run, and its sub-agents, to stop."""
    with open_session() as session:
        run = session.run(id)
        asked = run.cancel(by=options.login(), note=note)
        line = f"Asked {run.id} to stop." if asked else f"{run.id} was already over."
        print_result({"id": run.id, "cancelled": asked}, as_json, line)
        if asked:
            session.warn_if_no_fleet(run.info().agent)
