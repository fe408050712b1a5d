"""Prints a packet, with the commands that resolve its handoff."""

from collections.abc import Iterator, Sequence

from roundsman import Action, Packet
from roundsman.client.reading import Since
from roundsman.core.log import MessageReceived
from roundsman.core.log.states import BATCH_LIMITS
from roundsman.core.views.display import (
    RESTORED,
    UNDECIDED,
    number,
    plural,
    running_warning,
    status_in_words,
    timestamp,
    usable_options,
    usd,
)
from roundsman.core.views.runbook import EXPIRED, STAYS_UNKNOWN
from roundsman_kit.cli.terminal import Screen, Span, brief, call_text, full_text, styled

MAX_BRIEF_CHARS = 130
MAX_RESULT_CHARS = 50
MAX_PROMPT_CHARS = 600
MAX_ACTIONS = 20


def print_ending(screen: Screen, packet: Packet) -> None:
    """Print a short form of the packet, for someone who has watched the run."""
    totals = f"{plural(packet.rounds, 'round')}, {usd(packet.spend.usd)}"
    screen.line(styled(packet.reason), f" after {totals} ({packet.run_id})")
    if not packet.ok:
        screen.paragraph(packet.detail)
    _print_next_steps(screen, packet)


def print_child_handoff(screen: Screen, packet: Packet) -> None:
    """Print a sub-agent's handoff, which must be resolved before the root run can end."""
    screen.line()
    screen.line((f"The sub-agent {packet.agent} waits for a person: {packet.reason}.", "yellow"))
    screen.paragraph(packet.detail)
    _print_next_steps(screen, packet)
    screen.line("Type one in another terminal, or use the console, and the run goes on.")


def print_packet(screen: Screen, packet: Packet, unread: Sequence[MessageReceived] = ()) -> None:
    messages = (f"from {each.by}: {brief(each.text, MAX_PROMPT_CHARS)}" for each in unread)
    print_fields(screen, [*_fields(packet), ("Unread", "\n".join(messages))])
    if packet.actions:
        screen.line()
        _print_actions(screen, packet.actions, has_ended=True)
    _print_next_steps(screen, packet)


def print_since(screen: Screen, since: Since) -> None:
    """Print what the run has done since an old packet. It goes above that packet."""
    header = since.header
    now = f"has ended as {header.state}" if header.place == "ended" else "is going on"
    screen.line(
        (f"Since this packet, the run {now}: ", "bold"), (f"roundsman show {header.id}", "cyan")
    )
    if since.changed:
        _print_actions(screen, since.changed, has_ended=header.place == "ended")
    screen.line()
    screen.line(("When it stopped:", "bold"))


def print_fields(screen: Screen, fields: list[tuple[str, Span]]) -> None:
    screen.table([[(label, "bold"), value] for label, value in fields if value], wrap={1: 1})


def _fields(packet: Packet) -> Iterator[tuple[str, Span]]:
    spend, left = packet.spend, packet.remaining
    yield "Packet", packet.id
    yield "Run", packet.run_id
    yield "Parent", packet.parent_id or ""
    yield "Batch", packet.batch_id or ""
    yield "Children", "\n".join(f"{a.child_id} ({a.tool})" for a in packet.actions if a.child_id)
    yield "Agent", f"{packet.agent} (version {packet.versions.agent}, {packet.versions.model})"
    yield "Tenant", packet.tenant
    yield "Prompt", brief(packet.prompt, MAX_PROMPT_CHARS)
    yield "Reason", styled(packet.reason)
    yield "Detail", packet.detail
    yield "Restored", (RESTORED, "yellow") if packet.restored else ""
    yield "Ended", f"{timestamp(packet.ended_at)}, after {plural(packet.rounds, 'round')}"
    parts = f"model {usd(spend.model_usd)}, tools {usd(spend.tool_usd)}"
    yield "Spent", f"{usd(spend.usd)} ({parts}, retries {usd(spend.retry_usd)})"
    yield "Left", f"{usd(left.usd)}, {plural(left.rounds, 'round')}, {left.seconds:.0f} s"
    yield "Output", "" if packet.output is None else full_text(packet.output)
    covered = [f"{item}: {brief(why, MAX_BRIEF_CHARS)}" for item, why in packet.covered.items()]
    yield "Covered", "\n".join(covered)
    yield "Missing", "\n".join(packet.missing)
    yield "Errors", "\n".join(packet.errors)
    for late in packet.late_results:
        yield "Late", f"{late.action_id}: {brief(late.error or late.result, MAX_PROMPT_CHARS)}"
    for action in packet.actions:
        if action.may_still_act:
            yield "Running", f"{action.id} on {action.running_on}, and may yet take effect"
    yield "Claimed", packet.claimed_by or ""
    if packet.resolution == "expire":
        yield "Expired", (EXPIRED, "yellow")
    elif packet.resolution:
        yield "Resolved", f"{packet.resolution}, by {packet.resolved_by}"
    elif packet.expires_at:
        yield "Expires", timestamp(packet.expires_at)


