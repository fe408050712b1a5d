"""The commands that read runs: `runs`, `show` and `trace`."""

from typing import Annotated

import typer

from roundsman import RunInfo, Wait
from roundsman.client.reading import read_since
from roundsman.core.log.states import MOVES
from roundsman.core.views.display import timestamp, usd
from roundsman.store.redis.connection import run_blocking
from roundsman_kit.cli.job_options import Tag, read_tags
from roundsman_kit.cli.options import AnyId, AsJson, Filter, RunId, check_choice
from roundsman_kit.cli.packets import print_fields, print_packet, print_since
from roundsman_kit.cli.session import Session, open_session
from roundsman_kit.cli.terminal import (
    Span,
    add_column,
    add_tenant_column,
    age,
    brief,
    err,
    out,
    print_json,
    print_list,
    styled,
)
from roundsman_kit.cli.traces import print_trace

MAX_TAGS_CHARS = 40


def runs(
    agent: Filter = None,
    tenant: Filter = None,
    state: Annotated[str | None, typer.Option(help="A live state, a reason, or live.")] = None,
    tag: Tag = None,
    text: Annotated[str | None, typer.Option(help="Any part of the prompt, in any case.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Submitted from then.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Submitted before.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    check_choice(state, ["live", *MOVES], "--state")
    tags = read_tags(tag)
    with open_session() as session:
        found = session.client.runs(
            agent=agent,
            tenant=tenant,
            state=state,
            tags=tags,
            text=text,
            since=since,
            until=until,
            limit=limit,
        )
    rows: list[list[Span]] = [
        [r.id, r.agent, styled(r.state), str(r.rounds), usd(r.spend_usd), age(r.created_at)]
        for r in found
    ]
    head = ["RUN", "AGENT", "STATE", "ROUNDS", "SPENT", "AGE"]
    if any(notes := [_note_on(run) for run in found]):
        add_column(head, rows, "NOTE", notes)
    if any(run.tags for run in found):
        add_column(head, rows, "TAGS", [brief(_tags_of(run), MAX_TAGS_CHARS) for run in found])
    add_tenant_column(head, rows, [run.tenant for run in found])
    print_list(found, as_json, head, rows, "No runs.")


def show(id: AnyId, as_json: AsJson = False) -> None:
    """Show a packet and its options, or a live run's state."""
    with open_session() as session:
        found = session.packet(id) or session.run(id).info()
        if as_json:
            print_json(found)
        elif isinstance(found, RunInfo):
            _print_live(session, found)
        else:
            if since := run_blocking(read_since(session.store, found)):
                print_since(out, since)
            print_packet(out, found, [] if found.final else session.unread(found.run_id))


def trace(id: RunId, as_json: AsJson = False) -> None:
    """Show each step of a run, with its verdict and its cost."""
    with open_session() as session:
        rows, parent_id = session.run(id).trace(), session.run(id).info().parent_id
    if as_json:
        print_json(rows)
    elif rows:
        print_trace(out, rows, parent_id)
    else:
        err.line("The run has taken no step yet.")


def _tags_of(run: RunInfo) -> str:
    return ", ".join(f"{name}:{value}" for name, value in run.tags.items())


def _note_on(run: RunInfo) -> str:
    notes = {"sub-agent": run.parent_id, "archived": run.archived}
    notes |= {wait.kind: True for wait in run.waits}
    return ", ".join(note for note, applies in notes.items() if applies)


def _in_words(wait: Wait, run: RunInfo) -> str:
    what = f"the signal {wait.name}" if wait.name else "a timer"
    what = f"an answer to {wait.question!r}" if wait.question else what
    what = f"the task {wait.task_id}" if wait.task_id else what
    whose = "" if wait.run_id == run.id else f" of {wait.run_id}"
    return f"{what}, until {timestamp(wait.until)} ({wait.action_id}{whose})"


def _print_live(session: Session, run: RunInfo) -> None:
    calls = [row for row in session.own_trace(run.id) if row.child_id]
    below = run_blocking(session.store.lists.handoffs_below(run.id))
    fields: list[tuple[str, Span]] = [
        ("Run", run.id),
        ("Parent", run.parent_id or ""),
        ("Children", "\n".join(f"{row.child_id} ({row.action})" for row in calls)),
        ("Agent", run.agent),
        ("Tenant", run.tenant),
        ("Tags", _tags_of(run)),
        ("State", run.state),
        ("Version", str(run.version)),
        ("Stopping", f"asked by {run.stopping_by}" if run.stopping_by else ""),
        ("Waits on", "\n".join(f"{child.packet_id} ({child.state})" for child in below)),
        ("Waits for", "\n".join(_in_words(wait, run) for wait in run.waits)),
        ("Submitted", timestamp(run.created_at)),
        ("Start", timestamp(run.start_at) if run.start_at else ""),
        ("Rounds", str(run.rounds)),
        ("Spent", usd(run.spend_usd)),
    ]
    print_fields(out, fields)
