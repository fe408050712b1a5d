"""The commands that read runs: `runs`, `show` and `trace`."""

from typing import Annotated

import typer

from roundsman import RunInfo, TraceRow, Wait
from roundsman.client.reading import read_since, tightest_shared_cap
from roundsman.client.traces import Story, read_story
from roundsman.core.log.states import MOVES
from roundsman.core.views.display import timestamp, usd
from roundsman.store.header import RunHeader
from roundsman.store.redis.connection import run_blocking
from roundsman.store.runs import Runs
from roundsman.store.schedule.delays import read_delay
from roundsman.store.store import Store
from roundsman.store.values import read_value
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
from roundsman_kit.cli.traces import print_timeline, print_trace
from roundsman_kit.cli.whole_runs import job_values, print_value, print_whole_run, whole_values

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


def trace(
    id: RunId,
    full: Annotated[bool, typer.Option("--full", help="The job and every value, whole.")] = False,
    value: Annotated[
        str | None, typer.Option(metavar="NAME", help="One value, such as data or 1-1.result.")
    ] = None,
    timeline: Annotated[
        bool, typer.Option("--timeline", help="Where the time and money went.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show each step of a run, with its verdict and its cost."""
    if full + (value is not None) + timeline > 1:
        raise typer.BadParameter("Give only one of --full, --value and --timeline.")
    with open_session() as session:
        store = session.store
        header = run_blocking(store.runs.header(session.run(id).id))
        if value is not None:
            content = run_blocking(read_value(store.runs, header.id, value)).content
            return print_json(content) if as_json else print_value(out, content)
        story = run_blocking(read_story(store, header))
        if timeline:
            return print_json(story.timeline) if as_json else print_timeline(out, story.timeline)
        if full:
            return _print_in_full(store.runs, header.id, story.rows, as_json)
        return print_json(story.rows) if as_json else _print_in_brief(store, header, story)


def _print_in_full(runs: Runs, run_id: str, rows: list[TraceRow], as_json: bool) -> None:
    job = run_blocking(runs.job(run_id))
    if as_json:
        steps = [vars(row) | {"values": dict(whole_values(runs, row))} for row in rows]
        print_json({"job": job_values(job), "steps": steps})
    else:
        print_whole_run(out, runs, job, rows)


def _print_in_brief(store: Store, run: RunHeader, story: Story) -> None:
    if story.rows:
        print_trace(out, story.rows, run.parent_id)
    else:
        err.line("The run has taken no step yet.")
    if not all(value.is_whole for row in story.rows for value in row.values.values()):
        err.line(f"To read every value whole: roundsman trace {run.id} --full")
    if delay := run_blocking(read_delay(store.runs, run)):
        err.line(f"It waits {delay.purpose}. {delay.explanation}".strip())
    shared = run_blocking(tightest_shared_cap(store, run))
    if shared and shared.left_usd < story.left_usd:
        err.line(f"Only {usd(shared.left_usd)} is left of the cap of its {shared.of}.")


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
    delay = run.waiting_for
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
        (
            "Waiting",
            f"{delay.purpose}. {delay.explanation}".strip() if delay and not run.waits else "",
        ),
        ("Waits on", "\n".join(f"{child.packet_id} ({child.state})" for child in below)),
        ("Waits for", "\n".join(_in_words(wait, run) for wait in run.waits)),
        ("Submitted", timestamp(run.created_at)),
        ("Start", timestamp(run.start_at) if run.start_at else ""),
        ("Rounds", str(run.rounds)),
        ("Spent", usd(run.spend_usd)),
    ]
    print_fields(out, fields)
