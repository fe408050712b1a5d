"""A model that claims a success which it has not had."""

import json

from tests.support.processes import Fleet, until

BOASTER = """
from roundsman import Agent, Call, Limits, Progress, Say, Scripted, tool

@tool(effect="read")
def search():
    return "nothing"

boaster = Agent(
    "boaster",
    model=Scripted([Call("search"), Say("Everything is done.")]),
    tools=[search],
    done_when=lambda run: Progress(covered={}, missing=["the report"]),
    limits=Limits(max_rounds=2),
)
"""


def test_a_confident_summary_at_the_round_cap_is_max_rounds_everywhere(server, tmp_path):
    (app := tmp_path / "boaster.py").write_text(BOASTER)
    with Fleet(server, tmp_path, redis_url="", home=tmp_path / "home") as embedded:
        status, printed = embedded.command("run", app, "boaster", "Write the report", "--json")
        packet = json.loads(printed)
        assert (status, packet["reason"], packet["ok"]) == (3, "max_rounds", False)
        assert (packet["output"], packet["missing"]) == ("Everything is done.", ["the report"])

        embedded.start(workers=0)
        assert until(lambda: embedded.metric("roundsman_runs_ended_total")) == 1
        assert embedded.metric("roundsman_runs_ended_total", reason="max_rounds") == 1
        assert embedded.dispatcher.stop() == 0
