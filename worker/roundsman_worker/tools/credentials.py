"""Reads a tenant's credential from the vault, and refreshes its OAuth token when that is due."""

import asyncio
import re
from functools import cached_property
from typing import Annotated
from urllib.parse import quote_plus

import httpx2
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from roundsman.authoring.tools import ToolError, TransientError
from roundsman.core.errors import SetupError, StoreUnavailable
from roundsman.runtime.credentials import Credential, Secret, refresh_at_ms
from roundsman.runtime.scrubbing import Scrubber
from roundsman.runtime.settings import Settings, fleet_key
from roundsman.store.access.vault import Cipher, StoredCredential
from roundsman.store.store import Store

TIMEOUT_S = 15
MAX_REPLY_BYTES = 200_000

_ERROR_CODE = re.compile(r'"error"\s*:\s*"(\w{1,40})"')

LOCK_MS = 2 * TIMEOUT_S * 1000
POLL_S = 0.1
CLOSE_WAIT_S = TIMEOUT_S + 5


class _TokenResponse(BaseModel):
    access_token: Secret
    refresh_token: Annotated[Secret | None, BeforeValidator(lambda token: token or None)] = None
    expires_in: Annotated[float, Field(allow_inf_nan=False)] | None = None


async def refresh_token(credential: Credential, now_ms: int) -> Credential:
    try:
        async with asyncio.timeout(TIMEOUT_S):
            status, body = await _post(credential)
    except (httpx2.HTTPError, TimeoutError) as error:
        why = type(error).__name__
        raise TransientError(f"The OAuth token endpoint did not answer ({why}).") from None
    if status in (408, 429) or status >= 500:
        raise TransientError(f"The OAuth token endpoint answered HTTP {status}.")
    try:
        grant = _TokenResponse.model_validate_json(body)
    except ValidationError:
        code = _ERROR_CODE.search(Scrubber(credential.secrets).text(body.decode(errors="replace")))
        why = code[1] if code else f"HTTP {status}"
        raise ToolError(
            f"The tenant's OAuth token was not refreshed ({why}): set its credential again."
        ) from None
    changes = {
        "access_token": grant.access_token,
        "refresh_token": grant.refresh_token or credential.refresh_token,
        "refresh_at_ms": refresh_at_ms(now_ms, grant.expires_in),
        "earlier_token": credential.access_token,
    }
    return credential.model_copy(update=changes)


async def _post(credential: Credential) -> tuple[int, bytes]:
    client, auth, body = credential.oauth, None, bytearray()
    assert client is not None
    form = {"grant_type": "refresh_token", "refresh_token": credential.refresh_token}
    if client.resource:
        form["resource"] = client.resource
    if client.client_secret and not client.secret_in_body:
        auth = (quote_plus(client.client_id), quote_plus(client.client_secret))
    else:
        form["client_id"] = client.client_id
        form |= {"client_secret": client.client_secret} if client.client_secret else {}
    async with (
        httpx2.AsyncClient(auth=auth, timeout=None, headers={"accept": "application/json"}) as http,
        http.stream("POST", client.token_url, data=form) as response,
    ):
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                break
    return response.status_code, bytes(body)


class Credentials:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._vault, self._settings = store, store.vault, settings
        self._refreshes: dict[StoredCredential, asyncio.Task[None]] = {}

    @cached_property
    def _cipher(self) -> Cipher:
        return Cipher(fleet_key(self._settings))

    async def credential(
        self, tenant: str, server: str, *, refused: Credential | None = None
    ) -> Credential | None:
        """The tenant's credential for a server, if any. Raises `ToolError` or `TransientError`.

        `refused` is one that the server has just rejected, which is refreshed if it can be.
        """
        try:
            if (stored := await self._vault.get(tenant, server)) is None:
                return None
            credential = self._cipher.open(tenant, server, stored)
            due = credential.is_due(self._store.clock.now_ms())
            if credential.oauth and (due or credential == refused):
                await self._await_refresh(stored, credential)
                stored = await self._vault.get(tenant, server)
                return self._cipher.open(tenant, server, stored) if stored else None
            return credential
        except StoreUnavailable:
            raise TransientError("The vault did not answer.") from None
        except SetupError as error:
            raise ToolError(str(error)) from None

    async def close(self) -> None:
        if self._refreshes:
            await asyncio.wait(self._refreshes.values(), timeout=CLOSE_WAIT_S)

    async def _await_refresh(self, stored: StoredCredential, credential: Credential) -> None:
        """Start or join a refresh. A cancel does not stop it, since it uses up the old token."""

        def forget(task: asyncio.Task[None]) -> None:
            del self._refreshes[stored]
            if not task.cancelled():
                task.exception()  # there may be no caller left to read it

        if stored not in self._refreshes:
            self._refreshes[stored] = asyncio.create_task(self._refresh(stored, credential))
            self._refreshes[stored].add_done_callback(forget)
        await asyncio.shield(self._refreshes[stored])

    async def _refresh(self, stored: StoredCredential, credential: Credential) -> None:
        """Refresh under a lock. Return once this worker or another has replaced the credential."""
        vault, clock, holder = self._vault, self._store.clock, self._store.random_hex(8)
        while not await vault.lock(stored, holder, LOCK_MS):
            if await vault.get(stored.tenant, stored.server) != stored:
                return
            await asyncio.sleep(POLL_S)
        try:
            new = await refresh_token(credential, clock.now_ms())
            sealed = self._cipher.seal(stored.tenant, stored.server, new, clock.now_ms())
            await self._save(sealed, stored)
        finally:
            await vault.unlock(stored, holder)

    async def _save(self, new: StoredCredential, old: StoredCredential) -> None:
        """Store the new credential. This waits out an outage, since there is no other copy."""
        while True:
            try:
                return await self._vault.put(new, replacing=old)
            except StoreUnavailable:
                await asyncio.sleep(POLL_S)
