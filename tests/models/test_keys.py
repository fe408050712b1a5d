import subprocess
import sys

import pytest

from roundsman.core.errors import SetupError
from roundsman.core.model import Model
from roundsman_worker.models.keys import api_key
from tests.support.provider import Answer


@pytest.mark.parametrize(
    ("spec", "base_url", "variable", "key"),
    [
        ("openai:m", None, None, "openai"),
        ("anthropic:m", None, None, "anthropic"),
        ("openai-chat:m", "https://eu.api.openai.com/v1", None, "openai"),
        ("openai:m", "http://localhost:8000/v1", None, "openai"),
        ("anthropic:m", "http://[::1]:8000", None, "anthropic"),
        ("openai:m", "https://api.openai.com.example/v1", None, None),
        ("openai-chat:m", "https://api.anthropic.com/v1", None, None),
        ("openai:m", "https://models.example/v1", "OWN_API_KEY", "own"),
    ],
)
def test_a_key_goes_only_where_it_belongs(monkeypatch, spec, base_url, variable, key):
    for name in ("openai", "anthropic", "own"):
        monkeypatch.setenv(f"{name.upper()}_API_KEY", f" {name}\n")
    assert api_key(Model(spec, base_url=base_url, api_key_env=variable)) == key


@pytest.mark.parametrize("value", ["", " \n", "secret\nsecret", "secret…"])
def test_a_bad_key_is_named_and_not_quoted(monkeypatch, value):
    monkeypatch.setenv("OPENAI_API_KEY", value)
    with pytest.raises(SetupError, match="OPENAI_API_KEY") as raised:
        api_key(Model("openai:m"))
    assert "secret" not in str(raised.value)


def test_the_key_is_read_for_each_request(ask, provider, protocol, monkeypatch):
    provider.key = "right-key"
    provider.play([Answer("Hi")])
    model = provider.model(protocol, api_key_env="TEST_KEY")
    assert ask.failing(model).trouble == "auth"
    assert provider.requests == []
    monkeypatch.setenv("TEST_KEY", "wrong-key")
    assert ask.failing(model).trouble == "auth"
    monkeypatch.setenv("TEST_KEY", "right-key")
    assert ask(model).turn.answer == "Hi"


def test_the_sdk_finds_no_credentials_of_its_own(ask, provider, protocol, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "ambient")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "ambient")
    provider.play([Answer("Hi")])
    ask(provider.model(protocol))
    assert "ambient" not in str(provider.requests[0].headers)


def test_only_the_sdk_in_use_is_imported():
    program = """
import sys
from roundsman.core.model import Model
from roundsman_worker.models.providers import Providers
Providers().prepare(Model("openai:m", base_url="http://127.0.0.1"))
print(*{"openai", "anthropic"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["openai"]
