"""Servers on the official SDK, one of them not ours, over stdio and HTTP."""

import socket
import sys

import pytest

from roundsman import MCP, Call
from tests.support.processes import ROOT, Process, free_port, until
from tests.support.provider import Provider
from tests.support.provider_script import Answer
from tests.support.provider_script import Call as ModelCall

SHOP = [sys.executable, "-m", "tests.integration.mcp.sdk_server"]


class HttpShop(Process):
    def __init__(self, folder):
        self.port = free_port()
        super().__init__([*SHOP, folder, str(self.port)], folder / "shop.log")

    def start(self):
        super().start()
        until(self._listens, "the shop")

    def _listens(self):
        assert self.alive, self.log
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(params=["stdio", "http"])
def shop(request, tmp_path):
    """Its declaration, and what brings it back."""
    if request.param == "stdio":
        yield MCP("shop", command=[*SHOP, tmp_path], cwd=ROOT, trust_hints=True), lambda: None
    else:
        with HttpShop(tmp_path) as process:
            url = f"http://127.0.0.1:{process.port}/mcp"
            yield MCP("shop", url=url, trust_hints=True), lambda: (process.kill(), process.start())


def test_a_server_exits_in_mid_call_and_comes_back(fleet_of, shop, world):
    declared, bring_back = shop
    steps = [
        [Call("shop_find", id="7"), Call("shop_find", id="none")],
        Call("shop_refund", id="7", then="exit"),
        Call("shop_stock", region="north"),
        Call("shop_refund", id="8"),
    ]
    fleet = fleet_of(steps, declared)
    packet = fleet.run("Refund orders 7 and 8.")
    found, missing, refund = packet.actions
    assert found.result == {"id": "7", "usd": 12.5}
    assert (missing.status, missing.error[-14:]) == ("failed", "No such order.")
    assert (packet.reason, refund.status, refund.attempts) == ("effect_unknown", "unknown", 1)

    bring_back()
    packet = fleet.resolve(packet, "settle", action_id=refund.id, happened=True)
    assert packet.reason == "end_turn"
    # The new session has to learn that the region goes in a header.
    assert [action.result for action in packet.actions[3:]] == [5, "refunded"]
    assert [refund["run_id"] for refund in world.seen("refund")] == ["7", "8"]


def test_the_public_time_server_through_a_strict_provider(play):
    time = MCP("time", command=[sys.executable, "-m", "mcp_server_time"], trust_hints=True)
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    calls = [
        ModelCall("time_convert_time", noon),
        ModelCall("time_get_current_time", {"timezone": "Mars/Olympus"}),
        ModelCall("time_get_current_time", {}),
    ]
    with Provider() as provider:
        provider.play([Answer(calls=calls), Answer("21:00")])
        packet = play(provider.model("openai-chat"), time)
    assert (packet.reason, provider.refusals) == ("end_turn", [])
    shown = [tool["function"]["name"] for tool in provider.requests[0].body["tools"]]
    assert shown == ["time_convert_time", "time_get_current_time"]
    converted, refused, invalid = provider.requests[1].texts("result")
    assert "T21:00:00+09:00" in converted
    assert "Mars/Olympus" in refused
    assert "'timezone' is a required property" in invalid
