"""What every page is given: who is signed in, what they may see, and the form that they sent."""

import hmac
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, NamedTuple

from fastapi import Depends, HTTPException, Request, Response

from roundsman.core.errors import Rejected
from roundsman.core.log import JobSubmitted, MessageReceived
from roundsman.core.values import as_datetime, digest
from roundsman.core.views.packet import Packet
from roundsman.store.access.tokens import Person, Right, Token
from roundsman.store.fleet import FleetStats
from roundsman.store.header import RunHeader
from roundsman.store.runs import run_id_of
from roundsman.store.store import Store
from roundsman_dispatcher.access import Access
from roundsman_dispatcher.console.forms import Draft
from roundsman_dispatcher.console.rendering import render, status_of
from roundsman_dispatcher.console.returning import RESTORE, kept_draft, page_address, page_of
from roundsman_dispatcher.console.security import Form, read_form

COOKIE = "roundsman_session"
MAX_FORM_BYTES = 20_000_000
"""Room for an edit of the largest default payload, once it is percent-encoded."""


class SignedOut(Exception):
    """There is no session, or its token was revoked."""


class EarlierSession(Exception):
    """A form lacks this session's CSRF token, as one does in a tab from before signing in."""


class UnknownName(NamedTuple):
    """A filter's value that names nothing, or more than one thing."""

    field: str
    typed: str
    similar: dict[str, str]
    """The names that may be meant, each with the page's address for it."""


@dataclass
class PageContext(Access):
    """One request from someone who is signed in."""

    session: str = field(repr=False)
    here: str = "/"
    """The page to come back to after signing in again."""
    form: Form = field(default_factory=dict)
    draft: Draft = field(default_factory=Draft)
    is_restored: bool = False
    """Whether the draft is from before signing in."""
    suggestions: dict[str, list[str]] = field(default_factory=dict)
    """The values that fields offer, by the id of their `<datalist>`. See filters.py."""
    unknown_names: list[UnknownName] = field(default_factory=list)

    @property
    def csrf(self) -> str:
        """The CSRF token. It is derived from the session, so any dispatcher can check it."""
        return hmac.new(self.session.encode(), b"csrf", "sha256").hexdigest()

    @property
    def now(self) -> datetime:
        return as_datetime(self.store.clock.now_ms())

    @property
    def sees_fleet(self) -> bool:
        return self.token.tenant is None

    def require(self, right: Right) -> None:
        if not self.token.may(right):
            raise HTTPException(403, f"The role {self.token.role} may not do this.")

    def tenant(self, asked: str | None = None) -> str | None:
        return super().tenant(asked or None)  # an empty filter box asks for no tenant

    async def header(self, run_id: str) -> RunHeader:
        self.require("read")
        return await super().header(run_id)

    async def packet(self, packet_id: str) -> tuple[RunHeader, Packet]:
        return await self.header(run_id_of(packet_id)), await self.client.packet(packet_id)

    async def job(self, header: RunHeader) -> JobSubmitted:
        (first,) = await self.client.run(header.id).log(limit=1)
        return JobSubmitted.model_validate(first.data)

    async def unread(self, header: RunHeader) -> list[MessageReceived]:
        return (await self.store.runs.inbox(header.id, header.messages_read)).messages

    async def stats(self) -> FleetStats | None:
        """The fleet's stats, or None for a token that sees only one tenant."""
        return await self.store.fleet.stats() if self.sees_fleet else None

    def fingerprint(self, header: RunHeader) -> str:
        """A digest that changes when a run's pages would, which an open tab polls with.

        The version is not enough, since a stop or a message leaves it as it was.
        """
        return digest(
            [header.version, header.messages_sent, header.cancelled_by, f"{self.now:%H:%M}"]
        )

    def page(
        self, template: str, rejection: Rejected | None = None, /, **values: object
    ) -> Response:
        """Render a template. A `rejection` is shown at its top, and sets the status."""
        status = status_of(rejection) if rejection else 200
        return render(template, status, ctx=self, draft=self.draft, rejection=rejection, **values)


async def signed_in_as(request: Request) -> Token | None:
    store: Store = request.app.state.store
    session, provider = request.cookies.get(COOKIE), request.app.state.provider
    token = await store.tokens.check_pass("session", session) if session else None
    if isinstance(token, Person) and not (provider and token.rules == provider.rules.version):
        return None
    return token


async def _authenticate(request: Request) -> PageContext:
    if (token := await signed_in_as(request)) is None:
        raise SignedOut
    state, is_form = request.app.state, request.method == "POST"
    ctx = request.state.ctx = PageContext(token, state.store, state.client, request.cookies[COOKIE])
    if is_form:
        ctx.form = await read_form(request, MAX_FORM_BYTES)
    ctx.here = page_address(page_of(request, ctx.form), **{RESTORE: ""})
    ctx.draft = Draft.of(ctx.form) if is_form else await kept_draft(request)
    ctx.is_restored = not is_form and bool(ctx.draft.typed)
    if is_form and not hmac.compare_digest(ctx.form.pop("csrf", "").encode(), ctx.csrf.encode()):
        raise EarlierSession
    return ctx


SignedIn = Annotated[PageContext, Depends(_authenticate)]
