import pytest

from tests.e2e.api.service import Service
from tests.support.processes import RedisServer


def pytest_itemcollected(item):
    """In one process, or each would start a fleet of its own."""
    item.add_marker(pytest.mark.xdist_group("api"))


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One fleet for all these tests. Its Redis is its own, so connections can be counted."""
    folder = tmp_path_factory.mktemp("api")
    server = RedisServer(folder / "redis", fsync="no")
    try:
        with Service(server, folder) as service:
            service.start("--concurrency", "16")
            yield service
    finally:
        server.kill()


@pytest.fixture
def acme(service):
    """An admin of a tenant that no other test has."""
    with service.caller("admin", service.new_name()) as caller:
        yield caller


@pytest.fixture
def admin(service):
    with service.caller("admin") as caller:
        yield caller
