from itertools import pairwise

import pytest

from roundsman import Allow, Call, Say, TransientError
from tests.integration.agents.helpers import (
    DONE,
    calls,
    done_after,
    events_of,
    for_ever,
    rejected,
    spy,
)
from tests.support.provider import Answer


@pytest.fixture
def run(fleet_of):
    fleet = fleet_of([[Say("Looking."), *calls(1)], DONE], spy("read", TransientError("Busy."), 5))
    return fleet.client.run(fleet.run("Go").run_id)


def test_events_tell_the_story_in_order(run):
    packet, call = run.packet(), {"action_id": "1-1", "tool": "work"}
    ending = {"packet_id": packet.id, "reason": "end_turn", "detail": packet.detail}
    assert [(e.type, e.data) for e in run.events() if e.type != "transition"] == [
        ("text_delta", {"text": "Looking."}),
        ("tool_use_start", call | {"arguments": {"n": 1}}),
        ("error", {"source": "tool", "kind": "transient", "message": "Busy.", "action_id": "1-1"}),
        ("tool_result", call | {"status": "succeeded", "result": 5, "error": None}),
        ("text_delta", {"text": "Done."}),
        ("done", ending | {"ok": True, "final": True}),
    ]


def test_transitions_form_one_chain(run):
    moves = [event.data for event in run.events() if event.type == "transition"]
    assert (moves[0]["from"], moves[-1]["to"]) == ("ready", "end_turn")
    assert all(a["to"] == b["from"] and a["version"] <= b["version"] for a, b in pairwise(moves))
    assert set(moves[0]) == {"from", "to", "why", "version", "at", "spend_usd"}


def test_every_cursor_leads_to_exactly_the_rest(run):
    events = list(run.events())
    for seen, event in enumerate(events, 1):
        assert list(run.events(after=event.cursor)) == events[seen:]


def test_a_bad_cursor_is_refused(run):
    with rejected("invalid_cursor"):
        list(run.events(after="start"))


def test_a_long_run_replays_whole(fleet_of):
    fleet = fleet_of(for_ever, spy("read"), max_rounds=70)
    results = events_of(fleet, fleet.run("Go"), "tool_result")
    assert [result["result"] for result in results] == list(range(70))


def test_a_cursor_carries_on_past_a_handoff(fleet_of):
    fleet = fleet_of([*calls(1), DONE], spy("unsafe", approval=True))
    packet = fleet.run("Go")
    run = fleet.client.run(packet.run_id)
    *_, paused = run.events()
    fleet.resolve(packet, "approve")
    rest = [e.type for e in run.events(after=paused.cursor) if e.type != "transition"]
    assert (paused.type, paused.data["final"]) == ("done", False)
    assert rest == ["tool_result", "text_delta", "done"]


def test_dropping_text_at_a_reset_leaves_the_answer(fleet_of, provider):
    provider.play([Answer("False start", breaks="drop"), Answer("Whole.", thinking="Hm.")])
    fleet = fleet_of(provider.model("anthropic"))
    packet, text = fleet.run("Go"), ""
    for event in fleet.client.run(packet.run_id).events():
        if event.type in ("reset", "text_delta"):
            text = text + event.data["text"] if event.data else ""
    assert text == packet.output == "Whole."
    assert "".join(data["text"] for data in events_of(fleet, packet, "thinking")) == "Hm."


def test_a_trace_has_a_row_for_each_step(fleet_of):
    work = spy("unsafe", approval=True, cost_usd=2)
    fleet = fleet_of([Call("work", n=1)], work, done_when=done_after(1))
    packet = fleet.resolve(fleet.run("Go"), "approve", by="on-call")
    rows = fleet.client.run(packet.run_id).trace()
    assert [(row.kind, row.action, row.status) for row in rows] == [
        ("model", "scripted", "whole"),
        ("tool", "work", "awaiting_review"),
        ("ending", "review_required", None),
        ("person", "approve", None),
        ("tool", "work", "succeeded"),
        ("ending", "completed", None),
    ]
    assert (rows[4].gained, rows[4].cost_usd, rows[4].left_usd) == (["1-1"], 2, 3)


def test_a_slow_policy_does_not_hold_back_the_end_of_the_text(fleet_of):
    def policy(*_):
        (info,) = fleet.client.runs()
        shown.append(next(e for e in fleet.client.run(info.id).events() if e.type == "text_delta"))
        return Allow()

    shown, fleet = [], fleet_of([[Say("Looking."), *calls(1)], DONE], spy("read", 5), policy=policy)
    assert fleet.run("Go").ok
    assert [event.data for event in shown] == [{"text": "Looking."}]
