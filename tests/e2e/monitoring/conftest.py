import os
import shutil

import pytest

from tests.support.processes import Fleet
from tests.support.provider import Answer, Call, Failure, Provider


def script(seen):
    if seen.body["model"] == "down":
        return Failure("unavailable")
    if seen.texts("result"):
        return Answer("a private answer")
    return Answer(calls=[Call(name, {"query": "private"}) for name in ("look", "refuse")])


@pytest.fixture(scope="package")
def fleet(server, tmp_path_factory):
    """Two dispatchers and a worker."""
    folder = tmp_path_factory.mktemp("fleet")
    with (
        Provider(script) as provider,
        Fleet(server, folder, app="tests.e2e.monitoring.app") as fleet,
    ):
        fleet.env["PROVIDER_URL"] = provider.url
        second = fleet.spawn("dispatcher", "--port", "0")
        (fleet.worker,) = fleet.start()
        fleet.ports = [fleet.port, second.await_log("dispatcher ready")["port"]]
        yield fleet


@pytest.fixture(scope="session")
def prometheus_installed():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Prometheus is not installed")
