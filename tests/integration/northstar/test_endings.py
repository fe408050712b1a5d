import pytest

from roundsman import Agent, Call
from roundsman_kit import northstar as app
from roundsman_kit.northstar import world
from roundsman_kit.northstar.scripts import cite, look_for
from roundsman_kit.testing import TestFleet


def test_the_app_serves_one_agent_which_completes_with_no_data():
    (agent,) = [value for value in vars(app).values() if isinstance(value, Agent)]
    with TestFleet(agent) as fleet:
        packet = fleet.run("Go")
    limits = packet.limits
    assert packet.reason == "completed"
    assert (limits.max_rounds, limits.max_seconds, limits.max_cost_usd) == (8, 90, 1)
    assert {tool.rules.effect for tool in agent.tools} == {"read"}


@pytest.mark.parametrize("case", app.CASES, ids=lambda case: case.name)
def test_each_case_ends_once_and_as_it_says(bench, case):
    packet = bench.play(case.name)
    bench.fleet.advance(3600)
    assert bench.endings_of(packet) == [case.expect]
    assert bench.fleet.client.handoffs() == ([] if packet.ok else [packet])
    assert packet.ok or (packet.missing and packet.runbook and "close" in packet.options)


def test_covering_all_four_in_the_last_round_completes(bench):
    packet = bench.play("covered")
    assert (packet.reason, packet.rounds, packet.missing) == ("completed", 8, [])
    assert packet.covered["Orion"] == {
        "evidence_ids": [world.ORION_FILING.url, world.SURVEY.url],
        "source_dates": ["2026-04-14", "2026-06-30"],
        "gap": False,
        "verdict": "supported",
    }
    verdicts = {name: found["verdict"] for name, found in packet.covered.items()}
    assert verdicts == dict.fromkeys(["Orion", "Vega", "Lyra"], "supported") | {"Draco": "gap"}
    assert (packet.spend.usd, packet.call_counts) == (1, {"search": 4, "read_source": 4})
    assert packet.versions.agent and set(packet.versions.tools) == {"search", "read_source"}


def test_covering_all_four_early_stops_at_once(bench):
    packet = bench.follow(cite(world.SURVEY), cite(world.PAY_STUDY), look_for("Draco"))
    assert (packet.reason, bench.model_calls) == ("completed", 3)


def test_there_is_no_ninth_model_call(bench):
    packet = bench.play("out_of_rounds")
    assert (packet.reason, bench.model_calls) == ("max_rounds", 8)
    assert packet.missing == ["Draco has 0 of 2 valid sources."]


def test_the_third_equal_search_never_runs(bench):
    packet = bench.play("same_search")
    first, second, third = packet.actions[-3:]
    assert (packet.reason, bench.library.searched.count("Orion")) == ("non_progress", 2)
    assert (third.status, third.arguments) == ("blocked", {"competitor": "Orion", "query": "news"})
    assert first.result == second.result and len(first.result["hits"]) == 2
    assert list(packet.covered) == ["Vega"]
    assert (packet.remaining.usd, packet.remaining.rounds) == (0.25, 3)


def test_rewording_the_query_does_not_hide_a_stall(bench):
    packet = bench.play("reworded_search")
    assert (packet.reason, packet.limit_hit) == ("non_progress", "max_stalled_rounds")
    assert len({action.arguments["query"] for action in packet.actions[-3:]}) == 3


def test_an_equal_search_that_finds_new_sources_goes_on(bench):
    packet = bench.play("fresh_results")
    searches = [a for a in packet.actions if a.arguments == look_for("Orion").arguments]
    assert [len(search.result["hits"]) for search in searches] == [1, 2, 3]
    assert packet.reason == "completed"


def test_a_call_may_reach_the_cap_and_none_may_pass_it(bench):
    packet = bench.play("out_of_money")
    assert (packet.reason, packet.spend.usd, packet.remaining.usd) == ("budget_exhausted", 1, 0)
    assert len(bench.library.searched) == 4
    assert [(a.status, a.attempts) for a in packet.actions[-2:]] == [
        ("succeeded", 1),
        ("planned", 0),
    ]


def test_exactly_ninety_seconds_is_too_long(bench):
    bench.spend_seconds_on("Vega", 90)
    packet = bench.play("covered")
    assert (packet.reason, packet.remaining.seconds) == ("timed_out", 0)
    assert packet.checkpoint.round == bench.model_calls == 4


def test_a_millisecond_less_is_in_time(bench):
    bench.spend_seconds_on("Vega", 89.999)
    assert bench.play("covered").reason == "completed"


def test_three_transient_failures_end_the_run_without_asking_the_model(bench):
    packet = bench.play("search_down")
    failed = packet.actions[-1]
    assert (packet.reason, failed.status, failed.attempts) == ("tool_exhausted", "failed", 3)
    assert bench.library.searched.count("Vega") == 3
    assert bench.model_calls == failed.round
    errors = [e for e in bench.fleet.client.run(packet.run_id).events() if e.type == "error"]
    assert [error.data["action_id"] for error in errors] == [failed.id] * 3


@pytest.mark.parametrize(
    "name, tool", [("unknown_tool", "publish_report"), ("unapproved_domain", "read_source")]
)
def test_a_denied_call_is_kept_and_runs_no_code(bench, name, tool):
    packet = bench.play(name)
    denied = packet.actions[-1]
    assert (packet.reason, denied.tool, denied.status) == ("policy_denied", tool, "denied")
    assert denied.arguments and denied.attempts == 0
    assert bench.library.fetched == [world.ORION_FILING.url]


def test_a_denied_call_shows_no_secret(monkeypatch, request):
    monkeypatch.setenv("LIBRARY_API_KEY", "lib-4f9a2c7e1b")
    call = Call("read_source", url="https://rumours.example/?key=lib-4f9a2c7e1b", citations=[])
    packet = request.getfixturevalue("bench").follow(call)
    assert packet.actions[0].arguments["url"] == "https://rumours.example/?key=[redacted]"
    assert "lib-4f9a2c7e1b" not in packet.model_dump_json()


def test_two_calls_in_a_round_are_denied(bench):
    packet = bench.follow([look_for("Orion"), look_for("Vega")])
    assert (packet.reason, bench.library.searched) == ("policy_denied", [])


def test_a_review_has_a_deadline_and_approval_runs_the_call_once(bench):
    packet = bench.play("licensed_source")
    assert packet.reason == "review_required" and packet.expires_at > packet.ended_at
    assert world.YEARBOOK.url not in bench.library.fetched
    assert bench.fleet.resolve(packet, "approve", by="on-call").reason == "completed"
    assert bench.library.fetched.count(world.YEARBOOK.url) == 1
