"""Gets one request to a server, as a tenant. It is sent again only if it surely was not taken."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TypeVar

from mcp import ClientSession

from roundsman.authoring.tools import ToolError, TransientError
from roundsman.runtime.credentials import Credential
from roundsman.runtime.scrubbing import Scrubber
from roundsman.toolsets import MCP
from roundsman_worker.tools.credentials import Credentials
from roundsman_worker.tools.mcp import errors
from roundsman_worker.tools.mcp.catalogue import read_pages
from roundsman_worker.tools.mcp.http import over_http
from roundsman_worker.tools.mcp.pool import Pool
from roundsman_worker.tools.mcp.session import Session
from roundsman_worker.tools.mcp.stdio import over_stdio

T = TypeVar("T")

MAX_SESSIONS = 256
MAX_PROCESSES = 16
NO_CREDENTIAL = "The server wants a credential, and the tenant has none: see `roundsman vault set`."


class Server:
    def __init__(self, declared: MCP, keyring: Credentials, secrets: Sequence[str]) -> None:
        self._declared, self._keyring, self._secrets = declared, keyring, secrets
        size = declared.max_connections or (MAX_SESSIONS if declared.url else MAX_PROCESSES)
        self._pool = Pool(size, declared.idle_s)

    async def ask(
        self,
        tenant: str,
        request: Callable[[ClientSession], Awaitable[T]],
        *,
        reach_s: float,
        list_first: bool = False,
    ) -> T:
        """`reach_s` bounds all that comes before the request leaves."""
        deadline = asyncio.get_running_loop().time() + reach_s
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
                            await session.ask(read_pages)
                            session.has_listed = True
                    return await session.ask(request)
            except errors.Unauthorized:
                if credential is None:
                    raise ToolError(NO_CREDENTIAL) from None
                if refused or not credential.oauth:
                    raise ToolError("The server refused the tenant's credential.") from None
                refused = credential
            except errors.SessionLost:
                pass
            if session:
                session.retire()
        raise TransientError("The server did not accept the session.")

    async def close(self) -> None:
        await asyncio.gather(self._pool.close(), self._keyring.close())

    async def _credential(self, tenant: str, refused: Credential | None) -> Credential | None:
        declared = self._declared
        if not (declared.url or declared.credential_env):
            return None
        server = declared.url or declared.name
        credential = await self._keyring.credential(tenant, server, refused=refused)
        if declared.credential_env and credential is None:
            raise ToolError(NO_CREDENTIAL)
        return credential

    def _open(self, credential: Credential | None) -> Session:
        declared, token = self._declared, credential.access_token if credential else None
        scrubber = Scrubber([*self._secrets, *(credential.secrets if credential else ())])
        if declared.url:
            return Session(over_http(declared.url, declared.headers, token), scrubber)
        given = {declared.credential_env: token} if declared.credential_env and token else {}
        return Session(over_stdio(declared, declared.env | given, scrubber), scrubber)


@asynccontextmanager
async def _before_sending(deadline: float) -> AsyncIterator[None]:
    """Whatever fails here has changed nothing."""
    try:
        async with asyncio.timeout_at(deadline):
            yield
    except TimeoutError:
        raise TransientError("No connection to the server was ready in time.") from None
    except (errors.NoAnswer, errors.BadAnswer, errors.ErrorAnswer) as error:
        raise TransientError(f"No connection to the server was made: {error}") from None
