import pytest

from roundsman.store.connection import finish
from tests.simulation.network import Socket
from tests.support.processes import RedisServer


@pytest.fixture(scope="session")
def connection(tmp_path_factory):
    """A server of its own: with no file to write and no other keys to scan, runs are cheap."""
    server = RedisServer(tmp_path_factory.mktemp("redis"), "--appendonly", "no")
    connection = Socket(server.port)
    yield connection
    finish(connection.close())
    server.kill()
