"""The routes that submit, read, steer and cancel runs."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Response
from pydantic import Base64Bytes, BaseModel, Field

from roundsman import Attachment, LogEntry, Packet, Rejected, RunInfo
from roundsman.client.attachments import MAX_FILES
from roundsman.client.reading import entries_after, last_entries
from roundsman.client.requests import RequestAttempt
from roundsman.core.log.states import Live, Reason
from roundsman.core.tags import parse_tags
from roundsman.core.tenants import MAX_PRIORITY
from roundsman.core.values import Json, as_datetime
from roundsman.core.views.public import PublicEnding, PublicRun
from roundsman.store.access.run_tokens import DEFAULT_TTL_S, MAX_TTL_S, RunTokens
from roundsman.store.access.tokens import Token
from roundsman.store.lists.search import Search
from roundsman.store.runs import PAGE
from roundsman_dispatcher.api import traces
from roundsman_dispatcher.api.auth import Caller, GuardedRoute, VisibleRun, needs
from roundsman_dispatcher.api.schemas import (
    DEFAULT_LIMIT,
    Body,
    BodyWithBy,
    Cursor,
    Limit,
    Name,
    Page,
)
from roundsman_dispatcher.api.visitors import own_key, public_run, send_as

LOG_PAGE_CHARS = 10_000_000
_TERMS = {"started": ("instructions", "models"), "sent": ("changes",)}

router = APIRouter(prefix="/runs", tags=["runs"], route_class=GuardedRoute)
router.include_router(traces.router)

IdempotencyKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", description="A repeat of the request stores nothing new."),
]


class File(Body):
    data: Annotated[Base64Bytes, Field(strict=False)]
    """A PNG, JPEG, GIF, WebP or PDF, in base64."""
    name: str = "attachment"


class JobTerms(Body):
    prompt: str
    data: Json = None
    """For tools. The model never sees it."""
    limits: dict[str, int | float | None] | None = None
    """Fields of `Limits`. They can only tighten the agent's."""
    priority: int = Field(0, ge=-MAX_PRIORITY, le=MAX_PRIORITY)
    """Higher goes first."""
    attachments: list[File] = Field([], max_length=MAX_FILES)
    tags: dict[str, str] | None = None
    """Names and values to find the run by."""
    model: str | None = None
    """The name of one of the agent's `models`."""
    history: list[dict[str, str]] | None = None
    """The conversation so far. Each message has a `role`, `user` or `assistant`, and `content`."""
    start_at: str | None = None
    """An ISO 8601 time with its zone. The run waits until then."""

    def for_client(self) -> dict[str, Json]:
        files = [Attachment(file.data, file.name) for file in self.attachments]
        return dict(self, attachments=files)


class Job(JobTerms):
    agent: str
    tenant: str | None = None
    """By default the token's, or else `default`."""


class Message(Body):
    text: str
    seen_version: int | None = Field(None, ge=0, le=10**12)
    """The run's `version` as the sender saw it. The message is refused if it was stopped since."""


class Cancel(BodyWithBy):
    note: str | None = None
    """For the record."""


class TokenTerms(Body):
    ttl_s: float = Field(default=DEFAULT_TTL_S, ge=1, le=MAX_TTL_S)
    """For how many seconds it is valid."""


class MintedToken(BaseModel):
    token: str
    expires_at: datetime


class Accepted(BaseModel):
    id: str


class Receipt(Accepted):
    waits_on: str | None = Field(
        description="A packet that a person must resolve before the run can read the message."
    )


class Cancellation(Accepted):
    cancelled: bool = Field(description="False if the run was already over.")


@router.post("", status_code=202, dependencies=needs("submit"))
async def submit_run(
    job: Job, caller: Caller, response: Response, key: IdempotencyKey = None
) -> Accepted:
    """Store a job. `Location` is the path of its run."""
    fields: dict[str, Json] = job.for_client() | {"tenant": caller.tenant(job.tenant)}
    run = await caller.client.submit(**fields, idempotency_key=key)
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return Accepted(id=run.id)


