"""Finds the request that a logged reply is for, among a loop's side conversations.

A hook may start several at once, and in another order in each replay, so their numbers do not
tell them apart. Nor does their text alone, which may hold the time or change with a deploy. So a
reply goes to the request that fits it best.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from roundsman.authoring.port import ModelRequest, unnumbered
from roundsman.core import log
from roundsman.core.log.transcript import MAIN, Message, ToolCall, Turn
from roundsman.core.values import Json, digest, encodable
from roundsman.runtime.scrubbing import Scrubber
from roundsman_worker.loops.waiting import PendingReply
from roundsman_worker.loops.window import gist_of


class Fit(NamedTuple):
    """What a request has in common with the one that was answered. The first counts for most."""

    messages: bool
    instructions: bool
    scope: bool


def fingerprint(request: ModelRequest, scrubber: Scrubber) -> log.Fingerprint | None:
    """Of the masked text, so that it cannot confirm a guess at a secret."""
    if request.scope == MAIN:
        return None

    def masked(text: str) -> str:
        return scrubber.text(encodable(text))

    def content(message: Message) -> Json:
        if isinstance(message, Turn):
            return masked(gist_of(message))
        return [masked(message.text), *(file.digest for file in message.files)]

    return log.Fingerprint(
        messages=digest([content(each) for each in _since_last_calls(request.messages)]),
        instructions=digest([masked(request.instructions), *(t.name for t in request.tools)]),
    )


def best_for(reply: log.ModelResponded, requests: Iterable[PendingReply]) -> PendingReply | None:
    """Of those that fit it equally well, the oldest."""
    fits = {request: fit for request in requests if (fit := _fit(request, reply))}
    return max(fits, key=fits.__getitem__, default=None)


def is_doubtful(
    pending: PendingReply,
    reply: log.ModelResponded,
    later: Iterable[object],
    scope_of: Callable[[ToolCall], str],
) -> bool:
    """Whether the reply may be for a request that the loop has yet to make."""
    fit, request = _fit(pending, reply), pending.request
    if fit is None or all(fit):
        return False
    if fit.messages and _goes_on_from_its_own_call(request, scope_of):
        return False
    replies = [step for step in later if isinstance(step, log.ModelResponded)]
    if any((_fit(pending, other) or fit) > fit for other in replies):
        return True
    # Until the main conversation has gone on, this request's own reply may not be in the log.
    may_be_unanswered = all(other.scope != MAIN for other in replies)
    return pending.fingerprint != reply.fingerprint and (may_be_unanswered or not fit.scope)


def _fit(pending: PendingReply, reply: log.ModelResponded) -> Fit | None:
    """None if the reply cannot be for this request."""
    assert reply.scope is not None
    now, then, scope = pending.fingerprint, reply.fingerprint, pending.request.scope
    if now is None or then is None:
        return Fit(True, True, True) if scope == reply.scope else None
    fit = Fit(
        messages=now.messages == then.messages,
        instructions=now.instructions == then.instructions,
        scope=scope == reply.scope,
    )
    return fit if any(fit) and unnumbered(scope) == unnumbered(reply.scope) else None


def _goes_on_from_its_own_call(request: ModelRequest, scope_of: Callable[[ToolCall], str]) -> bool:
    turn = next(iter(_since_last_calls(request.messages)), None)
    return isinstance(turn, Turn) and any(scope_of(call) == request.scope for call in turn.calls)


def _since_last_calls(messages: Sequence[Message]) -> Sequence[Message]:
    """All of them, unless the last turn has calls. Their ids then stand for what came before."""
    for index in reversed(range(len(messages))):
        if isinstance(turn := messages[index], Turn):
            return messages[index:] if turn.calls else messages
    return messages
