import json
import os

import pytest
from typer.testing import CliRunner

from roundsman import Rejected
from roundsman.runtime.settings import Settings, fleet_key
from roundsman.store.access.vault import Cipher
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from roundsman_kit.cli.commands.vault import app
from tests.integration.mcp.credentials import ACME, REFRESH

URL = "https://example.com/mcp"
OAUTH = ("--token-url", "https://example.com/token", "--client-id", "fleet")


@pytest.fixture
def vault(server, monkeypatch):
    monkeypatch.setenv("ROUNDSMAN_REDIS_URL", server.url)
    monkeypatch.setenv("ROUNDSMAN_PREFIX", os.urandom(4).hex())

    def run(*arguments, input=b""):
        return CliRunner().invoke(app, arguments, input=input, catch_exceptions=False).output

    store = Store.open(Settings(), blocking=True)
    run.stored = lambda: Cipher(fleet_key(Settings())).open(
        "acme", URL, run_blocking(store.vault.all())[0]
    )
    yield run
    run_blocking(store.close())


def test_set_list_and_remove(vault, server):
    vault("set", "acme", "HTTPS://Example.com:443/mcp/", input=f"\ufeff{ACME}\r\n\r\n".encode())
    vault("set", "globex", "github", input=ACME)
    assert vault.stored().access_token == ACME
    listed = [(e["tenant"], e["server"], e["kind"]) for e in json.loads(vault("list", "--json"))]
    assert listed == [("acme", URL, "bearer"), ("globex", "github", "bearer")]
    assert ACME not in vault("list") + vault("list", "--json") + server.stored_text()

    vault("remove", "acme", URL)
    assert json.loads(vault("list", "acme", "--json")) == []
    with pytest.raises(Rejected, match="acme has no credential"):
        vault("remove", "acme", URL)


def test_a_provider_s_token_response_can_be_piped_in(vault):
    grant = {"access_token": ACME, "refresh_token": REFRESH, "expires_in": 60, "scope": "all"}
    vault("set", "acme", URL, *OAUTH, input=json.dumps(grant))
    stored = vault.stored()
    assert (stored.secrets, stored.oauth.client_id) == ([ACME, REFRESH], "fleet")
    assert stored.refresh_at_ms is not None


@pytest.mark.parametrize(
    ("arguments", "input", "told"),
    [
        ([URL], "", "8 to 16384 ASCII characters"),
        ([URL], f"{ACME}\nX-Evil: 1", "with no space"),
        ([URL], f'{{"access_token": "{ACME}"', "Invalid JSON"),
        ([URL], json.dumps({"refresh_token": REFRESH}), "needs a token URL"),
        ([URL, *OAUTH], json.dumps({"access_token": ACME}), "needs a refresh_token"),
        ([URL, *OAUTH[:2]], REFRESH, "client_id"),
        (["example.com/mcp"], ACME, "begins with https://"),
        ([f"https://me:{ACME[:-2]}@example.com"], ACME, "no user or password"),
        (["http://example.com/mcp"], ACME, "unencrypted"),
    ],
)
def test_bad_input_is_named_and_not_quoted(vault, arguments, input, told):
    with pytest.raises(Rejected, match=told) as refusal:
        vault("set", "acme", *arguments, input=input)
    assert "sEcReT" not in str(refusal.value)
    assert json.loads(vault("list", "--json")) == []
