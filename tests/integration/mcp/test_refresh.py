"""OAuth: a refresh token that is good only once is used only once, and its successor is kept."""

import asyncio
import base64
import os
import threading

import pytest

from roundsman import MCP, Call, ToolError
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from roundsman_worker.tools.credentials import Credentials
from tests.integration.mcp.credentials import ACME, GLOBEX, REFRESH, put, put_oauth
from tests.integration.mcp.http_server import Raw, raising
from tests.support.processes import until


@pytest.fixture
def fleet(fleet_of, site):
    site.tokens = set()
    return fleet_of([Call("s_do")], MCP("s", url=site.url, approval=True))


def test_a_token_is_refreshed_before_it_expires(fleet, site):
    put_oauth(fleet._store, site)
    packet = fleet.run("Go.", tenant="acme")
    fleet.advance(3550)
    assert fleet.resolve(packet, "approve").ok
    assert (len(site.refreshes), [call.token for call in site.calls]) == (2, site.issued[1:])


def test_a_write_that_meets_401_is_sent_once_more_with_a_new_token(fleet, site):
    put_oauth(fleet._store, site)
    packet = fleet.run("Go.", tenant="acme")
    site.tokens = set()
    (action,) = fleet.resolve(packet, "approve").actions
    assert (action.result, action.attempts) == ("done", 1)
    assert [call.token for call in site.calls] == site.issued


def test_a_server_that_refuses_every_token_gets_one_refresh(fleet, site):
    put_oauth(fleet._store, site, ACME)
    site.before = lambda seen: seen.path == "/mcp" and raising(Raw(401))()
    assert "refused the tenant's credential" in fleet.run("Go.", tenant="acme").detail
    assert len(site.refreshes) == 1


def test_a_revoked_grant_ends_the_run_and_an_outage_is_waited_out(fleet, site):
    put_oauth(fleet._store, site)
    site.refresh_tokens.clear()
    site.before = lambda seen: len(site.seen) == 1 and raising(Raw(503))()
    assert "not refreshed (invalid_grant)" in fleet.run("Go.", tenant="acme").detail
    assert len(site.refreshes) == 2


@pytest.mark.parametrize(
    ("client", "fields", "login"),
    [
        ({"resource": "urn:shop"}, {"client_id": "fleet", "resource": "urn:shop"}, None),
        ({"client_secret": "a:b/cdefg"}, {}, b"fleet:a%3Ab%2Fcdefg"),
        (
            {"client_secret": "abcdefgh", "secret_in_body": True},
            {"client_id": "fleet", "client_secret": "abcdefgh"},
            None,
        ),
    ],
)
def test_how_the_client_shows_itself(fleet, site, client, fields, login):
    put_oauth(fleet._store, site, **client)
    fleet.run("Go.", tenant="acme")
    (seen,) = site.refreshes
    assert seen.body == {"grant_type": "refresh_token", "refresh_token": REFRESH, **fields}
    assert seen.token == (login and f"Basic {base64.b64encode(login).decode()}")


class Workers:
    """`Credentials` with a connection each, and a token endpoint that answers when it is let."""

    def __init__(self, server, site):
        self.settings = Settings(redis_url=server.url, prefix=os.urandom(4).hex())
        self.store, self.site = Store.open(self.settings, blocking=True), site
        self.release = threading.Event()
        site.before = lambda seen: self.release.wait()
        put_oauth(self.store, site)

    async def token(self):
        store = Store.open(self.settings)
        credentials = Credentials(store, self.settings)
        try:
            credential = await credentials.credential("acme", self.site.url)
            return credential and credential.access_token
        finally:
            await credentials.close()
            await store.close()

    def race(self, count, meanwhile):
        async def together():
            tasks = [asyncio.create_task(self.token()) for _ in range(count)]
            await asyncio.to_thread(until, lambda: self.site.refreshes)
            meanwhile(tasks)
            self.release.set()
            return await asyncio.gather(*tasks, return_exceptions=True)

        return asyncio.run(together())


@pytest.fixture
def workers(server, site):
    workers = Workers(server, site)
    yield workers
    run_blocking(workers.store.close())


def test_one_worker_refreshes_for_all(workers, site):
    assert workers.race(8, lambda tasks: None) == site.issued * 8
    assert len(site.refreshes) == 1


def test_a_caller_that_gives_up_does_not_lose_the_new_token(workers, site):
    workers.race(1, lambda tasks: tasks[0].cancel())
    assert ([asyncio.run(workers.token())], len(site.refreshes)) == (site.issued, 1)


def test_a_refresh_does_not_bring_back_what_was_erased(workers, server, site):
    vault = workers.store.vault
    other = put(workers.store, "globex", site.url, GLOBEX)
    assert workers.race(2, lambda tasks: run_blocking(vault.remove("acme", None))) == [None, None]
    assert run_blocking(vault.all()) == [other]
    run_blocking(vault.remove("globex", None))
    assert server.redis.keys(f"{workers.settings.prefix}:*") == []


def test_a_refresh_does_not_overwrite_a_newer_credential(workers, site):
    assert workers.race(1, lambda tasks: put(workers.store, "acme", site.url, ACME)) == [ACME]


def test_the_lock_of_a_dead_worker_expires(workers, site):
    vault = workers.store.vault
    assert run_blocking(vault.lock(run_blocking(vault.get("acme", site.url)), "dead", 200))
    assert workers.race(1, lambda tasks: None) == site.issued


def test_a_worker_with_another_key_says_so(workers):
    workers.settings = workers.settings.model_copy(update={"secret_key": "k" * 32})
    with pytest.raises(ToolError, match="ROUNDSMAN_SECRET_KEY"):
        asyncio.run(workers.token())
