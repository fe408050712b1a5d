import pytest

from tests.support.stage import open_stage


@pytest.fixture
def stage(server):
    with open_stage(server) as stage:
        yield stage
