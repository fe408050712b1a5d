import pytest

from roundsman import Agent, Call, Say, Scripted, Sleep, ToolContext, tool
from roundsman.core.moments import checked_moment
from tests.integration.retention.site import Site

START = "2027-03-10T09:30:00Z"


@pytest.fixture
def fleet(server, tmp_path):
    """A fleet on a real server. A job's `data` lists its calls, one for each round."""

    @tool(effect="read", cost_usd=0.25)
    def work(ctx: ToolContext, seconds: float = 0):
        site.advance(seconds)
        return ctx.idempotency_key

    @tool(effect="read")
    def nap(seconds: float):
        return Sleep(seconds=seconds)

    def follow_data(run):
        steps = [Call(name, **arguments) for name, arguments in run.data or ()]
        return steps[run.rounds] if run.rounds < len(steps) else Say("Done.")

    helper = Agent("helper", model=Scripted([Call("work"), Say("Found.")]), tools=[work])
    clerk = Agent("clerk", model=Scripted(follow_data), tools=[work, nap, helper])
    now_ms = checked_moment(START, "now")
    with Site(clerk, server, tmp_path / "archive", now_ms) as site:
        yield site
