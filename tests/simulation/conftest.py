import pytest

from tests.simulation.server import own_server


@pytest.fixture(scope="session")
def connection():
    with own_server() as connection:
        yield connection
