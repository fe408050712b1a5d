from contextlib import ExitStack

import pytest

from tests.integration.evaluation.shop import DONE
from tests.integration.retention.site import KEY, Site


@pytest.fixture
def serve(server, tmp_path, monkeypatch):
    """`serve(agent)`: a fleet on a real Redis, to store runs with."""
    monkeypatch.setenv("ROUNDSMAN_SECRET_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "the-key-of-the-fleet")
    DONE.clear()
    with ExitStack() as stack:
        yield lambda agent: stack.enter_context(Site(agent, server, tmp_path / "archive"))
