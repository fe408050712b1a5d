from contextlib import ExitStack

import pytest

from roundsman import Agent, Limits, Model, Scripted
from roundsman_kit.testing import TestFleet


@pytest.fixture
def fleet_of():
    """`fleet_of(steps or a model, *tools, **settings)`. Limits are given by their own names."""
    with ExitStack() as stack:

        def build(model, *tools, **settings):
            limits = {name: settings.pop(name) for name in Limits.model_fields if name in settings}
            model = model if isinstance(model, Model) else Scripted(model)
            agent = Agent("clerk", model=model, tools=tools, limits=Limits(**limits), **settings)
            return stack.enter_context(TestFleet(agent))

        yield build


@pytest.fixture
def play(fleet_of):
    """Run one job on such a fleet, and return its packet."""
    return lambda *args, **settings: fleet_of(*args, **settings).run("Do the job.")
