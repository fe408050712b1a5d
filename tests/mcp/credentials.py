"""Puts credentials in the vault, as `roundsman vault set` does."""

from roundsman.credentials import Credential, OAuthClient
from roundsman.settings import Settings
from roundsman.store.connection import finish
from roundsman.store.vault import Cipher, Vault

ACME, GLOBEX, REFRESH = "acme-sEcReT/1", "globex-sEcReT/2", "first-rt-sEcReT"


def put(store, tenant, server, token=None, **fields):
    entry = Cipher(Settings()).seal(tenant, server, Credential(access_token=token, **fields), 0)
    finish(Vault(store.link).put(entry))
    return entry


def put_oauth(store, site, token=None, **client):
    site.refresh_tokens.add(REFRESH)
    client = OAuthClient(token_url=f"{site.origin}/token", client_id="fleet", **client)
    return put(store, "acme", site.url, token, refresh_token=REFRESH, oauth=client)
