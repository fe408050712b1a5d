"""A fork: a new run that begins with a copy of another's first rounds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from roundsman.core import log
from roundsman.core.errors import Rejected
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run
from roundsman.core.values import as_text, one_line

MAX_EFFECTS_TOLD = 20

_NOT_INHERITED = (
    log.JobSubmitted
    | log.RunStarted
    | log.StateChanged
    | log.RequestSent
    | log.Stop
    | log.RunEnded
    | log.HandoffResolved
    | log.HandoffClaimed
)


def history(
    records: Sequence[log.Record],
    below: Mapping[str, Run],
    round: int | None,
    fork_id: str,
    now_ms: int,
) -> list[log.TimedEntry]:
    """The entries that a fork copies from its source. By default, every whole round."""
    source, entries = Run.begin(records[0]), [each for r in records for each in r.entries]
    ends = {0: 0}
    for position, (at_ms, entry) in enumerate(entries, 1):
        source.apply(entry, at_ms)
        if isinstance(entry, log.ProgressChecked) and not (
            source.ledger.open or source.ledger.unknown
        ):
            ends[source.rounds] = position
    if source.ending is None:
        raise Rejected("still_live", f"Run {source.id} is live: cancel it, or wait for its ending.")
    round = max(ends) if round is None else round
    if round not in ends:
        message = f"Run {source.id} has no whole round {round}: its last is {max(ends)}."
        raise Rejected("no_such_round", message)

    later = (action for action in source.ledger.actions if action.round > round)
    standing = (*source.ledger.inherited_writes, *map(_as_inherited, _writes(later, below)))
    used = source.ledger.writes_to_review | {
        action.tool for action in _writes(source.ledger.actions, below)
    }
    forked = log.Forked(
        run_id=fork_id, source=source.id, standing=standing, writes_to_review=tuple(sorted(used))
    )
    return [
        (now_ms, log.Inherited(source=source.id)),
        *(each for each in entries[: ends[round]] if not isinstance(each[1], _NOT_INHERITED)),
        (now_ms, forked),
        *([(now_ms, _notice_of(standing))] if standing else []),
    ]


def _writes(actions: Iterable[ActionState], below: Mapping[str, Run]) -> Iterator[ActionState]:
    """The writes to outside systems, a sub-agent's included. The fork gets a new sandbox."""
    for action in actions:
        if action.delegated and action.child_id in below:
            yield from _writes(below[action.child_id].ledger.actions, below)
        outside = action.is_write and not action.contained
        was_made = action.status in ("succeeded", "unknown") or action.wait
        if outside and action.fingerprint and was_made:
            yield action


def _as_inherited(action: ActionState) -> log.InheritedWrite:
    assert action.fingerprint is not None
    return log.InheritedWrite(
        fingerprint=action.fingerprint,
        wording=action.wording,
        in_brief=one_line(f"{action.tool}({as_text(action.arguments)})", 200),
        status="succeeded" if action.status == "succeeded" else "unknown",
        result=action.result,
    )


def _notice_of(standing: Sequence[log.InheritedWrite]) -> log.InstructionAdded:
    """Tell the model of those writes, so that it does not ask for them again in other words."""
    lines = [f"- {made.in_brief}: {made.status}" for made in standing[-MAX_EFFECTS_TOLD:]]
    if untold := len(standing) - len(lines):
        lines.insert(0, f"- {untold} earlier ones")
    opening = "An earlier attempt went on from here, and made these changes. They still stand."
    return log.InstructionAdded(text="\n".join([opening, *lines]), by="code")
