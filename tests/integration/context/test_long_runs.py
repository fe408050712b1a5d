"""Runs that go on and on, and what they leave in the store."""

import re
from base64 import b64encode

import pytest

from roundsman import Call, Say, Scripted
from tests.e2e.commands.shell import Shell
from tests.integration.context.reading import Reader, is_summary, levels, page
from tests.support import provider as wire
from tests.support.processes import ROOT
from tests.support.provider import Answer
from tests.support.provider_samples import image


def dumped(server, fleet):
    """Every value in the fleet's keys."""
    read = {
        b"stream": lambda key: server.redis.xrange(key),
        b"hash": server.redis.hgetall,
        b"string": server.redis.get,
        b"list": lambda key: server.redis.lrange(key, 0, -1),
        b"set": server.redis.smembers,
        b"zset": lambda key: server.redis.zrange(key, 0, -1),
    }
    keys = server.redis.keys(f"{fleet.prefix}:*")
    return "".join(str(read[server.redis.type(key)](key)) for key in keys)


@pytest.mark.long
def test_500_rounds_in_a_small_window(fleet_of, provider):
    provider.play(Reader(499, 400))
    fleet = fleet_of(provider.model("openai-chat"), page)
    packet = fleet.run("Read.")
    assert (packet.reason, packet.rounds, packet.call_counts) == ("end_turn", 500, {"page": 499})
    assert set(levels(fleet, packet)) == {3, 4}


def test_storage_is_linear_in_a_run(fleet_of, provider, server):
    def stored(rounds):
        provider.play(Reader(rounds, 5000))
        fleet = fleet_of(provider.model("openai-chat"), page)
        assert fleet.run("Read.").ok
        return dumped(server, fleet)

    short, long = stored(25), stored(100)
    assert len(long) < 4.4 * len(short)
    assert long.count("End of 7.") == 1


def test_an_attachment_is_stored_once(fleet_of, server):
    steps = [Call("page", number=1, chars=9), Say("Seen"), Say("Again")]
    fleet = fleet_of(Scripted(steps), page)
    assert fleet.send(fleet.run("Look.", attachments=[image(), image()]), "Look again.").ok
    assert dumped(server, fleet).count(b64encode(image()).decode()) == 1


def test_the_logbook_example_outgrows_its_window_and_answers(provider, tmp_path):
    def reader(seen):
        last = "".join(seen.texts("result")[-1:])
        if is_summary(seen):
            return Answer("No storm so far.")
        if found := re.search(r"A storm.*", last):
            return Answer(found[0])
        number = re.search(r"number (\d+)\.$", last)
        return Answer(calls=[wire.Call("read_page", {"number": int(number[1]) if number else 1})])

    provider.play(reader)
    model = provider.model("openai-chat")
    chosen = {"LOGBOOK_MODEL": model.spec, "LOGBOOK_BASE_URL": model.base_url}
    with Shell(tmp_path) as shell:
        example = str(ROOT / "examples" / "logbook.py")
        packet = shell.json("run", example, "logbook", "What was lost?", **chosen)
    assert (packet["reason"], packet["rounds"]) == ("end_turn", 17)
    assert "brass bell" in packet["output"]
    assert provider.requests[-1].history[-1].text == "What was lost?"
    assert "Day 1." not in str(provider.requests[-1].history)
