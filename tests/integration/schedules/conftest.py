import pytest

from tests.integration.schedules.site import Site


@pytest.fixture
def site(server):
    site = Site(server)
    yield site
    site.client.close()
