import pytest

from tests.support.stage import open_stage


@pytest.fixture
def stage():
    with open_stage() as stage:
        yield stage
