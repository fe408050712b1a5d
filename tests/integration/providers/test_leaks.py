"""Secrets, hunted for in every stored byte, log line, event, packet and model request."""

import base64
import logging
from urllib.parse import quote

import pytest
from pydantic import BaseModel, Secret, SecretStr

from roundsman import Agent, Deny, Progress, Rejected, ToolError, TransientError, tool
from roundsman.runtime.settings import Settings, fleet_key
from roundsman.store.redis.connection import BlockingConnection
from roundsman.store.redis.database import Database
from roundsman.store.store import Store
from roundsman_kit.testing import TestFleet
from roundsman_worker.sealing import Sealer
from tests.support.provider import PROTOCOLS, Answer, Call, Failure

KEY = "sk-test-4f9a1c7e2b8d6035"
PASSWORD = 'c0rrect/h"orse+battery'


class Login(BaseModel):
    user: str
    password: SecretStr


@pytest.fixture
def watched(own_server, provider, caplog, monkeypatch):
    """Builds a fleet on a real server. At the end, no secret may be anywhere."""
    monkeypatch.setenv("MODEL_CREDENTIAL", KEY)
    caplog.set_level(logging.INFO, "roundsman_worker")
    fleets = []

    class OnRedis(TestFleet):
        def _open_store(self, _connection):
            return Store(Database(BlockingConnection.to(own_server.url), "leaks", self._clock))

    def build(*tools, protocol="openai-chat", **settings):
        model = provider.model(protocol, api_key_env="MODEL_CREDENTIAL")
        fleets.append(OnRedis(Agent("clerk", model=model, tools=tools, **settings)))
        return fleets[-1]

    yield build
    (fleet,) = fleets
    runs = [fleet.client.run(info.id) for info in fleet.client.runs()]
    written = b"".join(path.read_bytes() for path in own_server.log_path.parent.rglob("*.aof"))
    assert runs[0].id.encode() in written
    places = {
        "store": written.decode(errors="replace"),
        "log": str([vars(record) for record in caplog.records]),
        "client": str([[run.packet(), run.trace(), *run.events()] for run in runs]),
        "deltas": "".join(e.data.get("text", "") for run in runs for e in run.events()),
        "model": str([seen.body for seen in provider.requests]),
    }
    for where, text in places.items():
        for telltale in (KEY[8:], "orse+battery", "orse%2Bbattery", "48151623"):
            assert telltale not in text, f"{telltale} is in the {where}"


@pytest.mark.parametrize("error", [ToolError, TransientError, RuntimeError])
def test_an_error_that_quotes_a_key_and_a_secret_argument(watched, provider, error):
    received = []

    @tool(effect="idempotent", retries=1)
    def sign_in(login: Login, pin: Secret[int]):
        password = login.password.get_secret_value()
        received.append((login.user, password, pin.get_secret_value()))
        raise error(f"{password!r} {quote(password, safe='')} {pin.get_secret_value()} {KEY}")

    call = Call("sign_in", {"login": {"user": "ops", "password": PASSWORD}, "pin": 48151623})
    provider.play([Answer(f"Using {PASSWORD}", calls=[call]), Answer(f"It was {PASSWORD}")])
    packet = watched(sign_in).run("Sign in")
    masked = {"login": {"user": "ops", "password": "[redacted]"}, "pin": "[redacted]"}
    assert packet.actions[0].arguments == masked
    assert set(received) == {("ops", PASSWORD, 48151623)}


@pytest.mark.parametrize(
    "arguments",
    [{"passwd": PASSWORD}, {"password": [PASSWORD]}, f'{{"password": "{PASSWORD}'],
    ids=["wrong name", "wrong type", "broken JSON"],
)
def test_a_secret_in_arguments_that_do_not_fit(watched, provider, arguments):
    @tool(effect="unsafe")
    def sign_in(password: SecretStr): ...

    provider.play([Answer(calls=[Call("sign_in", arguments)]), Answer("Sorry")])
    assert watched(sign_in).run("Sign in").actions[0].status == "failed"


def test_a_secret_outlasts_a_review_and_an_edit_but_cannot_be_edited(watched, provider):
    @tool(effect="unsafe", approval=True)
    def sign_in(user: str, password: SecretStr, hint: str):
        return [user, password.get_secret_value() == PASSWORD, hint == f"it is {PASSWORD}"]

    call = Call("sign_in", {"user": "ops", "password": PASSWORD, "hint": f"it is {PASSWORD}"})
    provider.play([Answer(calls=[call]), Answer("Done")])
    fleet = watched(sign_in)
    packet = fleet.run("Sign in")
    shown = packet.actions[0].arguments
    with pytest.raises(Rejected, match="password is secret"):
        fleet.resolve(packet, "approve", arguments=shown | {"password": "48151623"})
    packet = fleet.resolve(packet, "approve", arguments=shown | {"user": "dev"})
    assert packet.actions[0].result == ["dev", True, True]


def test_a_tool_is_never_given_a_mask_for_a_secret(watched, provider):
    @tool(effect="unsafe", approval=True)
    def sign_in(password: SecretStr): ...

    provider.play([Answer(calls=[Call("sign_in", {"password": "[redacted]"})]), Answer("Sorry")])
    packet = watched(sign_in).run("Sign in")
    assert (packet.reason, packet.call_counts) == ("end_turn", {})
    assert "send its real value" in provider.requests[-1].texts("result")[0]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_provider_that_echoes_the_key_in_chunks_and_in_an_error(watched, provider, protocol):
    echo = Answer(f"Your key is {KEY}.", thinking=f"I see {KEY}", gap_s=0.03, breaks=Failure())
    provider.play([echo, Failure("auth", f"Incorrect API key provided: {KEY}.")])
    assert watched(protocol=protocol).run("Hello").reason == "fatal_error"


def test_a_key_in_the_prompt_and_in_what_hooks_say(watched, provider):
    @tool(effect="read")
    def look(): ...

    def done_when(run):
        return Progress(covered={KEY: base64.b64encode(KEY.encode())}, missing=[KEY])

    provider.play([Answer(calls=[Call("look")]), Failure("refused")])
    fleet = watched(look, policy=lambda call, run: Deny(f"Not with {KEY}"), done_when=done_when)
    packet = fleet.run(f"My key is {KEY}, is that bad?")
    assert packet.prompt == "My key is [redacted], is that bad?"
    assert packet.covered == {"[redacted]": "[redacted]"}
    fleet.resolve(packet, "resume", message=f"Use {KEY}", note=KEY)


def test_workers_that_share_a_home_or_a_key_open_each_others_seals(tmp_path):
    hidden = {("password",): PASSWORD}
    here, there = Settings(home=tmp_path / "here"), Settings(home=tmp_path / "there")
    sealed = sealer_of(here).seal(hidden, hidden)
    assert sealer_of(here).open(sealed) == hidden
    assert sealer_of(there).open(sealed) == {}
    assert (tmp_path / "here" / "secret.key").stat().st_mode & 0o077 == 0

    here, there = (s.model_copy(update={"secret_key": "k" * 32}) for s in (here, there))
    assert sealer_of(there).open(sealer_of(here).seal(hidden, hidden)) == hidden


def sealer_of(settings):
    return Sealer(fleet_key(settings))
