"""A fork: a new run that begins with a copy of another's first rounds."""

from collections.abc import Sequence

from roundsman.core import log
from roundsman.core.errors import Rejected
from roundsman.core.ledger import ActionState
from roundsman.core.run import Run
from roundsman.core.values import as_text, one_line

MAX_EFFECTS_TOLD = 20

_NOT_INHERITED = (
    log.Submitted | log.Started | log.Moved | log.Stop | log.Ended | log.Resolved | log.Claimed
)
Timed = tuple[int, log.Entry]


def history(
    records: Sequence[log.Record], round: int | None, fork_id: str, now_ms: int
) -> list[Timed]:
    """What a fork's log holds after its own job. By default, every whole round."""
    source, entries = Run.begin(records[0]), [each for r in records for each in r.entries]
    ends = {0: 0}
    for position, (at_ms, entry) in enumerate(entries, 1):
        source.apply(entry, at_ms)
        if isinstance(entry, log.Assessed) and not (source.open_actions or source.unknown_actions):
            ends[source.rounds] = position
    if source.ending is None:
        raise Rejected("still_live", f"Run {source.id} is live: cancel it, or wait for its ending.")
    round = max(ends) if round is None else round
    if round not in ends:
        message = f"Run {source.id} has no whole round {round}: its last is {max(ends)}."
        raise Rejected("no_such_round", message)

    later = [action for action in source.ledger if action.round > round and _is_effect(action)]
    standing = [
        log.Standing(fingerprint=action.fingerprint, status=action.status, result=action.result)
        for action in later
        if action.fingerprint and action.status in ("succeeded", "unknown")
    ]
    forked = log.Forked(run_id=fork_id, source=source.id, standing=(*standing, *source.standing))
    return [
        (now_ms, log.Inherited(source=source.id)),
        *(each for each in entries[: ends[round]] if not isinstance(each[1], _NOT_INHERITED)),
        (now_ms, forked),
        *([(now_ms, _told_of(later))] if later else []),
    ]


def _is_effect(action: ActionState) -> bool:
    """A sub-agent may have changed things, however it ended."""
    landed = action.status in ("succeeded", "unknown")
    return action.delegated or (landed and action.effect not in (None, "read"))


def _told_of(later: Sequence[ActionState]) -> log.Told:
    """Code stops an equal call. Only the model can avoid one that differs in its wording."""
    lines = [
        one_line(f"- {action.tool}({as_text(action.arguments)}): {action.status}", 200)
        for action in later[-MAX_EFFECTS_TOLD:]
    ]
    opening = "An earlier attempt went on from here, and made these changes. They still stand."
    return log.Told(text="\n".join([opening, *lines]), by="code")
