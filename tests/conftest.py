import gc
import os
import signal

import pytest
from hypothesis import settings

from roundsman_kit.__main__ import GC_ALLOCATIONS
from tests.support.postgres import program, running_postgres
from tests.support.processes import Fleet, RedisServer
from tests.support.provider import PROTOCOLS, Provider
from tests.support.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

CLOUD_PREFIXES = ("AWS_", "AZURE_", "IDENTITY_", "IMDS_", "MSI_")
CLOUD_PREFIXES += ("GOOGLE_", "GCLOUD_", "GCE_", "CLOUDSDK_", "CLOUD_ML_")
# Left to their defaults, the clouds' logins read the home directory and ask a metadata address.
NO_CLOUD_LOGIN = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    "GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent/google.json",
    "NO_GCE_CHECK": "true",
}

# No test may reach a developer's own fleet, or spend their money.
for name in list(os.environ):
    if name.startswith(("ROUNDSMAN_", "OPENAI_", "ANTHROPIC_", *CLOUD_PREFIXES)):
        del os.environ[name]
os.environ.update(NO_CLOUD_LOGIN)
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
Fleet.forks = True


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import lives to the end, so looking for garbage in it only costs time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(GC_ALLOCATIONS)
        gc.enable()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real server for tests that leave it running. Each takes a prefix of its own."""
    server = RedisServer(tmp_path_factory.mktemp("redis"), fsync="no")
    yield server
    server.kill()


@pytest.fixture(scope="session")
def postgres():
    try:
        program("initdb")
    except FileNotFoundError as missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))
    with running_postgres() as server:
        yield server


@pytest.fixture
def own_server(tmp_path):
    """A durable server that the test may kill, fill or reconfigure."""
    server = RedisServer(tmp_path / "redis")
    yield server
    server.kill()


@pytest.fixture
def new_fleet(server, tmp_path):
    """A fleet with no process started yet, and a short lease."""
    with Fleet(server, tmp_path, lease_s=2) as fleet:
        yield fleet


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def provider():
    """Unless the test clears its `requests`, none may have been refused."""
    with Provider() as provider:
        yield provider
    assert provider.refusals == []


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)
