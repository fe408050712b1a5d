"""A run's endings, and what people decided about them, in words."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from roundsman.core import log
from roundsman.core.limits import Limits
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run
from roundsman.core.values import Json, as_datetime, one_line
from roundsman.core.views.display import number, sender

MAX_TOOL_CHARS = 100

_CLOSINGS = {
    "close": "The handoff was closed",
    "resume": "The run was resumed",
    "expire": "The review expired",
    "cancel": "The run was cancelled",
    "message": "The run was reopened with a message",
}
_ARRIVALS = {
    "forked": ("fork", "The run was forked from another"),
    "imported": ("import", "The run was imported from another store"),
    "restored": ("restore", "The store was restored from a backup"),
}


@dataclass(frozen=True)
class HistoryItem:
    """An ending, a claim, a decision or a message."""

    kind: str
    """A resolution, or a word such as `ending`, `claim` or `message`."""
    at: datetime
    what: str
    by: str | None = None
    note: str | None = None
    """Why, or the text of an ending or a message."""
    effects: tuple[str, ...] = ()
    """What else a decision did, in a sentence each."""
    packet_id: str | None = None
    """The packet that a decision is about."""
    resolved: log.HandoffResolved | None = None
    action_id: str | None = None
    tool: str | None = None
    arguments: dict[str, Json] | None = None
    """Of the call that was decided, as it was left."""
    edits: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Each argument that a reviewer changed, before and after."""
    result: Json = None
    """What a settled call was said to have returned."""

    @property
    def sentence(self) -> str:
        return f"{self.what} by {self.by}" if self.by else self.what


def history(records: Sequence[log.Record]) -> list[HistoryItem]:
    historian = _Historian(Run.begin(records[0]))
    for record in records:
        for at_ms, entry in record.entries:
            historian.follow(entry, as_datetime(at_ms))
            historian.run.apply(entry, at_ms)
    return historian.items


def decisions_about(
    items: Iterable[HistoryItem], packet_id: str
) -> Iterator[tuple[HistoryItem, log.HandoffResolved]]:
    return ((i, i.resolved) for i in items if i.resolved and i.packet_id == packet_id)


class _Historian:
    """Builds the items from a log. It sees each entry before the run does."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.items: list[HistoryItem] = []
        self._proposed: dict[str, dict[str, Json]] = {}
        self._last_decision = 0

    def follow(self, entry: log.Entry, at: datetime) -> None:
        match entry:
            case log.RunEnded():
                what = f"The run ended as {entry.reason}"
                self.items.append(HistoryItem("ending", at, what, note=entry.detail))
            case log.MessageReceived():
                what, by = "A message was sent to the model", sender(entry.by)
                self.items.append(HistoryItem("message", at, what, by, entry.text))
            case log.SignalReceived(fault=None):
                action = self.run.ledger.by_id[entry.action_id]
                kind = "answer" if action.wait and action.wait.question else "signal"
                what = f"Call {_named(action)} was given its {kind}"
                self.items.append(HistoryItem(kind, at, what, entry.by))
            case log.HandoffClaimed():
                self.items.append(self._claim(entry, at))
            case log.CallApproved():
                self._proposed[entry.action_id] = self.run.ledger.by_id[entry.action_id].arguments
            case log.HandoffResolved():
                self._last_decision = len(self.items)
                self.items.append(self._decision(entry, at))
            case log.Resumed(limits=Limits() as limits):
                resumed = self.items[self._last_decision]
                self.items[self._last_decision] = self._with_terms(resumed, entry, limits)
            case log.Forked() | log.Imported() | log.Restored():
                kind, what = _ARRIVALS[entry.kind]
                self.items.append(HistoryItem(kind, at, what))

    def _claim(self, entry: log.HandoffClaimed, at: datetime) -> HistoryItem:
        if entry.released:
            return HistoryItem("release", at, "The claim was released", entry.by)
        if holder := self.run.claimed_by:
            return HistoryItem("take over", at, f"The claim of {holder} was taken over", entry.by)
        return HistoryItem("claim", at, "The handoff was claimed", entry.by)

    def _decision(self, entry: log.HandoffResolved, at: datetime) -> HistoryItem:
        run, kind = self.run, entry.resolution
        by = None if kind in ("expire", "cancel") else entry.by
        item = HistoryItem(kind, at, _CLOSINGS.get(kind, ""), by, entry.note, resolved=entry)
        item = replace(item, packet_id=run.ending.packet_id if run.ending else None)
        if entry.action_id:
            return self._about_call(item, run.ledger.by_id[entry.action_id])
        if kind not in ("close", "expire"):
            return item
        unknown = (
            f"Whether call {_named(a)} took effect stays unknown." for a in run.ledger.unknown
        )
        dropped = (a for a in run.ledger.latest if a.status == "cancelled" and not a.attempts)
        return replace(item, effects=(*unknown, *(f"Call {_named(a)} never ran." for a in dropped)))

    def _about_call(self, item: HistoryItem, action: ActionState) -> HistoryItem:
        item = _with_call(item, action)
        if item.kind == "reject":
            how, item = "rejected", replace(item, effects=(f"The model was told: {action.error}",))
        elif item.kind == "settle" and action.status == "succeeded":
            how, item = "settled as having happened", replace(item, result=action.result)
        elif item.kind == "settle":
            how = "settled as not having happened"
        elif (proposed := self._proposed[action.id]) != action.arguments:
            how, item = (
                "edited and approved",
                replace(item, edits=_edits(proposed, action.arguments)),
            )
        else:
            how = "approved"
        return replace(item, what=f"Call {_named(action)} was {how}")

    def _with_terms(self, item: HistoryItem, resumed: log.Resumed, limits: Limits) -> HistoryItem:
        by_id, before = self.run.ledger.by_id, vars(self.run.limits)
        effects = [
            f"{name} went from {_total(before[name])} to {_total(total)}."
            for name, total in limits
            if total != before[name]
        ]
        effects += [f"Call {_named(by_id[id])} was to be made again." for id in resumed.retry]
        if self.run.state == "tool_exhausted" and not resumed.retry:
            effects.append("No failed call was made again.")
        if resumed.allow:
            action = by_id[resumed.allow]
            what = f"The denial of call {_named(action)} was overridden, and the run resumed"
            item = replace(_with_call(item, action), what=what)
        return replace(item, effects=tuple(effects))


def _with_call(item: HistoryItem, action: ActionState) -> HistoryItem:
    return replace(item, action_id=action.id, tool=action.tool, arguments=action.arguments)


def _edits(before: dict[str, Json], after: dict[str, Json]) -> dict[str, tuple[str, str]]:
    def shown(arguments: dict[str, Json], name: str) -> str:
        return json.dumps(arguments[name], ensure_ascii=False) if name in arguments else "absent"

    pairs = {name: (shown(before, name), shown(after, name)) for name in before | after}
    return {name: (old, new) for name, (old, new) in pairs.items() if old != new}


def _named(action: ActionState) -> str:
    return f"{action.id} to {one_line(action.tool, MAX_TOOL_CHARS)}"


def _total(total: float | None) -> str:
    return "no limit" if total is None else number(total)
