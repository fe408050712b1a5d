"""Finds the wait that a signal or an answer is for, checks it against that wait, and sends it."""

from dataclasses import dataclass

from roundsman.core.errors import Rejected
from roundsman.core.log import Signal
from roundsman.core.values import Json, as_datetime, size_bytes, storable
from roundsman.core.views.waits import Wait
from roundsman.store.header import RunHeader
from roundsman.store.runs.journal import MAX_RACES
from roundsman.store.signals import Outcome, Request
from roundsman.store.store import Store

MAX_PAYLOAD_BYTES = 1_000_000

_REFUSALS: dict[Outcome, str] = {
    "key_reused": "That idempotency key was already used for something else.",
    "not_waiting": "Run {} has no such question open: it may have been answered, or timed out.",
    "stopped": "Run {} has ended or is being stopped, so nothing will take this.",
    "inbox_full": "Run {} already keeps too many signals that no wait has taken.",
}


async def open_waits(store: Store, run: RunHeader) -> list[tuple[RunHeader, Wait]]:
    """The waits of the run and its descendants that a signal or an answer could still end."""

    async def of(header: RunHeader) -> list[tuple[RunHeader, Wait]]:
        # A run that is stopped, or waits for a sub-agent, closes its own waits only later.
        kept = await store.runs.signals.kept_for(header.id, header.waits)
        # Since the header was read, a worker may have taken a signal and closed its wait.
        still_open = header.model_copy(update={"waits_json": kept.waits_json}).waits
        waits = [wait for wait in header.waits if wait in still_open]
        for signal in kept.signals.values():
            if taken := next(filter(signal.is_for, waits), None):
                waits.remove(taken)
        return [(header, wait) for wait in waits if wait.until > as_datetime(kept.now_ms)]

    ids = (await store.runs.tree(run.root_id))[1:] if run.state == "waiting" else []
    tree = await store.runs.headers(ids) if ids else []
    below = (header for header in tree if run.id in header.ancestors.split())
    waiting = [header for header in (run, *below) if header.waits_json]
    return [each for waits in await store.each(of, waiting) for each in waits]


def checked_payload(payload: Json, max_bytes: int) -> Json:
    try:
        payload = storable(payload)
    except ValueError as error:
        raise Rejected("invalid_payload", f"The payload must be JSON: {error}.") from None
    if size_bytes(payload) > (limit := min(max_bytes, MAX_PAYLOAD_BYTES)):
        raise Rejected("too_large", f"The payload is over the limit of {limit} bytes.")
    return payload


@dataclass(frozen=True)
class Sending:
    """One signal or answer on its way."""

    store: Store
    request: Request
    signal: Signal
    asked_by: str | None = None
    """For an answer, the run that asked, if the sender names it."""

    async def send(self) -> None:
        for _ in range(MAX_RACES):
            if (outcome := await self._try()) == "ok":
                return
            if outcome != "changed":
                raise Rejected(outcome, _REFUSALS[outcome].format(self.request.run_id))
        raise Rejected("conflict", f"Run {self.request.run_id} keeps changing: try again.")

    async def _try(self) -> Outcome:
        signals, signal = self.store.runs.signals, self.signal
        run = await self.store.runs.header(self.request.run_id)
        found = [each for each in await open_waits(self.store, run) if self._is_for(each[1])]
        if signal.name:  # a webhook names the very run whose tool asked for it
            found = [each for each in found if each[0] is run] or found
        target, wait = found[0] if found else (run if signal.name else None, None)
        if refusal := self._refusal(found):
            # A retry stands, whatever the run waits for by now.
            if (outcome := await signals.send(self.request, signal, None, None)) == "not_waiting":
                raise refusal
            return outcome
        if signal.name or wait is None:
            return await signals.send(self.request, signal, target, None)
        answer = signal.model_copy(update={"action_id": wait.action_id})
        return await signals.send(self.request, answer, target, wait)

    def _is_for(self, wait: Wait) -> bool:
        if self.signal.name:
            return wait.name == self.signal.name
        is_named = self.signal.action_id in (None, wait.action_id)
        return wait.kind == "question" and is_named and self.asked_by in (None, wait.run_id)

    def _refusal(self, found: list[tuple[RunHeader, Wait]]) -> Rejected | None:
        from roundsman.authoring.schemas import misfit  # jsonschema is slow to import

        # Of one run's waits for a signal, the first takes it.
        choices = {(wait.run_id, wait.name or wait.action_id) for _, wait in found}
        if len(choices) > 1:
            named = ", ".join(f"{wait.action_id} of {wait.run_id}" for _, wait in found)
            return Rejected("ambiguous", f"Several calls wait for that, so name one: {named}.")
        if found and (why := misfit(found[0][1].expects, self.signal.payload)):
            return Rejected("invalid_payload", f"The wait expects another type: {why}.")
        return None
