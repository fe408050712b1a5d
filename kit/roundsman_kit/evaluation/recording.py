"""A recording: what a run and its sub-agents did, and what people did to them, read from the logs.

A stored run and its rerun are read in the same way, so that like is compared with like.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from roundsman.core import log
from roundsman.core.log.loops import CallsRequested
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run
from roundsman.core.values import Json
from roundsman.store.formats import parse
from roundsman.store.store import Store


@dataclass(eq=False)
class RecordedCall:
    agent: str
    action: ActionState
    edit: dict[str, Json] | None = None
    """The arguments that a reviewer gave it."""
    message: str | None = None
    """What the reviewer told the model with the approval."""
    out_of_retries: bool = False

    @property
    def arguments(self) -> dict[str, Json]:
        """Those that it was to run with, without the defaults that a review writes out."""
        return self.action.call.arguments if self.edit is None else self.edit


@dataclass(frozen=True)
class Message:
    """A message that was sent to the run."""

    text: str
    by: str
    reopens: bool
    after_rounds: int
    """How many rounds the run had taken since it began, or was last reopened."""


@dataclass(frozen=True)
class Resume:
    """A person's resume of a handoff."""

    ending: log.RunEnded
    limits: dict[str, Json]
    """Only those that the person changed."""
    message: str | None
    allowed: RecordedCall | None


@dataclass
class Recording:
    run: Run
    children: dict[str, "Recording"] = field(default_factory=dict)
    """The sub-agents' runs, by the id of the call that started each."""
    own_calls: dict[str, RecordedCall] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    resumes: list[Resume] = field(default_factory=list)
    endings: list[log.RunEnded] = field(default_factory=list)
    """Those that nobody resumed: the last, and each that a message followed."""
    last_trouble: str | None = None
    """Why the last model call failed, if it did."""
    is_fork: bool = False

    @classmethod
    async def read(cls, store: Store, run_id: str) -> Self:
        """It changes nothing in the store: a packed or archived run stays where it is."""
        records = [parse(log.Record, item.text) async for item in store.runs.records(run_id)]
        self = cls(Run.begin(records[0]))
        for record in records:
            self._follow(record)
        for action in self.run.ledger.actions:
            if action.delegated and await store.runs.headers([action.child_id]):
                self.children[action.id] = await cls.read(store, action.child_id)
        return self

    @property
    def tree(self) -> Iterator["Recording"]:
        yield self
        for child in self.children.values():
            yield from child.tree

    @property
    def calls(self) -> Iterator[RecordedCall]:
        """Every call in order, with a sub-agent's after the call that started it."""
        for id, call in self.own_calls.items():
            yield call
            yield from self.children[id].calls if id in self.children else ()

    @property
    def ending(self) -> log.RunEnded | None:
        """The run's own, or else that of a sub-agent whose handoff it waits for."""
        waited_for = (each.run.ending for each in self.tree if each.run.handoff_open)
        return self.run.ending or next(waited_for, None)

    @property
    def used_fallback(self) -> bool:
        return any(
            state.turn.origin in {model.origin for model in start.models[1:]}
            for each in self.tree
            if (start := each.run.start)
            for state in each.run.conversation.turns
        )

    def listing(self, agent: str, server: str) -> log.ToolsListed | None:
        runs = (each.run for each in self.tree if each.run.job.agent == agent)
        return next(filter(None, (run.conversation.listings.get(server) for run in runs)), None)

    def _follow(self, record: log.Record) -> None:
        """What a person decided, and the message that came with it, are in one record."""
        run, calls, reopened = self.run, self.own_calls, False
        entries = [entry for _, entry in record.entries]
        said = (e.text for e in entries if isinstance(e, log.MessageReceived) and not e.from_inbox)
        message = next(said, None)
        for (at_ms, entry), following in zip(record.entries, [*entries[1:], None], strict=True):
            ending, limits = run.ending, run.limits
            run.apply(entry, at_ms)
            match entry:
                case log.ModelResponded() | CallsRequested():
                    for action in run.ledger.latest:
                        calls.setdefault(action.id, RecordedCall(run.job.agent, action))
                    self.last_trouble = None
                case log.ModelFailed():
                    self.last_trouble = entry.trouble
                case log.CallFinished():
                    stops = isinstance(following, log.Stop) and following.reason == "tool_exhausted"
                    calls[entry.action_id].out_of_retries = stops
                case log.CallApproved():
                    call = calls[entry.action_id]
                    call.edit = call.edit if entry.arguments is None else entry.arguments
                    call.message = message
                case log.MessageReceived(from_inbox=True):
                    rounds = run.rounds - run.uncounted_rounds
                    self.messages.append(Message(entry.text, entry.by, reopened, rounds))
                    reopened = False
                case log.RunEnded():
                    self.endings.append(entry)
                case log.Resumed(afresh=True):
                    reopened = True
                case log.Resumed() if ending:
                    self.endings.pop()
                    # A call that was retried is recorded with its last result, which needs none.
                    if entry.limits and not entry.retry:
                        changed = {n: v for n, v in entry.limits if v != getattr(limits, n)}
                        allowed = calls.get(entry.allow or "")
                        self.resumes.append(Resume(ending, changed, message, allowed))
                case log.Forked():
                    self.is_fork = True
