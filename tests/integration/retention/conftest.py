from contextlib import ExitStack

import pytest

from roundsman import Agent, Limits, Scripted
from tests.integration.retention.site import Site


@pytest.fixture
def site(server, tmp_path):
    """`site(steps, *tools, **settings)`: a fleet on a store of its own, or that it `replaces`."""
    with ExitStack() as stack:

        def build(steps, *tools, replaces=None, **settings):
            limits = {name: settings.pop(name) for name in Limits.model_fields if name in settings}
            model = Scripted(steps)
            agent = Agent("clerk", model=model, tools=tools, limits=Limits(**limits), **settings)
            shared = (replaces.store.clock.now_ms(), replaces.prefix) if replaces else ()
            return stack.enter_context(Site(agent, server, tmp_path / "archive", *shared))

        yield build
