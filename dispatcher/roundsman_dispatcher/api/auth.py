"""Checks a request's token, and limits the request to what that token may see."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response, params
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from roundsman import Packet, Rejected
from roundsman.store.access.run_tokens import PREFIX, RunToken, RunTokens
from roundsman.store.access.tokens import Right, Token
from roundsman.store.header import RunHeader
from roundsman.store.store import Store
from roundsman_dispatcher.access import Access
from roundsman_dispatcher.api.schemas import BoundedRequest
from roundsman_dispatcher.api.visitors import public_refusal

_bearer = HTTPBearer(
    scheme_name="bearer",
    description="From `roundsman token create`, or a run token.",
    auto_error=False,
)


def needs(right: Right) -> list[params.Security]:
    """A route's `dependencies`, which name the right that it needs. OpenAPI shows it as a scope."""
    return [params.Security(_bearer, scopes=[right])]


class GuardedRoute(APIRoute):
    """A route that checks the token before it reads the body.

    A dependency cannot do that, since FastAPI parses the body before it runs dependencies.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, right = super().get_route_handler(), self._right()

        async def guarded(request: Request) -> Response:
            request.state.token = token = await _authenticate(request, await self._secret(request))
            if not token.may(right):
                holder = "A run token" if isinstance(token, RunToken) else f"The role {token.role}"
                raise Rejected("forbidden", f"{holder} lacks the right {right!r}.")
            try:
                return await handle(BoundedRequest(request.scope, request.receive))
            except Rejected as refusal:
                if isinstance(token, RunToken):
                    raise public_refusal(refusal) from None
                raise

        return guarded

    async def _secret(self, request: Request) -> str:
        if (bearer := await _bearer(request)) is None:
            raise Rejected("unauthorized", "Send a token, as `Authorization: Bearer TOKEN`.")
        return bearer.credentials

    def _right(self) -> Any:
        match self.dependencies:
            case [params.Security(scopes=[right])]:
                return right
        raise TypeError(f"{self.path} must say which right it needs")


class EventSourceRoute(GuardedRoute):
    """A route that also takes a run token in its URL, since `EventSource` can set no header."""

    async def _secret(self, request: Request) -> str:
        if (secret := request.query_params.get("token")) is None:
            return await super()._secret(request)
        if not secret.startswith(PREFIX):
            raise Rejected("unauthorized", "Only a run token may be sent in a URL.")
        return secret


async def _authenticate(request: Request, secret: str) -> Token | RunToken:
    store: Store = request.app.state.store
    tokens = RunTokens(store.tokens) if secret.startswith(PREFIX) else store.tokens
    if (token := await tokens.check(secret)) is None:
        raise Rejected("unauthorized", "The token is unknown, has expired, or was revoked.")
    return token


async def _access(request: Request) -> Access:
    return Access(request.state.token, request.app.state.store, request.app.state.client)


Caller = Annotated[Access, Depends(_access)]


async def _visible_run(id: str, caller: Caller) -> RunHeader:
    return await caller.header(id)


async def _visible_packet(id: str, caller: Caller) -> Packet:
    for packet in await caller.store.runs.packets([id]):
        if caller.token.sees(packet.tenant):
            return packet
    raise Rejected("no_such_packet", f"There is no packet {id!r}.")


# What the `{id}` of a path names. Another tenant's is reported as one that does not exist.
VisibleRun = Annotated[RunHeader, Depends(_visible_run)]
VisiblePacket = Annotated[Packet, Depends(_visible_packet)]
