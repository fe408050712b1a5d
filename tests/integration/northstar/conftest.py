import pytest

from tests.integration.northstar.bench import Bench


@pytest.fixture
def bench():
    bench = Bench()
    with bench.fleet:
        yield bench
