import pytest

from roundsman import ToolError
from tests.agents.props import spy
from tests.support.provider import Answer, Call

SECRET = "shop-7c1e5b9d3a"


@pytest.fixture(autouse=True)
def a_secret_and_a_model_that_calls_once(monkeypatch, provider):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    provider.play([Answer(calls=[Call("work")]), Answer("Done.")])


@pytest.mark.parametrize("outcome", [{"key": SECRET}, ToolError(f"Bad key {SECRET}")], ids=type)
def test_a_secret_from_a_tool_reaches_no_model_event_or_packet(fleet_of, provider, outcome):
    fleet = fleet_of(provider.model(), spy("read", outcome))
    packet = fleet.run("Go")
    run = fleet.client.run(packet.run_id)
    assert "[redacted]" in provider.requests[-1].texts("result")[0]
    assert SECRET not in str([packet, list(run.events()), run.trace(), provider.requests])


@pytest.mark.parametrize(
    "approval, resolution, details",
    [
        (True, "reject", {"message": f"The key {SECRET} is revoked."}),
        (False, "settle", {"happened": True, "result": {"key": SECRET}}),
    ],
)
def test_a_secret_that_a_person_pastes_reaches_no_model(
    fleet_of, provider, approval, resolution, details
):
    fleet = fleet_of(provider.model(), spy("unsafe", OSError(), approval=approval))
    assert fleet.resolve(fleet.run("Go"), resolution, **details).ok
    assert SECRET not in str(provider.requests[-1].body)
