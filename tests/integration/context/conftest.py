import os
from contextlib import ExitStack

import pytest

from roundsman import Agent, Limits
from roundsman.store.redis.connection import BlockingConnection
from roundsman.store.redis.database import Database
from roundsman.store.store import Store
from roundsman_kit.testing import TestFleet
from tests.support.provider import Provider


@pytest.fixture
def provider():
    """A window of 4,096 tokens. Unless the test clears `requests`, none may have been refused."""
    with Provider(window=4096) as provider:
        yield provider
    assert provider.refusals == []


@pytest.fixture
def fleet_of(server):
    """On a real store, which is also several times quicker than the fake one."""

    class OnRedis(TestFleet):
        def __init__(self, agent):
            self.prefix = f"context-{os.urandom(4).hex()}"
            super().__init__(agent)

        def _open_store(self, _connection):
            return Store(Database(BlockingConnection.to(server.url), self.prefix, self._clock))

    with ExitStack() as stack:

        def build(model, *tools, max_rounds=600, **settings):
            limits = Limits(max_rounds=max_rounds)
            agent = Agent("reader", model=model, tools=tools, limits=limits, **settings)
            return stack.enter_context(OnRedis(agent))

        yield build
