"""Does what an AG-UI request asks: starts a run, or passes its news to the thread's run."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Annotated, Any, NamedTuple

from ag_ui.core import (
    AssistantMessage,
    DataSource,
    Message,
    RunAgentInput,
    TextPart,
    UserMessage,
)
from pydantic import Field, field_validator, model_validator

from roundsman import Attachment, Rejected
from roundsman.core.tenants import DEFAULT_TENANT
from roundsman.core.values import Json, digest, storable
from roundsman.store.access.run_tokens import RunToken
from roundsman.store.access.threads import Threads, thread_key
from roundsman.store.header import RunHeader
from roundsman_dispatcher.access import Access
from roundsman_dispatcher.api.agui.interrupts import resume
from roundsman_dispatcher.api.agui.transcript import is_from_log, text_of
from roundsman_dispatcher.api.visitors import send_as

MAX_MESSAGES = 10_000
MAX_NEWS = 100
"""The most new messages in one request, and the most `resume` entries."""
JOB_OPTIONS = ("data", "tags", "model", "limits")
OPENED_BY = "agui_opened_by"
"""A tag that stands for the message which became the prompt, so that it is never sent again."""


class Input(RunAgentInput):
    thread_id: Annotated[str, Field(min_length=1, max_length=200)]
    messages: Annotated[list[Message], Field(max_length=MAX_MESSAGES)]

    @model_validator(mode="before")
    @classmethod
    def _storable(cls, body: Json) -> Json:
        return storable(body)  # a reply may quote any of it

    @field_validator("messages")
    @classmethod
    def _each_once(cls, messages: list[Message]) -> list[Message]:
        """A reply gives the log's message for each id that names one, however long that is."""
        from_log = [each.id for each in messages if is_from_log(each)]
        if len(set(from_log)) < len(from_log):
            raise ValueError("two messages have the same id")
        return messages


class Taken(NamedTuple):
    """A request whose news is stored."""

    run: RunHeader
    version: int
    """The reply streams what came after this version of the run."""
    sent: Sequence[UserMessage]


async def take_request(caller: Access, agent: str, tenant: str | None, input: Input) -> Taken:
    if len(input.resume or ()) > MAX_NEWS:
        raise Rejected("invalid_request", f"`resume` may have at most {MAX_NEWS} entries.")
    tenant = caller.tenant(tenant) or DEFAULT_TENANT
    run = await _find(caller, agent, tenant, input.thread_id)
    run = run or await _start(caller, agent, tenant, input)

    unanswered = _unanswered(input.messages)
    opener = run.tags.get(OPENED_BY)
    news = list(takewhile(lambda each: _fingerprint(each) != opener, reversed(unanswered)))[::-1]
    if len(news) > MAX_NEWS:
        raise Rejected("invalid_request", f"A request may have at most {MAX_NEWS} new messages.")
    if any(map(_files_in, news)):
        raise Rejected("invalid_request", "Only the message that starts a thread may have files.")

    if input.resume:
        await resume(caller, run, input.resume)
    for message in news:
        await _send(caller, run.id, message)

    # Only now, so that a request which is refused leaves nothing in the store.
    answers = [each.model_dump() for each in input.resume or () if each.status == "resolved"]
    if news or answers:
        request = [_fingerprint(news[0]) if news else None, answers]
        version = await Threads(caller.store.runs).first_seen_at(run, request)
    elif unanswered and not input.resume:
        version = 1  # the request that started the thread, or a retry of it
    else:
        version = run.version
    return Taken(run, version, news)


async def _find(caller: Access, agent: str, tenant: str, thread_id: str) -> RunHeader | None:
    """The thread's run: the one with that id, or else the one that the thread started."""
    try:
        run: RunHeader | None = await caller.header(thread_id)
    except Rejected:
        run = None
    if run is None or run.agent != agent:
        run = await Threads(caller.store.runs).find(tenant, agent, thread_id)
    if isinstance(token := caller.token, RunToken) and not (run and run.id == token.run_id):
        raise Rejected("forbidden", "With a run token, name its run's agent, and its id as thread.")
    if run:
        run.check_is_root()
    return run


async def _start(caller: Access, agent: str, tenant: str, input: Input) -> RunHeader:
    if not caller.token.may("submit"):
        raise Rejected("forbidden", f"The role {caller.token.role} may not start a thread.")
    if input.resume:
        raise Rejected("no_such_run", "There is no such thread, so it has nothing to resume.")
    said = [each for each in input.messages if isinstance(each, UserMessage | AssistantMessage)]
    if not said or not isinstance(prompt := said.pop(), UserMessage):
        raise Rejected("invalid_request", "To start a thread, end `messages` with a user's.")

    props = input.forwarded_props if isinstance(input.forwarded_props, dict) else {}
    options: dict[str, Any] = {name: props.get(name) for name in JOB_OPTIONS}
    if isinstance(tags := options["tags"] or {}, dict):
        options["tags"] = {**tags, OPENED_BY: _fingerprint(prompt)}
    history = [{"role": each.role, "content": text_of(each)} for each in said]
    try:
        started = await caller.client.submit(
            agent,
            text_of(prompt),
            tenant=tenant,
            history=[each for each in history if each["content"].strip()],
            attachments=[_attachment(part) for part in _files_in(prompt)],
            idempotency_key=thread_key(agent, input.thread_id),
            **options,
        )
    except Rejected as refusal:
        # Another request may have started the thread meanwhile.
        if refusal.code == "key_reused" and (
            run := await _find(caller, agent, tenant, input.thread_id)
        ):
            return run
        raise
    return await caller.header(started.id)


async def _send(caller: Access, run_id: str, message: UserMessage) -> None:
    run = await caller.header(run_id)
    try:
        await send_as(caller, run, text_of(message), f"agui:{_fingerprint(message)}")
    except Rejected as refusal:
        if refusal.code != "key_reused":  # which means that another token has sent this very one
            raise


def _unanswered(messages: Sequence[Message]) -> list[UserMessage]:
    """The user's messages since the agent last spoke. A client sends all earlier ones each time."""
    last = takewhile(
        lambda each: each.role not in ("assistant", "tool") and not is_from_log(each),
        reversed(messages),
    )
    return [each for each in last if isinstance(each, UserMessage)][::-1]


def _fingerprint(message: UserMessage) -> str:
    return digest([message.id, text_of(message)])


def _files_in(message: UserMessage) -> list[Any]:
    parts = message.content if isinstance(message.content, list) else []
    return [part for part in parts if not isinstance(part, TextPart)]


def _attachment(part: Any) -> Attachment:
    if isinstance(source := getattr(part, "source", None), DataSource):
        with suppress(ValueError):
            return Attachment(base64.b64decode(source.value, validate=True), part.type)
    raise Rejected("invalid_attachment", "Send a file as data in base64: no URL is fetched.")
