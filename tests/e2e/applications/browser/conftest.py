import pytest

from tests.e2e.applications.browser.site import Shop, Site
from tests.support.processes import RedisServer
from tests.support.provider import Provider


def pytest_itemcollected(item):
    """In one process, or each would start a fleet of its own."""
    item.add_marker(pytest.mark.xdist_group("browser"))


@pytest.fixture(scope="session")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="session")
def shop():
    with Shop() as shop:
        yield shop


@pytest.fixture(scope="session")
def site(tmp_path_factory, provider, shop):
    folder = tmp_path_factory.mktemp("browser")
    server = RedisServer(folder / "redis", fsync="no")
    try:
        with Site(server, folder, shop.origin) as site:
            site.start(PROVIDER_URL=provider.url)
            shop.api = site.url
            yield site
    finally:
        server.kill()
