"""Signals and answers. A run's inbox keeps each until the commit that gives it to a wait."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from roundsman.core.log import Addressed, Signal
from roundsman.core.values import digest
from roundsman.core.views.waits import Wait
from roundsman.store.formats import parse
from roundsman.store.header import RunHeader
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Hash, Reply

Outcome = Literal["ok", "key_reused", "not_waiting", "stopped", "changed", "inbox_full"]


class Request(NamedTuple):
    """What tells a retry from another request. Messages have the same, since one may answer."""

    run_id: str
    op: str
    digest: str


class Kept(NamedTuple):
    signals: dict[str, Signal]
    sent: int
    """How many the run had been sent in all."""
    now_ms: int
    waits_json: str
    """The run's open waits at that same moment."""


class _Sent(Reply):
    outcome: Outcome


class _Kept(Reply):
    signals: Hash
    sent: int = 0
    waits_json: str = ""
    now_ms: int


@dataclass(frozen=True)
class Signals:
    db: Database

    async def send(
        self, request: Request, signal: Signal, target: RunHeader | None, question: Wait | None
    ) -> Outcome:
        """With no `target`, it only finds out whether the request has been made before."""
        field = _prefix(signal.name, signal.action_id) + ("" if question else f":{request.op}")
        sent = await self.db.run(
            "signals/send",
            _Sent,
            signal.model_dump_json(exclude={"at_ms", "number"}),
            target.waits_json if target else "",
            durable=True,
            id=request.run_id,
            op=request.op,
            digest=request.digest,
            target=target and target.id,
            field=field,
            until_ms=question and round(question.until.timestamp() * 1000),
        )
        return sent.outcome

    async def kept_for(self, run_id: str, waits: Sequence[Addressed]) -> Kept:
        prefixes = {_prefix(wait.name, wait.action_id): True for wait in waits}
        kept = await self.db.run("signals/read", _Kept, id=run_id, prefixes=prefixes)
        signals = {id: parse(Signal, json) for id, json in kept.signals.items()}
        return Kept(signals, kept.sent, kept.now_ms, kept.waits_json)


def _prefix(name: str | None, action_id: str | None) -> str:
    return f"signal:{digest(name) if name else action_id}"
