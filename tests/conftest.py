import os

import pytest
from hypothesis import settings

from tests.support.processes import Fleet, RedisServer
from tests.support.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test may reach a developer's own fleet, or spend their money.
for name in list(os.environ):
    if name.startswith(("ROUNDSMAN_", "OPENAI_", "ANTHROPIC_")):
        del os.environ[name]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real server for tests that leave it running. Each takes a prefix of its own."""
    server = RedisServer(tmp_path_factory.mktemp("redis"), fsync="no")
    yield server
    server.kill()


@pytest.fixture
def own_server(tmp_path):
    """A durable server that the test may kill, fill or reconfigure."""
    server = RedisServer(tmp_path / "redis")
    yield server
    server.kill()


@pytest.fixture
def new_fleet(server, tmp_path):
    """A fleet with no process started yet, and a short lease."""
    with Fleet(server, tmp_path, lease_s=2) as fleet:
        yield fleet


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)
