import pytest

from tests.support.provider import Provider


@pytest.fixture
def spare():
    with Provider() as provider:
        yield provider
    assert provider.refusals == []
