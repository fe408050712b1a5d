"""Every process that encrypts must have the same key as the rest of its fleet."""

import asyncio
import os

import pytest
from typer.testing import CliRunner

from roundsman.core.errors import Rejected, SetupError
from roundsman.runtime.credentials import Credential
from roundsman.runtime.settings import Settings
from roundsman.store.access.vault import Cipher
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from roundsman_kit.cli.commands.vault import app
from roundsman_worker.sealing import Sealer
from tests.support.processes import until

OLD, NEW, NEWEST, TOKEN = "old-" * 8, "new-" * 8, "newest-" * 8, "acme-7c1e5b9d3a"
HIDDEN = {("password",): "open-sesame"}


class Site:
    def __init__(self, server, home):
        self.settings = Settings(redis_url=server.url, prefix=os.urandom(4).hex(), home=home)
        self.store = Store.open(self.settings, blocking=True)

    def under(self, key):
        return self.settings.model_copy(update={"secret_key": key})

    def join(self, key):
        return run_blocking(Sealer.joining(self.store, self.under(key)))

    def vault(self, key, *arguments, input=""):
        names = ("redis_url", "prefix", "home", "secret_key")
        env = {f"ROUNDSMAN_{name.upper()}": str(getattr(self.under(key), name)) for name in names}
        return CliRunner().invoke(app, arguments, input, env, catch_exceptions=False).output

    def token(self, key):
        entry = run_blocking(self.store.vault.get("acme", "shop"))
        return Cipher(key).open("acme", "shop", entry).access_token


@pytest.fixture
def site(server, tmp_path):
    site = Site(server, tmp_path)
    yield site
    run_blocking(site.store.close())


def test_a_worker_on_another_machine_with_no_key_set_refuses_to_start(new_fleet, tmp_path):
    new_fleet.add_worker()
    other = new_fleet.spawn("worker", new_fleet.app, ROUNDSMAN_HOME=str(tmp_path / "elsewhere"))
    until(lambda: other.logged("worker ready") or not other.alive)
    assert other.popen.poll() not in (None, 0)
    assert "ROUNDSMAN_SECRET_KEY" in other.log and "roundsman vault change-key" in other.log


def test_of_workers_that_start_at_once_with_different_keys_one_joins(site, server):
    async def race():
        store = Store.open(site.settings)
        joins = (Sealer.joining(store, site.under(key)) for key in (OLD, NEW, NEWEST))
        outcomes = await asyncio.gather(*joins, return_exceptions=True)
        await store.close()
        return sorted(type(outcome).__name__ for outcome in outcomes)

    assert asyncio.run(race()) == ["Sealer", "SetupError", "SetupError"]
    assert server.redis.get(site.store.db.key("key_check")).startswith(b'{"format":')
    assert OLD not in server.stored_text()


def test_no_credential_is_stored_under_another_key(site):
    site.join(OLD)
    with pytest.raises(SetupError, match="ROUNDSMAN_SECRET_KEY"):
        site.vault(NEW, "set", "acme", "shop", input=TOKEN)
    assert run_blocking(site.store.vault.all()) == []


def test_a_fleet_with_no_check_value_takes_the_key_that_opens_its_vault(site):
    entry = Cipher(OLD).seal("acme", "shop", Credential(access_token=TOKEN), 0)
    run_blocking(site.store.vault.put(entry))
    with pytest.raises(SetupError, match="ROUNDSMAN_SECRET_KEY"):
        site.join(NEW)
    site.join(OLD)


def test_a_change_of_key_keeps_credentials_sealed_calls_and_fingerprints(site, server):
    before = site.join(OLD)
    sealed = before.seal(HIDDEN, HIDDEN)
    site.vault(OLD, "set", "acme", "shop", input=TOKEN)
    with pytest.raises(SetupError, match="not the fleet's"):
        site.vault(NEW, "change-key", input=NEWEST)
    site.vault(NEW, "change-key", input=OLD)
    site.vault(NEWEST, "change-key", input=NEW)

    after = site.join(NEWEST)
    assert (after.open(sealed), after.pepper, site.token(NEWEST)) == (HIDDEN, before.pepper, TOKEN)
    assert before.open(after.seal(HIDDEN, HIDDEN)) == {}
    assert OLD not in server.stored_text()
    with pytest.raises(SetupError):
        site.join(OLD)


def test_a_lost_key_is_replaced_and_the_credentials_to_set_again_are_named(site):
    site.vault(OLD, "set", "acme", "shop", input=TOKEN)
    assert "acme" in site.vault(NEW, "change-key", "--lost")
    site.join(NEW)
    site.vault(NEW, "set", "acme", "shop", input=TOKEN)
    assert site.token(NEW) == TOKEN


def test_the_key_is_not_changed_under_running_workers(site):
    site.join(OLD)
    beat = {"leases": {}, "lease_ms": 600_000, "queues": ["q"], "agents": ["a"], "slots": 1}
    run_blocking(site.store.fleet.heartbeat("busy", **beat))
    with pytest.raises(Rejected, match="Stop the workers"):
        site.vault(NEW, "change-key", input=OLD)
    site.join(OLD)


def test_a_call_that_was_sealed_in_the_first_format_opens():
    sealer = Sealer(OLD)
    sealed = sealer._fernet.encrypt(b'[[["password"], "open-sesame"]]').decode()
    assert sealer.open(sealed) == sealer.originals(sealed) == HIDDEN
