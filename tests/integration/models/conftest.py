import asyncio

import pytest

from roundsman_worker.models.providers import Providers
from tests.integration.models.asking import ModelCaller
from tests.support.provider import PROTOCOLS, Provider


@pytest.fixture(autouse=True)
def no_ambient_keys(monkeypatch):
    for vendor in ("OPENAI", "ANTHROPIC"):
        monkeypatch.delenv(f"{vendor}_API_KEY", raising=False)
        monkeypatch.delenv(f"{vendor}_BASE_URL", raising=False)


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def ask():
    with asyncio.Runner() as runner:
        caller = ModelCaller(runner, Providers())
        yield caller
        runner.run(caller.providers.close())