def _print_actions(screen: Screen, actions: list[Action], *, has_ended: bool) -> None:
    rows: list[list[Span]] = []
    for action in actions[-MAX_ACTIONS:]:
        outcome = brief(action.error, MAX_BRIEF_CHARS) or brief(action.result, MAX_RESULT_CHARS)
        called = brief(call_text(action.tool, action.arguments), MAX_BRIEF_CHARS)
        status = styled(status_in_words(action, has_ended))
        rows.append([action.id, status, f"{called}\n{outcome}".strip()])
    screen.table(rows, head=["ACTION", "STATUS", "CALL AND RESULT"], wrap={2: 1})
    if len(actions) > MAX_ACTIONS:
        screen.line(
            (f"`roundsman trace` has the {len(actions) - MAX_ACTIONS} before these.", "dim")
        )


def _print_next_steps(screen: Screen, packet: Packet) -> None:
    if not packet.options:
        return
    for action in packet.actions:
        if action.status in UNDECIDED:
            screen.line()
            print_fields(screen, _to_decide(action))
    screen.line()
    screen.paragraph(packet.runbook)
    for choice in _choices(packet):
        screen.line((f"  roundsman resolve {packet.id} {choice}", "cyan"))
    if "settle" in packet.options:
        screen.paragraph(STAYS_UNKNOWN)


def _to_decide(action: Action) -> list[tuple[str, Span]]:
    """The fields of a call that waits for a decision. None is cut, since all of it will run."""
    started = action.started_at
    return [
        ("Decide", f"{action.id}, which is {action.status}"),
        ("Call", call_text(action.tool, action.arguments)),
        ("Why", action.review_reason or ""),
        ("Warning", (running_warning(action), "red") if action.may_still_act else ""),
        ("Preview", action.preview or ""),
        ("Key", action.idempotency_key if started else ""),
        ("Started", timestamp(started) if started else ""),
    ]


def _choices(packet: Packet) -> Iterator[str]:
    """Each safe resolution, as the arguments of `roundsman resolve`."""
    for option in usable_options(packet):
        match option:
            case "approve" | "reject":
                yield from (
                    f"{option}{which}" for _, which in _action_options(packet, "awaiting_review")
                )
            case "settle":
                for action, which in _action_options(packet, "unknown"):
                    yield f"settle{which} --happened"
                    if not action.may_still_act:
                        yield f"settle{which} --not-happened"
            case "resume":
                yield from _ways_to_resume(packet)
            case "close":
                yield option


def _action_options(packet: Packet, status: str) -> list[tuple[Action, str]]:
    """Each action with that status, and its `--action-id` option if there are several."""
    actions = [action for action in packet.actions if action.status == status]
    return [(a, "" if len(actions) == 1 else f" --action-id {a.id}") for a in actions]


def _ways_to_resume(packet: Packet) -> Iterator[str]:
    totals = dict(packet.suggested_limits)
    if packet.limit_hit in BATCH_LIMITS:
        totals.pop("max_cost_usd", None)  # here, that name stands for the batch's cap
    raised = (f"--limit {name}={number(total)}" for name, total in totals.items())
    resume = " ".join(["resume", *raised])
    if packet.limit_hit == "batch_cost_usd":
        resume += " --limit max_cost_usd=THE_BATCH_TOTAL"
    needs_message = (
        packet.reason in ("no_tool_calls", "non_progress")
        or packet.limit_hit == "max_unknown_tools"
    )
    yield f'{resume} --message "..."' if needs_message else resume
    if packet.reason == "tool_exhausted" and packet.retryable != []:
        yield f"{resume} --no-retry"
    if packet.reason == "policy_denied":
        yield from (f"{resume} --allow {action.id}" for action in packet.allowable)
