"""Takes a tenant's credential from the vault, fit for use."""

import asyncio

from roundsman.core.errors import SetupError, StoreUnavailable
from roundsman.credentials import Credential
from roundsman.settings import Settings
from roundsman.store.store import Store
from roundsman.store.vault import Cipher, Entry, Vault
from roundsman.tools import ToolError, TransientError
from roundsman_worker.hands import oauth

CLAIM_MS = 2 * oauth.TIMEOUT_S * 1000
LOOK_AGAIN_S = 0.1
CLOSE_WAIT_S = oauth.TIMEOUT_S + 5


class Keyring:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._vault, self._cipher = store, Vault(store.link), Cipher(settings)
        self._refreshes: dict[Entry, asyncio.Task[None]] = {}

    async def credential(
        self, tenant: str, server: str, *, refused: Credential | None = None
    ) -> Credential | None:
        """None if the tenant has none for that server. Raises `ToolError` or `TransientError`.

        `refused` is one that the server has just turned down, which is refreshed if it can be.
        """
        try:
            if (entry := await self._vault.get(tenant, server)) is None:
                return None
            credential = self._cipher.open(tenant, server, entry)
            due = credential.is_due(self._store.clock.now_ms())
            if credential.oauth and (due or credential == refused):
                await self._await_refresh(entry, credential)
                entry = await self._vault.get(tenant, server)
                return self._cipher.open(tenant, server, entry) if entry else None
            return credential
        except StoreUnavailable:
            raise TransientError("The vault did not answer.") from None
        except SetupError as error:
            raise ToolError(str(error)) from None

    async def close(self) -> None:
        if self._refreshes:
            await asyncio.wait(self._refreshes.values(), timeout=CLOSE_WAIT_S)

    async def _await_refresh(self, entry: Entry, credential: Credential) -> None:
        """A caller that gives up must not stop a refresh: the old token is spent by then."""

        def forget(task: asyncio.Task[None]) -> None:
            del self._refreshes[entry]
            if not task.cancelled():
                task.exception()  # there may be nobody left to hear of it

        if entry not in self._refreshes:
            self._refreshes[entry] = asyncio.create_task(self._refresh(entry, credential))
            self._refreshes[entry].add_done_callback(forget)
        await asyncio.shield(self._refreshes[entry])

    async def _refresh(self, entry: Entry, credential: Credential) -> None:
        """Returns once the entry is replaced, by this worker or by another."""
        vault, clock, claim = self._vault, self._store.clock, self._store.link.random_hex(8)
        while not await vault.claim_refresh(entry, claim, CLAIM_MS):
            if await vault.get(entry.tenant, entry.server) != entry:
                return
            await asyncio.sleep(LOOK_AGAIN_S)
        try:
            fresh = await oauth.refreshed(credential, clock.now_ms())
            sealed = self._cipher.seal(entry.tenant, entry.server, fresh, clock.now_ms())
            await self._keep(sealed, entry)
        finally:
            await vault.release_refresh(entry, claim)

    async def _keep(self, fresh: Entry, spent: Entry) -> None:
        """Nothing else has the new refresh token, so this waits out an outage."""
        while True:
            try:
                return await self._vault.put(fresh, replacing=spent)
            except StoreUnavailable:
                await asyncio.sleep(LOOK_AGAIN_S)
