"""The limits on a run token beyond its rights: what it is told, and what its messages may do."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from roundsman import Event, Rejected, RunInfo
from roundsman.client.handle import ANONYMOUS
from roundsman.core.log.states import FAILURES
from roundsman.core.views.public import VISITOR, PublicQuestion, PublicRun, public_event
from roundsman.store.access.run_tokens import RunToken
from roundsman.store.header import RunHeader
from roundsman_dispatcher.access import Access

_TOLD_AS_THEY_ARE = {"forbidden", "invalid_cursor", "invalid_payload", "invalid_request"}
"""The codes of refusals that speak only of the request, or of a question's type."""
_DETAILS = {
    "ambiguous": "Several questions are open: name one by its action_id and run_id.",
    "inbox_full": "The run has too many messages that it has yet to read.",
    "invalid_message": "The message must be text, and not empty.",
    "key_reused": "That idempotency key was already used for something else.",
    "no_such_run": "There is no such run.",
    "not_ended": "The run has not ended.",
    "not_waiting": "No such question is open: it may have been answered, or timed out.",
    "prompt_too_long": "The message is too long.",
    "stopped": "The run has stopped, and a run token cannot restart it.",
    "too_large": "That is too large.",
}


def public_refusal(refusal: Rejected) -> Rejected:
    """The refusal without its own words, which may name a person or quote a note."""
    if refusal.code in _TOLD_AS_THEY_ARE:
        return refusal
    return Rejected(refusal.code, _DETAILS.get(refusal.code, "The request was refused."))


def public_run(info: RunInfo) -> PublicRun:
    waits = [PublicQuestion(**dict(wait)) for wait in info.waits if wait.kind == "question"]
    return PublicRun(id=info.id, state=info.state, version=info.version, waits=waits)


def as_shown_to(caller: Access, event: Event) -> Event | None:
    if not isinstance(token := caller.token, RunToken):
        return event
    # A backend that relays its user's words does so under no name, or under its token's.
    return public_event(event, token.run_id, (VISITOR, ANONYMOUS, token.issuer or VISITOR))


async def public_events(
    caller: Access, run_id: str, after: str | None
) -> AsyncGenerator[Event, None]:
    async with aclosing(caller.client.run(run_id).events(after=after, chat=True)) as events:
        async for event in events:
            if shown := as_shown_to(caller, event):
                yield shown


def own_key(caller: Access, key: str | None) -> str | None:
    """A visitor's idempotency keys are kept apart, so that none can stand in for a webhook's."""
    return f"{VISITOR}:{key}" if key is not None and caller.is_visitor else key


async def send_as(
    caller: Access, run: RunHeader, text: str, key: str | None, seen_version: int | None = None
) -> None:
    """Send a message. A visitor's cannot close a handoff or undo a stop, as another's can."""
    if caller.is_visitor:
        awaits_review = run.state == "review_required" and run.handoff
        if run.state in FAILURES and not awaits_review:
            raise Rejected("stopped", _DETAILS["stopped"])
        seen_version = 0  # so that the store also refuses it after a stop that comes meanwhile
    await caller.client.run(run.id).send(
        text, by=caller.token.name, idempotency_key=key, seen_version=seen_version
    )