@router.get("", dependencies=needs("read"))
async def list_runs(
    caller: Caller,
    agent: Name | None = None,
    tenant: Name | None = None,
    state: Literal["live", Live, Reason] | None = None,
    tag: Annotated[list[str] | None, Query(description="NAME:VALUE. May be repeated.")] = None,
    q: Annotated[str | None, Query(description="Any part of the prompt, in any case.")] = None,
    since: Annotated[str | None, Query(description="Submitted then or later: ISO 8601.")] = None,
    until: Annotated[str | None, Query(description="Submitted before then: ISO 8601.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[RunInfo]:
    """List runs, newest first."""
    search = Search.of(tags=parse_tags(tag or ()), text=q, since=since, until=until)
    page = await caller.store.lists.runs(
        tenant=caller.tenant(tenant),
        agent=agent,
        state=state,
        search=search,
        cursor=cursor,
        limit=limit,
    )
    return Page(items=[RunInfo.of(header) for header in page.items], next_cursor=page.next_cursor)


@router.get("/{id}", dependencies=needs("follow"))
async def get_run(run: VisibleRun, caller: Caller) -> RunInfo | PublicRun:
    info = await caller.client.run(run.id).info()
    return public_run(info) if caller.is_visitor else info


@router.get("/{id}/packet", dependencies=needs("follow"))
async def get_packet(run: VisibleRun, caller: Caller) -> Packet | PublicEnding:
    """The run's current ending: 409 while it is live."""
    if packet := await caller.client.run(run.id).packet():
        return PublicEnding.of(packet) if caller.is_visitor else packet
    raise Rejected("not_ended", f"Run {run.id} is still live, so it has no packet.")


@router.get("/{id}/log", dependencies=needs("read"))
async def read_log(
    run: VisibleRun,
    caller: Caller,
    cursor: Annotated[Name | None, Query(description="Start after the entry with it.")] = None,
    last: Annotated[int | None, Query(ge=1, le=PAGE, description="Only the last N.")] = None,
    before: Annotated[Name | None, Query(description="End before this action.")] = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[LogEntry]:
    """The log's entries, oldest first. With `last` or `before`, there is one page."""
    runs, more = caller.store.runs, False
    if not (last or before):
        found, more = await entries_after(runs, run.id, cursor, limit, LOG_PAGE_CHARS)
    elif cursor:
        raise Rejected("invalid_cursor", "Give either `cursor`, or `last` and `before`.")
    else:
        found = await last_entries(runs, run.id, last or limit, before, LOG_PAGE_CHARS)
    entries = [_without_terms(entry) for entry in found]
    return Page(items=entries, next_cursor=entries[-1].cursor if more else None)


def _without_terms(entry: LogEntry) -> LogEntry:
    """The entry without the agent's instructions, or its models, whose options may hold a key."""
    if not (terms := _TERMS.get(entry.kind)):
        return entry
    kept = {name: entry.data[name] for name in entry.data if name not in terms}
    return entry.model_copy(update={"data": kept})


# A request has the agent's instructions, so it is for those who run the agent, as handoffs are.
@router.get("/{id}/requests/{round}", dependencies=needs("handoffs"))
async def get_request(
    run: VisibleRun,
    round: int,
    caller: Caller,
    attempt: Annotated[int | None, Query(description="By default, the round's last.")] = None,
) -> dict[str, Json]:
    """The body that the model was sent in a round, with no secret."""
    return await caller.client.run(run.id).request(round=round, attempt=attempt)


@router.get("/{id}/requests/{round}/attempts", dependencies=needs("handoffs"))
async def list_attempts(run: VisibleRun, round: int, caller: Caller) -> Page[RequestAttempt]:
    """Each request of a round, and what came of it. There is one page."""
    return Page(items=await caller.client.run(run.id).requests(round=round), next_cursor=None)


@router.post("/{id}/messages", status_code=202, dependencies=needs("reply"))
async def send_message(
    run: VisibleRun, message: Message, caller: Caller, key: IdempotencyKey = None
) -> Receipt:
    """Steer a live run at its next round, or reopen a finished one."""
    await send_as(caller, run, message.text, own_key(caller, key), message.seen_version)
    return Receipt(id=run.id, waits_on=run.packet_id if run.blocks_messages else None)


@router.post("/{id}/tokens", status_code=201, dependencies=needs("submit"))
async def mint_token(
    run: VisibleRun, caller: Caller, response: Response, terms: TokenTerms | None = None
) -> MintedToken:
    """Make a token with which a web page can follow, message and answer this run."""
    assert isinstance(caller.token, Token)  # a run token lacks the right
    ttl_s = terms.ttl_s if terms else DEFAULT_TTL_S
    minted = await RunTokens(caller.store.tokens).mint(run, ttl_s, caller.token)
    response.headers["Cache-Control"] = "no-store"
    return MintedToken(token=minted.secret, expires_at=as_datetime(minted.expires_ms))


@router.post("/{id}/cancel", status_code=202, dependencies=needs("cancel"))
async def cancel_run(run: VisibleRun, caller: Caller, why: Cancel | None = None) -> Cancellation:
    """Ask the run, and its sub-agents, to stop."""
    asked = await caller.client.run(run.id).cancel(
        by=caller.token.name, note=why.note if why else None
    )
    return Cancellation(id=run.id, cancelled=asked)
