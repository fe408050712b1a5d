"""Puts credentials in the vault, as `roundsman vault set` does."""

from roundsman.runtime.credentials import Credential, OAuthClient
from roundsman.runtime.settings import Settings, fleet_key
from roundsman.store.access.vault import Cipher
from roundsman.store.redis.connection import run_blocking

ACME, GLOBEX, REFRESH = "acme-sEcReT/1", "globex-sEcReT/2", "first-rt-sEcReT"


def put(store, tenant, server, token=None, **fields):
    entry = Cipher(fleet_key(Settings())).seal(
        tenant, server, Credential(access_token=token, **fields), 0
    )
    run_blocking(store.vault.put(entry))
    return entry


def put_oauth(store, site, token=None, **client):
    site.refresh_tokens.add(REFRESH)
    client = OAuthClient(token_url=f"{site.origin}/token", client_id="fleet", **client)
    return put(store, "acme", site.url, token, refresh_token=REFRESH, oauth=client)
