import json

import pytest
from typer.testing import CliRunner

from roundsman import Rejected, SetupError
from roundsman.store.redis.connection import run_blocking
from roundsman_kit.cli.commands import tokens
from roundsman_kit.cli.session import open_session


def token(*arguments):
    return CliRunner().invoke(tokens.app, arguments, catch_exceptions=False)


def holder_of(secret):
    with open_session() as session:
        return run_blocking(session.store.tokens.check(secret))


@pytest.fixture
def named_store(new_fleet, monkeypatch):
    monkeypatch.setenv("ROUNDSMAN_REDIS_URL", new_fleet.server.url)
    monkeypatch.setenv("ROUNDSMAN_PREFIX", new_fleet.prefix)


def test_only_create_makes_an_embedded_store_and_it_keeps_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("ROUNDSMAN_HOME", str(tmp_path))
    with pytest.raises(SetupError, match="no store"):
        token("list")

    (secret,) = token("create", "shop", "--role", "submit", "--tenant", "acme").stdout.splitlines()
    holder = holder_of(secret)
    assert (holder.name, holder.role, holder.tenant) == ("shop", "submit", "acme")
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert holder.hash.encode() in kept
    assert secret.encode() not in kept


def test_tokens_are_listed_without_secret_or_hash(named_store):
    assert token("list").stdout == ""
    token("create", "shop", "--role", "submit", "--tenant", "acme")
    token("create", "pager", "--role", "oncall")

    listed = json.loads(token("list", "--json").stdout)
    assert all(each.pop("created_at") for each in listed)
    assert listed == [
        {"name": "pager", "role": "oncall", "tenant": None},
        {"name": "shop", "role": "submit", "tenant": "acme"},
    ]
    rows = [line.split() for line in token("list").stdout.splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [("pager", "(all)"), ("shop", "acme")]


def test_a_revoked_token_stays_dead_when_its_name_is_used_again(named_store):
    old = token("create", "pager", "--role", "oncall").stdout.strip()
    token("revoke", "pager")
    new = token("create", "pager", "--role", "admin").stdout.strip()
    assert holder_of(old) is None
    assert holder_of(new).role == "admin"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["create", "pager", "--role", "admin"], "name_taken"),
        (["create", "two words", "--role", "admin"], "invalid_token"),
        (["create", "shop", "--role", "admin", "--tenant", ""], "invalid_tenant"),
        (["revoke", "nobody\udcff"], "no_such_token"),
    ],
)
def test_a_mistake_changes_nothing(named_store, arguments, code):
    token("create", "pager", "--role", "oncall")
    before = token("list").stdout
    with pytest.raises(Rejected) as refusal:
        token(*arguments)
    assert refusal.value.code == code
    assert token("list").stdout == before


@pytest.mark.parametrize("role", [[], ["--role", "root"]])
def test_a_role_must_be_chosen(named_store, role):
    result = token("create", "pager", *role)
    assert (result.exit_code, result.stdout) == (2, "")
