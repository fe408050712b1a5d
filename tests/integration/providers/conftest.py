import pytest

from tests.support.provider import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider
    assert provider.refusals == []


@pytest.fixture
def spare():
    with Provider() as provider:
        yield provider
    assert provider.refusals == []
