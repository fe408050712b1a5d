"""Plays the world's part in a rerun: the tools' results, and what people decided and said."""

from base64 import b64decode
from collections import deque
from typing import Any

from roundsman import AsyncClient, Attachment, Packet, Rejected, ToolError, TransientError, WaitFor
from roundsman.core.log import REJECTED
from roundsman.core.log.transcript import File
from roundsman.core.secret_paths import leaves, replaced
from roundsman.core.state.ledger import ActionState
from roundsman.core.values import Json
from roundsman.core.views.public import VISITOR
from roundsman_kit.evaluation.matching import Matcher
from roundsman_kit.evaluation.recording import RecordedCall, Recording

BY = "eval"


class Results:
    """The stored run's results. Equal calls get theirs in the order in which they came."""

    def __init__(self, stored: Recording, matcher: Matcher) -> None:
        self._matcher = matcher
        self._calls = [call for call in stored.calls if _has_result(call.action)]
        self._given: set[RecordedCall] = set()
        self.missing: list[RecordedCall] = []
        """The calls whose result the model needed, and did not get."""

    def take(self, call: RecordedCall, *, is_read: bool) -> RecordedCall | None:
        """The stored call that matches. A read that is made more often gets the last one again."""
        alike = [each for each in self._calls if self._matcher.same(each, call)]
        unused = [each for each in alike if each not in self._given]
        if found := next(iter(unused or (alike[-1:] if is_read else ())), None):
            self._given.add(found)
        return found


def _has_result(action: ActionState) -> bool:
    return action.attempts > 0 and action.status in ("succeeded", "failed") and not action.delegated


def play(call: RecordedCall) -> Any:
    """Return or raise what makes a call end as this one did."""
    action = call.action
    if action.status == "succeeded":
        files = action.tool_result.files if action.tool_result else ()
        return with_files(action.result, files)
    if action.wait:  # it timed out, and a write that waits has been made all the same
        return WaitFor(action.wait.name or "answer", timeout_s=0)
    raise (TransientError if call.out_of_retries else ToolError)(action.error)


def with_files(result: Json, files: tuple[File, ...]) -> Any:
    """A result as its tool returned it: with each file in place of the note that stands for it."""
    attachments = {
        path: Attachment(b64decode(file.base64), file.name)
        for file in files
        for path, value in leaves(result)
        if isinstance(value, str) and value.endswith(f"{file.media_type}, {file.digest[:8]}]")
    }
    return replaced(result, attachments)


class People:
    """Does to a rerun what people did to the stored run, where the same occasion arises."""

    def __init__(self, stored: Recording, matcher: Matcher) -> None:
        self._stored, self._matcher = stored, matcher
        self._messages = deque(stored.messages)
        self._reviews = [call for call in stored.calls if call.action.review_reason is not None]
        self._resumes = list(stored.resumes)
        self._reopenings = self._reopened_at = 0

    async def steer(self, client: AsyncClient, run_id: str) -> None:
        """Send the messages that the stored run had got by this round."""
        while self._messages and not self._messages[0].reopens:
            rounds = (await client.run(run_id).info()).rounds - self._reopened_at
            if rounds < self._messages[0].after_rounds:
                return
            await self._send_next(client, run_id)

    async def respond(self, client: AsyncClient, packet: Packet, rerun: Recording) -> None:
        """Have the run go on after this ending, if people had the stored one go on."""
        if packet.reason == "review_required":
            await self._review(client, packet, rerun)
        elif packet.final or not await self._resume(client, packet, rerun):
            await self._reopen(client, packet)

    async def _review(self, client: AsyncClient, packet: Packet, rerun: Recording) -> None:
        waiting = [c for c in rerun.own_calls.values() if c.action.status == "awaiting_review"]
        for call in waiting:
            if (stored := self._take_review(call)) is None:
                continue
            action = stored.action
            details: dict[str, Json] = {"by": BY, "action_id": call.action.id}
            if action.approved:
                details |= {"arguments": stored.edit, "message": stored.message}
                await client.resolve(packet.id, "approve", **details)
            elif action.rejected:
                why = (action.error or "").removeprefix(REJECTED).strip()
                await client.resolve(packet.id, "reject", message=why, **details)
            elif action.status == "cancelled":  # its handoff was closed, or expired
                await client.resolve(packet.id, "close", by=BY)
                await self._reopen(client, packet)
                return

    def _take_review(self, call: RecordedCall) -> RecordedCall | None:
        """A decision is used once, so one approval never lets a call through twice."""
        alike = (c for c in self._reviews if self._matcher.same_for_review(c, call))
        if found := next(alike, None):
            self._reviews.remove(found)
        return found

    async def _resume(self, client: AsyncClient, packet: Packet, rerun: Recording) -> bool:
        for resume in self._resumes:
            if (resume.ending.reason, resume.ending.limit_hit) != (packet.reason, packet.limit_hit):
                continue
            details: dict[str, Json] = {"limits": resume.limits, "message": resume.message}
            if stored := resume.allowed:
                denied = (rerun.own_calls[action.id] for action in packet.allowable)
                if not (call := next((c for c in denied if self._matcher.same(c, stored)), None)):
                    continue
                details["allow"] = call.action.id
            self._resumes.remove(resume)
            try:
                await client.resolve(packet.id, "resume", by=BY, retry=False, **details)
            except Rejected:  # today's limit is as high already, so this ending stands
                return False
            return True
        return False

    async def _reopen(self, client: AsyncClient, packet: Packet) -> None:
        """A failure ends the conversation, unless the stored run had the same one here."""
        if packet.parent_id or not self._messages:
            return
        if not (packet.ok or packet.reason == self._stored.endings[self._reopenings].reason):
            return
        if self._messages[0].reopens:
            self._reopenings, self._reopened_at = self._reopenings + 1, packet.rounds
        await self._send_next(client, packet.run_id)

    async def _send_next(self, client: AsyncClient, run_id: str) -> None:
        message = self._messages.popleft()
        # A visitor's message cannot close a handoff, and the stored one did go on.
        await client.run(run_id).send(message.text, by=BY if message.by == VISITOR else message.by)
