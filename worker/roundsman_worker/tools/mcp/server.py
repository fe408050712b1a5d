"""Sends requests to one MCP server, over a pool of sessions with each tenant's credential."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TypeVar

from mcp import ClientSession

from roundsman.authoring.tools import ToolError, TransientError
from roundsman.runtime.credentials import Credential
from roundsman.runtime.scrubbing import Scrubber
from roundsman.toolsets import MCP
from roundsman_worker.tools.credentials import Credentials
from roundsman_worker.tools.mcp.listing import list_all_tools
from roundsman_worker.tools.mcp.session import (
    BadAnswer,
    ErrorAnswer,
    NoAnswer,
    Session,
    SessionLost,
    Unauthorized,
)
from roundsman_worker.tools.mcp.transports import http_transport, stdio_transport

T = TypeVar("T")

MAX_SESSIONS = 256
MAX_PROCESSES = 16
NO_CREDENTIAL = "The server wants a credential, and the tenant has none: see `roundsman vault set`."


class SessionPool:
    """A bounded pool of a server's sessions, which closes those that are idle."""

    def __init__(self, size: int, idle_s: float) -> None:
        self._size, self._idle_s = size, idle_s
        self._sessions: dict[Session, Hashable] = {}
        """Each session's owner, least recently used first. A session counts until it has closed."""
        self._waiting = 0
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def session(self, owner: Hashable, open: Callable[[], Session]) -> AsyncIterator[Session]:
        """Borrow a session. Requests of one owner share it."""
        while (session := self._find(owner) or self._add(owner, open)) is None:
            await self._await_room()
        self._sessions[session] = self._sessions.pop(session)
        session.users += 1
        session.keep_open()
        try:
            yield session
        finally:
            session.users -= 1
            if not session.users:
                session.close(after_s=0 if session.retired else self._idle_s)
                self._notify()

    async def close(self) -> None:
        for session in self._sessions:
            session.close()
        await asyncio.gather(*(session.task for session in self._sessions))

    def _find(self, owner: Hashable) -> Session | None:
        return next((s for s, of in self._sessions.items() if of == owner and s.is_usable), None)

    def _add(self, owner: Hashable, open: Callable[[], Session]) -> Session | None:
        def forget(_: object) -> None:
            del self._sessions[session]
            self._notify()

        if len(self._sessions) >= self._size:
            return None
        session = open()
        self._sessions[session] = owner
        session.task.add_done_callback(forget)
        return session

    async def _await_room(self) -> None:
        idle = [s for s in self._sessions if not (s.users or s.is_closing)]
        if idle and sum(s.is_closing for s in self._sessions) <= self._waiting:
            idle[0].close()
        self._waiting += 1
        try:
            await self._changed.wait()
        finally:
            self._waiting -= 1

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class Server:
    def __init__(self, declared: MCP, credentials: Credentials, secrets: Sequence[str]) -> None:
        self._declared, self._credentials, self._secrets = declared, credentials, secrets
        size = declared.max_connections or (MAX_SESSIONS if declared.url else MAX_PROCESSES)
        self._pool = SessionPool(size, declared.idle_s)

    async def ask(
        self,
        tenant: str,
        request: Callable[[ClientSession], Awaitable[T]],
        *,
        connect_s: float,
        list_first: bool = False,
    ) -> T:
        """Send a request as a tenant. It is sent again only if the server surely did not run it.

        `connect_s` bounds all that comes before the request is sent.
        """
        deadline = asyncio.get_running_loop().time() + connect_s
        credential = refused = session = None
        for _ in range(2):
            try:
                async with AsyncExitStack() as stack:
                    async with _before_sending(deadline):
                        credential = await self._credential(tenant, refused)
                        owner, open = (tenant, credential), partial(self._open, credential)
                        session = await stack.enter_async_context(self._pool.session(owner, open))
                        await session.ready()
                        if list_first and not session.has_listed:
                            await session.ask(list_all_tools)
                            session.has_listed = True
                    return await session.ask(request)
            except Unauthorized:
                if credential is None:
                    raise ToolError(NO_CREDENTIAL) from None
                if refused or not credential.oauth:
                    raise ToolError("The server refused the tenant's credential.") from None
                refused = credential
            except SessionLost:
                pass
            if session:
                session.retire()
        raise TransientError("The server did not accept the session.")

    async def close(self) -> None:
        await asyncio.gather(self._pool.close(), self._credentials.close())

    async def _credential(self, tenant: str, refused: Credential | None) -> Credential | None:
        declared = self._declared
        if not (declared.url or declared.credential_env):
            return None
        server = declared.url or declared.name
        credential = await self._credentials.credential(tenant, server, refused=refused)
        if declared.credential_env and credential is None:
            raise ToolError(NO_CREDENTIAL)
        return credential

    def _open(self, credential: Credential | None) -> Session:
        declared, token = self._declared, credential.access_token if credential else None
        scrubber = Scrubber([*self._secrets, *(credential.secrets if credential else ())])
        if declared.url:
            return Session(http_transport(declared.url, declared.headers, token), scrubber)
        given = {declared.credential_env: token} if declared.credential_env and token else {}
        return Session(stdio_transport(declared, declared.env | given, scrubber), scrubber)


@asynccontextmanager
async def _before_sending(deadline: float) -> AsyncIterator[None]:
    """Make failures transient, since the request has not been sent yet."""
    try:
        async with asyncio.timeout_at(deadline):
            yield
    except TimeoutError:
        raise TransientError("No connection to the server was ready in time.") from None
    except (NoAnswer, BadAnswer, ErrorAnswer) as error:
        raise TransientError(f"No connection to the server was made: {error}") from None
