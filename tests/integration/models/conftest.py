import asyncio

import pytest

from roundsman_worker.models.providers import Providers
from tests.integration.models.asking import ModelCaller
from tests.support.provider import Provider


@pytest.fixture
def provider():
    """Its refusals are not faults here, since many of these tests are of repairs."""
    with Provider() as provider:
        yield provider


@pytest.fixture
def ask():
    with asyncio.Runner() as runner:
        caller = ModelCaller(runner, Providers())
        yield caller
        runner.run(caller.providers.close())
