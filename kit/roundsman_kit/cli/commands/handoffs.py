"""The commands that list and resolve handoffs: `handoffs` and `resolve`."""

from collections import Counter
from functools import partial
from typing import Annotated

import typer

from roundsman import Packet, Rejected
from roundsman.client.handoffs import BulkResult, summaries
from roundsman.core.log.states import BATCH_LIMITS, FAILURES, REASONS, RESOLUTIONS
from roundsman.core.values import Json
from roundsman.core.views.display import json_or_text, plural, usd
from roundsman.core.views.runbook import STAYS_UNKNOWN
from roundsman.core.views.summary import HandoffSummary
from roundsman.store.redis.connection import run_blocking
from roundsman_kit.cli import options
from roundsman_kit.cli.session import Session, open_session
from roundsman_kit.cli.terminal import (
    Span,
    add_tenant_column,
    age,
    brief,
    can_ask,
    confirm_or_exit,
    err,
    out,
    print_json,
    print_list,
    styled,
)

MAX_CAUSE_CHARS = 100


def handoffs(
    reason: options.Filter = None,
    agent: options.Filter = None,
    tenant: options.Filter = None,
    groups: Annotated[bool, typer.Option("--groups", help="A row for each shared cause.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """List the packets that wait for a person, oldest first."""
    options.check_choice(reason, REASONS, "--reason")
    with open_session() as session:
        if as_json and not groups:
            print_json(session.client.handoffs(reason=reason, agent=agent, tenant=tenant))
            return
        found = run_blocking(summaries(session.store, reason=reason, agent=agent, tenant=tenant))
    if groups:
        _print_groups(found, as_json)
        return
    rows: list[list[Span]] = [
        [p.id, p.agent, styled(p.reason), usd(p.spend_usd), age(p.ended_at)] for p in found
    ]
    head = ["PACKET", "AGENT", "REASON", "SPENT", "AGE"]
    add_tenant_column(head, rows, [summary.tenant for summary in found])
    print_list(found, as_json, head, rows, "No open handoffs.")


def _print_groups(found: list[HandoffSummary], as_json: bool) -> None:
    sizes = Counter(summary.group for summary in found)
    oldest = {summary.group: summary for summary in reversed(found)}
    groups: list[dict[str, Json]] = [
        {"group": id, "size": n, "reason": oldest[id].reason, "cause": oldest[id].cause}
        for id, n in sizes.items()
        if n > 1 or oldest[id].cause
    ]
    rows: list[list[Span]] = [
        [g["group"], str(g["size"]), styled(g["reason"]), brief(g["cause"], MAX_CAUSE_CHARS)]
        for g in groups
    ]
    print_list(groups, as_json, ["GROUP", "RUNS", "REASON", "CAUSE"], rows, "No shared causes.")


def resolve(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN_OR_PACKET] RESOLUTION", help=", ".join(RESOLUTIONS)),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Resume, or close, every handoff that matches.")
    ] = False,
    reason: Annotated[
        str | None, typer.Option(help="With --all: only this reason. It or --group is required.")
    ] = None,
    agent: Annotated[str | None, typer.Option(help="With --all: only this agent's.")] = None,
    tenant: Annotated[str | None, typer.Option(help="With --all: only this tenant's.")] = None,
    group: Annotated[str | None, typer.Option(help="With --all: only this group's.")] = None,
    lower_limits: Annotated[
        bool, typer.Option("--lower-limits", help="With --all: let --limit lower a run's limit.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="With --all: only list.")] = False,
    ids: Annotated[
        typer.FileText | None,
        typer.Option(metavar="FILE", help="With --all: only the packets that a dry run printed."),
    ] = None,
    by: options.By = None,
    note: Annotated[str | None, typer.Option(help="A note to record with the decision.")] = None,
    message: Annotated[str | None, typer.Option(help="A message for the model.")] = None,
    limit: options.Limit = None,
    allow: Annotated[str | None, typer.Option(help="resume: a denied action to run.")] = None,
    no_retry: Annotated[
        bool, typer.Option("--no-retry", help="resume: do not make the failed call again.")
    ] = False,
    action_id: Annotated[str | None, typer.Option(help="Which action, if several wait.")] = None,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="approve: the arguments to use instead.")
    ] = None,
    happened: Annotated[
        bool | None,
        typer.Option("--happened/--not-happened", help="settle: whether it took effect."),
    ] = None,
    result: Annotated[str | None, typer.Option(help="settle: its result, JSON or text.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Resolve a handoff with one of its options, or with --all, every one that matches."""
    filters = {"reason": reason, "agent": agent, "tenant": tenant, "group": group}
    words = words or ["resume"] * every
    if len(words) != (1 if every else 2):
        raise typer.BadParameter("give a packet and a resolution, or --all and a resolution.")
    if every and (reason is not None or group is None):
        options.check_choice(reason or "", REASONS, "--reason")
    if not every and (dry_run or ids or (reason, agent, tenant) != (None, None, None)):
        raise typer.BadParameter("--reason, --agent, --tenant, --ids and --dry-run go with --all.")
    if not every and (lower_limits or group is not None):
        raise typer.BadParameter("--group and --lower-limits go with --all.")
    id, resolution = words[0], words[-1]
    if resolution == "settle" and happened is None:
        raise typer.BadParameter("settle needs --happened or --not-happened.")
    if result is not None and happened is False:
        raise typer.BadParameter("a call that did not happen has none.", param_hint="--result")
    edit = options.read_json(arguments, "--arguments")
    if arguments is not None and not isinstance(edit, dict):
        raise typer.BadParameter("it must be a JSON object.", param_hint="--arguments")
    details = {
        "note": note,
        "message": message,
        "limits": options.read_limits(limit),
        "allow": allow,
        "action_id": action_id,
        "arguments": edit,
        "retry": False if no_retry else None,
        "happened": happened,
        "result": None if result is None else json_or_text(result),
    }
    with open_session() as session:
        if every:
            asked = {
                **filters,
                **details,
                "by": by or options.login(),
                "lower_limits": lower_limits,
            }
            named = ids.read().split() if ids else None
            done = _resolve_all(session, resolution, asked, named, dry_run)
            _print_bulk(done, resolution, dry_run, as_json)
            return
        if (packet := session.packet(id)) is None:
            raise Rejected("handoff_closed", f"Run {id} is still live, so it has no handoff.")
        if id != packet.id and (resolution in ("approve", "reject", "settle") or allow):
            _check_is_first_handoff(session, packet)
        reopens = resolution != "close" and bool(session.unread(packet.run_id))
        packet = session.client.resolve(packet.id, resolution, by=by or options.login(), **details)
        goes_on = packet.final and (reopens or not packet.is_last_word)
        if as_json:
            print_json(packet)
        elif not packet.final:
            out.line(f"Recorded. Other actions still wait: roundsman show {packet.id}")
        elif packet.limit_hit in BATCH_LIMITS:
            out.line(f"Recorded. {packet.batch_id} {'goes on' if goes_on else 'is cancelled'}.")
        else:
            out.line(f"Recorded. {packet.run_id} {'goes on' if goes_on else 'is closed'}.")
        if resolution == "close" and any(a.status == "unknown" for a in packet.actions):
            err.line(STAYS_UNKNOWN)
        if goes_on:
            session.warn_if_no_fleet(packet.agent)


def _check_is_first_handoff(session: Session, packet: Packet) -> None:
    """Refuse a run's id if it has had several handoffs: the user may have read an older one."""
    rows = session.own_trace(packet.run_id)
    last_ending = max(index for index, row in enumerate(rows) if row.kind == "ending")
    had_one = any(row.kind == "ending" and row.action in FAILURES for row in rows[:last_ending])
    if had_one and not packet.final:
        raise Rejected(
            "name_the_packet",
            "The run has stopped more than once, so name the packet that you decide about. "
            f"To read the open one: roundsman show {packet.id}",
        )


def _resolve_all(
    session: Session, resolution: str, asked: dict[str, Json], ids: list[str] | None, dry_run: bool
) -> BulkResult:
    """Resolve every match. At a terminal, list them first, and resolve only those listed."""
    resolve_all = partial(session.client.resolve_all, resolution, **asked)
    if dry_run or ids is not None or not can_ask():
        return resolve_all(ids=ids, dry_run=dry_run)
    preview = resolve_all(dry_run=True)
    err.lines(preview.resolved)
    if not preview.resolved:
        return preview
    confirm_or_exit(f"{resolution.capitalize()} {plural(len(preview.resolved), 'handoff')}?")
    done = resolve_all(ids=preview.resolved)
    return BulkResult(done.resolved, preview.skipped | done.skipped)


def _print_bulk(result: BulkResult, resolution: str, dry_run: bool, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    out.lines(result.resolved)
    err.lines(f"Skipped {id}: {why}" for id, why in result.skipped.items())
    did = f"Would {resolution}" if dry_run else f"{resolution.capitalize()}d"
    err.line(f"{did} {len(result.resolved)}, and left {len(result.skipped)} alone.")
