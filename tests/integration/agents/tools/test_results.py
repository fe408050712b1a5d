import itertools
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel, SecretStr

from roundsman import Packet, Progress, ToolError
from tests.integration.agents.helpers import DONE, calls, spy


class Colour(Enum):
    RED = "red"


@dataclass
class Point:
    x: int


class Login(BaseModel):
    since: date
    password: SecretStr


class Unprintable:
    def __str__(self):
        raise RuntimeError


def circular():
    loop = {}
    loop["left"] = loop["right"] = loop
    return loop


def deep():
    value = []
    for _ in range(5000):
        value = [value]
    return value


@pytest.mark.parametrize(
    "value, stored",
    [
        (None, None),
        ([[], {}, ""], [[], {}, ""]),
        ({1: (2, 3), None: {"b", "a"}}, {"1": [2, 3], "null": ["a", "b"]}),
        ([Colour.RED, Point(1), Decimal("1.10")], ["red", {"x": 1}, "1.10"]),
        (PurePosixPath("a/b"), "a/b"),
        (Login(since="2026-01-02", password="x"), {"since": "2026-01-02", "password": "*" * 10}),
        ([float("nan"), float("inf"), 2**70], ["nan", "inf", 2**70]),
        (b"caf\xc3\xa9\xff", "café\ufffd"),
        ({"\ud800": "a\udfffb\0 🙂"}, {"\ufffd": "a\ufffdb\0 🙂"}),
        ({"a": 1}.values(), [1]),
    ],
    ids=itertools.count(),
)
def test_a_result_is_stored_as_json(play, value, stored):
    assert play([*calls(1), DONE], spy("unsafe", value)).actions[0].result == stored


@pytest.mark.parametrize(
    "make", [circular, deep, itertools.count, Unprintable, object, lambda: 10**5000]
)
def test_a_write_that_returned_has_succeeded_however_odd_its_result(play, make):
    packet = play([*calls(1), DONE], spy("unsafe", make), max_payload_bytes=10_000)
    assert (packet.reason, packet.actions[0].status) == ("end_turn", "succeeded")
    assert Packet.model_validate_json(packet.model_dump_json()) == packet


@pytest.mark.parametrize("size, stored_bytes", [(20_000, 20_000), (6_000_000, 5_000_000)])
def test_a_result_is_brief_in_the_packet_and_whole_up_to_the_limit_in_the_run(
    play, size, stored_bytes
):
    def measure(run):
        text = run.actions[0].result
        return Progress(covered={"bytes": len(text.encode()), "cut": "[cut" in text}, missing=[])

    packet = play(calls(1), spy("read", "x" * size), done_when=measure)
    assert packet.covered == {"bytes": stored_bytes, "cut": size > stored_bytes}
    assert packet.actions[0].result.endswith("[cut at 1000 bytes]")


@pytest.mark.parametrize("message", ["", "\ud800", "x" * 100_000, Unprintable()], ids=type)
def test_any_error_message_can_be_told(play, message):
    packet = play([*calls(1), DONE], spy("unsafe", ToolError(message)))
    assert packet.reason == "end_turn" and 0 < len(packet.actions[0].error) <= 4000
