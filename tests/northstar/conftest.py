import pytest

from tests.northstar.bench import Bench


@pytest.fixture
def bench():
    bench = Bench()
    with bench.fleet:
        yield bench
