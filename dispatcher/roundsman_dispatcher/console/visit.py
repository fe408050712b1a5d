"""One request from someone who is signed in, and what their token lets them see."""

import hmac
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Response

from roundsman.client import AsyncClient
from roundsman.core.errors import Rejected
from roundsman.core.log import JobSubmitted, MessageReceived
from roundsman.core.values import as_datetime, digest
from roundsman.core.views.packet import Packet
from roundsman.store.access.tokens import Right, Token
from roundsman.store.fleet import FleetStats
from roundsman.store.header import RunHeader
from roundsman.store.runs import no_such_run, run_id_of
from roundsman.store.store import Store
from roundsman_dispatcher.console.drafts import Draft
from roundsman_dispatcher.console.guard import Form, read_form
from roundsman_dispatcher.console.pages import render, status_of

COOKIE = "roundsman_session"
MAX_FORM_BYTES = 20_000_000
"""Room for an edit of the largest default payload, once it is percent-encoded."""


class SignedOut(Exception):
    """There is no session, or its token was revoked."""


@dataclass
class Visit:
    store: Store
    client: AsyncClient
    token: Token
    session: str = field(repr=False)
    form: Form = field(default_factory=dict)
    draft: Draft = field(default_factory=Draft)

    @property
    def csrf(self) -> str:
        """Only a page of this session can know it, and every dispatcher can check it."""
        return hmac.new(self.session.encode(), b"csrf", "sha256").hexdigest()

    @property
    def now(self) -> datetime:
        return as_datetime(self.store.clock.now_ms())

    @property
    def sees_fleet(self) -> bool:
        return self.token.tenant is None

    def require(self, right: Right) -> None:
        if not self.token.may(right):
            raise HTTPException(403, f"A token with the role {self.token.role} may not do this.")

    def tenant(self, asked: str = "") -> str | None:
        """Whose runs to list: a tenant's token has no choice."""
        if asked and not self.token.sees(asked):
            raise HTTPException(403, f"This token is for the tenant {self.token.tenant} only.")
        return self.token.tenant or asked or None

    async def header(self, run_id: str) -> RunHeader:
        self.require("read")
        header = await self.store.runs.header(run_id)
        if not self.token.sees(header.tenant):
            raise no_such_run(run_id)
        return header

    async def packet(self, packet_id: str) -> tuple[RunHeader, Packet]:
        return await self.header(run_id_of(packet_id)), await self.client.packet(packet_id)

    async def job(self, header: RunHeader) -> JobSubmitted:
        (first,) = await self.client.run(header.id).log(limit=1)
        return JobSubmitted.model_validate(first.data)

    async def unread(self, header: RunHeader) -> list[MessageReceived]:
        return (await self.store.runs.inbox(header.id, header.messages_read)).messages

    async def stats(self) -> FleetStats | None:
        return await self.store.fleet.stats() if self.sees_fleet else None

    def stamp(self, header: RunHeader) -> str:
        """Changes when a run's pages would. A stop or a message leaves the version as it was."""
        return digest(
            [header.version, header.messages_sent, header.cancelled_by, f"{self.now:%H:%M}"]
        )

    def page(self, template: str, refusal: Rejected | None = None, /, **facts: object) -> Response:
        status = status_of(refusal) if refusal else 200
        return render(template, status, visit=self, draft=self.draft, refusal=refusal, **facts)


async def _admit(request: Request) -> Visit:
    store: Store = request.app.state.store
    session = request.cookies.get(COOKIE, "")
    token = await store.tokens.check_pass("session", session) if session else None
    if token is None:
        raise SignedOut
    visit = request.state.visit = Visit(store, request.app.state.client, token, session)
    if request.method == "POST":
        visit.form = await read_form(request, MAX_FORM_BYTES)
        visit.draft = Draft.of(visit.form)
        if not hmac.compare_digest(visit.form.pop("csrf", "").encode(), visit.csrf.encode()):
            raise HTTPException(403, "This form is from an earlier sign-in. Open its page again.")
    return visit


SignedIn = Annotated[Visit, Depends(_admit)]
