"""Finds the request that a logged reply is for.

A hook may start several conversations at once, and in another order in each replay, so their
numbers do not tell them apart. Nor does their text alone, which may hold the time or change with
a deploy. So a reply goes to the request that fits it best, and never to one that fits another
reply better.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from roundsman.authoring.port import ModelRequest, unnumbered
from roundsman.core import log
from roundsman.core.log import loops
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


NO_FIT = Fit(False, False, False)


class Stretch(NamedTuple):
    """The replies that follow one, until the main conversation goes on."""

    replies: list[log.ModelResponded]
    is_whole: bool
    """False if the log ends first, so that some requests may have had no reply."""


@dataclass
class ReplyMatcher:
    reply: log.ModelResponded
    later_steps: Iterable[object]
    scope_of: Callable[[ToolCall], str]
    is_live: bool
    """This very loop made the request, so it cannot have changed."""

    def best_of(self, requests: Iterable[PendingReply]) -> PendingReply | None:
        """Of those that fit equally well, the oldest."""
        # Ruling one out takes a look through the log, so the likeliest is tried first.
        ranked = sorted(requests, key=lambda pending: _fit(pending, self.reply), reverse=True)
        return next(filter(self._may_be_for, ranked), None)

    def is_sure_of(self, best: PendingReply) -> bool:
        """False if it may be a request with no reply yet, ahead of the one that had this."""
        return self._is_known(best) or self._stretch.is_whole

    def _may_be_for(self, pending: PendingReply) -> bool:
        fit = _fit(pending, self.reply)
        if not (fit.messages or fit.scope) or (self.is_live and not self._is_known(pending)):
            return False
        if all(fit) or self._follows_own_call(pending):
            return True
        return not any(_fit(pending, other) > fit for other in self._stretch.replies)

    def _is_known(self, pending: PendingReply) -> bool:
        return pending.fingerprint == self.reply.fingerprint or self._follows_own_call(pending)

    def _follows_own_call(self, pending: PendingReply) -> bool:
        """Whether both go on from a call of this conversation, whose id no other call has."""
        request = pending.request
        turn = next(iter(_since_last_calls(request.messages)), None)
        calls = turn.calls if isinstance(turn, Turn) else ()
        is_own = any(self.scope_of(call) == request.scope for call in calls)
        return is_own and _fit(pending, self.reply).messages

    @cached_property
    def _stretch(self) -> Stretch:
        replies: list[log.ModelResponded] = []
        for step in self.later_steps:
            match step:
                case log.ModelResponded() if step.scope != MAIN:
                    replies.append(step)
                case log.ModelResponded() | loops.LoopAnswered() | loops.LoopPrompted():
                    return Stretch(replies, is_whole=True)
        return Stretch(replies, is_whole=False)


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

    tools = [[tool.name, tool.description, tool.parameters] for tool in request.tools]
    forms = scrubber.json([tools, request.controls.output_schema])
    return log.Fingerprint(
        messages=digest([content(each) for each in _since_last_calls(request.messages)]),
        instructions=digest([masked(request.instructions), forms]),
    )


def _fit(pending: PendingReply, reply: log.ModelResponded) -> Fit:
    assert reply.scope is not None
    now, then, scope = pending.fingerprint, reply.fingerprint, pending.request.scope
    if now is None or then is None:
        return Fit(True, True, True) if scope == reply.scope else NO_FIT
    if unnumbered(scope) != unnumbered(reply.scope):
        return NO_FIT
    return Fit(
        messages=now.messages == then.messages,
        instructions=now.instructions == then.instructions,
        scope=scope == reply.scope,
    )


def _since_last_calls(messages: Sequence[Message]) -> Sequence[Message]:
    """All of them, unless the last turn has calls. Their ids then stand for what came before."""
    for index in reversed(range(len(messages))):
        if isinstance(turn := messages[index], Turn):
            return messages[index:] if turn.calls else messages
    return messages
