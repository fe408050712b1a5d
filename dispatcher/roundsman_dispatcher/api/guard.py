"""What a request must pass before any of its body is read."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response, params
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from roundsman.core.errors import Rejected
from roundsman.store.access.tokens import Right, Token
from roundsman_dispatcher.api.bodies import BoundedRequest

_bearer = HTTPBearer(
    scheme_name="bearer", description="From `roundsman token create`.", auto_error=False
)


def needs(right: Right) -> list[params.Security]:
    """A route's `dependencies`. The OpenAPI document shows the right as a scope."""
    return [params.Security(_bearer, scopes=[right])]


class GuardedRoute(APIRoute):
    """FastAPI parses a body before it runs dependencies, so no dependency can be the guard."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, right = super().get_route_handler(), self._right()

        async def guarded(request: Request) -> Response:
            request.state.token = token = await _authenticate(request)
            if not token.may(right):
                message = f"The role {token.role} lacks the right {right!r}."
                raise Rejected("forbidden", message)
            return await handle(BoundedRequest(request.scope, request.receive))

        return guarded

    def _right(self) -> Any:
        match self.dependencies:
            case [params.Security(scopes=[right])]:
                return right
        raise TypeError(f"{self.path} must say which right it needs")


async def _authenticate(request: Request) -> Token:
    if (bearer := await _bearer(request)) is None:
        raise Rejected("unauthorized", "Send a token, as `Authorization: Bearer TOKEN`.")
    token: Token | None = await request.app.state.store.tokens.check(bearer.credentials)
    if token is None:
        raise Rejected("unauthorized", "The token is unknown, or was revoked.")
    return token
