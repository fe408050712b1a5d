"""The fleet, as one token may see it."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from roundsman import AsyncClient, Packet, Rejected
from roundsman.store.access.tokens import Token
from roundsman.store.header import RunHeader
from roundsman.store.runs import no_such_run
from roundsman.store.store import Store


@dataclass(frozen=True)
class Access:
    token: Token
    store: Store
    client: AsyncClient

    def tenant(self, asked: str | None) -> str | None:
        """The tenant to act for: a token that has one can name no other."""
        if asked is None:
            return self.token.tenant
        if not self.token.sees(asked):
            raise Rejected("forbidden", f"This token is for the tenant {self.token.tenant} only.")
        return asked


async def _access(request: Request) -> Access:
    return Access(request.state.token, request.app.state.store, request.app.state.client)


Caller = Annotated[Access, Depends(_access)]


async def _visible_run(id: str, caller: Caller) -> RunHeader:
    header = await caller.store.runs.header(id)
    if not caller.token.sees(header.tenant):
        raise no_such_run(id)
    return header


async def _visible_packet(id: str, caller: Caller) -> Packet:
    for packet in await caller.store.runs.packets([id]):
        if caller.token.sees(packet.tenant):
            return packet
    raise Rejected("no_such_packet", f"There is no packet {id!r}.")


# What the `{id}` of a path names. Another tenant's cannot be told from one that does not exist.
VisibleRun = Annotated[RunHeader, Depends(_visible_run)]
VisiblePacket = Annotated[Packet, Depends(_visible_packet)]
