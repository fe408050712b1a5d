import pytest

from roundsman_kit.embedded.store import find_server
from tests.e2e.commands.shell import QuickShell


@pytest.fixture(scope="session", autouse=True)
def server_program():
    """Installed first, so that its notice is in no command's output."""
    return find_server()


@pytest.fixture
def shell(tmp_path):
    with QuickShell(tmp_path) as shell:
        yield shell
