"""Reads what a model was sent in one round of a run."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Literal

from roundsman.core import log
from roundsman.core.errors import Rejected
from roundsman.core.model import SCRIPTED
from roundsman.core.secret_paths import leaves
from roundsman.core.state.bodies import Bodies, joined
from roundsman.core.state.run import Run
from roundsman.core.values import Data, Json, as_datetime
from roundsman.runtime.scrubbing import Scrubber
from roundsman.runtime.secret_detection import secrets_in_setting
from roundsman.store.formats import parse
from roundsman.store.runs import no_such_run
from roundsman.store.store import Store

Outcome = Literal["answered", "repaired", "failed"]


class RequestAttempt(Data):
    """One request that was sent to a model."""

    attempt: int
    """Its number in the round, from 1."""
    at: datetime
    model: str
    summary: bool
    """It asked for a summary of old rounds, to make room."""
    outcome: Outcome = "repaired"
    """`repaired` means that the server refused it, and it was changed and sent again at once."""
    error: str | None = None


@dataclass
class RoundRequests:
    """The requests of one round, and the run as that round left it."""

    store: Store
    run: Run
    round: int
    attempts: list[RequestAttempt] = field(default_factory=list)
    why_none: str | None = None
    """Why the round's last model call has no request to show, in words that follow its number."""
    _trail_ends: list[int] = field(default_factory=list)
    _was_logged: bool = False

    async def body(self, attempt: int | None, scrubber: Scrubber) -> dict[str, Json]:
        # An earlier attempt must not pass for the one that got the reply.
        if attempt is None and self.why_none:
            raise self.refusal(self.why_none)
        number = len(self.attempts) if attempt is None else attempt
        if type(number) is not int or not 1 <= number <= len(self.attempts):
            last = len(self.attempts)
            message = f"Round {self.round} has no attempt {attempt!r}: its last is {last}."
            raise Rejected("no_such_attempt", message)
        files = await self.store.runs.files(self.run.id) if self.run.job.attachments else {}
        return await self.store.offload(partial(self._rebuild, number, files, scrubber))

    def refusal(self, why: str) -> Rejected:
        return Rejected("no_request", f"Round {self.round} of {self.run.id} {why}.")

    def _rebuild(self, number: int, files: dict[str, str], scrubber: Scrubber) -> dict[str, Json]:
        trail = self.run.conversation.trail[: self._trail_ends[number - 1]]
        if (body := Bodies().rebuild(trail, files)) is None:
            raise self.refusal("has a request that fails its checksum: the log was changed")
        whole: dict[str, Json] = json.loads(joined(body))
        masked: dict[str, Json] = scrubber.knowing(_secrets_in_options(self.run)).json(whole)
        return masked

    def note(self, entry: log.Entry, at_ms: int) -> None:
        """Take in an entry of the round, before it is applied."""
        match entry, self.run.budget.request:
            case (log.ModelRequested(action_id=str()), _) | (
                _,
                log.ModelRequested(action_id=str()),
            ):
                pass  # a tool's own call is not the round's
            case log.ModelRequested(), _:
                self._was_logged = False
                self.why_none = "is waiting for the model: its request is stored with the reply"
            case log.RequestSent(), log.ModelRequested(origin=origin, summary=summary):
                number, at = len(self.attempts) + 1, as_datetime(at_ms)
                model = origin.partition("@http")[0]
                self.attempts.append(
                    RequestAttempt(attempt=number, at=at, model=model, summary=summary)
                )
                self._trail_ends.append(len(self.run.conversation.trail) + 1)
                self._was_logged, self.why_none = True, None
            case log.ModelResponded(), None:
                self.why_none = "was proposed by the harness, so no model was sent anything"
            case log.ModelResponded() | log.SummaryReceived(), log.ModelRequested(origin=origin):
                self._end(origin, "answered", None)
            case log.ModelFailed(message=message), log.ModelRequested(origin=origin):
                self._end(origin, "failed", message)

    def _end(self, origin: str, outcome: Outcome, error: str | None) -> None:
        if self._was_logged:
            ended = self.attempts[-1].model_copy(update={"outcome": outcome, "error": error})
            self.attempts[-1] = ended
        elif origin == SCRIPTED:
            self.why_none = "was played by a script, so no model was sent anything"
        elif error is None:
            self.why_none = "was run by an earlier release, which did not store requests"
        else:
            self.why_none = f"has no stored request for its last call: {error.rstrip('.')}"


async def read_requests(store: Store, run_id: str, round: int) -> RoundRequests:
    """Raises `Rejected` if the round has no request. A fork's first rounds are its source's."""
    header = await store.runs.header(run_id)
    if type(round) is not int or round < 1:
        raise Rejected("no_such_round", f"There is no round {round!r}: rounds count from 1.")
    found, source = await _read_through(store, run_id, round)
    if source:
        sources = await store.runs.headers([source])
        if not (sources and sources[0].tenant == header.tenant):
            raise found.refusal(f"was copied from {source}, which this store does not have")
        return await read_requests(store, source, round)
    if found.attempts:
        return found
    if found.why_none:
        raise found.refusal(found.why_none)
    message = f"Run {run_id} has no round {round}: its last is {found.run.rounds}."
    raise Rejected("no_such_round", message)


async def _read_through(store: Store, run_id: str, round: int) -> tuple[RoundRequests, str | None]:
    """Read the log to the round's reply. Also return the run that it was copied from, if any."""
    found, source = None, None
    async for item in store.runs.records(run_id):
        record = parse(log.Record, item.text)
        found = found or RoundRequests(store, Run.begin(record), round)
        for at_ms, entry in record.entries:
            if isinstance(entry, log.Inherited):
                source = source or entry.source  # a fork of a fork has its source's entry too
            elif isinstance(entry, log.Forked) and entry.run_id == run_id:
                source = None
            if found.run.rounds + 1 == round:
                found.note(entry, at_ms)
            found.run.apply(entry, at_ms)
            if found.run.rounds == round:
                return found, source
    if found is None:  # it was erased meanwhile
        raise no_such_run(run_id)
    return found, None


def _secrets_in_options(run: Run) -> Iterator[str]:
    """A gateway may take a key in the body."""
    for model in run.start.models if run.start else ():
        for path, value in leaves(model.options):
            if isinstance(value, str):
                name = next(step for step in reversed(path) if isinstance(step, str))
                yield from secrets_in_setting(name, value)
