"""What holds for an agent of every framework, on real workers.

The fleet's first worker is killed once, with runs of each framework stopped at several points.
"""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.e2e.console.console import Console
from tests.e2e.harnesses.shop import FRAMEWORKS, KEY, open_shop
from tests.support.processes import RedisServer, until
from tests.support.provider import Answer

pytestmark = [pytest.mark.xdist_group("conformance"), pytest.mark.timeout(400)]

FIND = {"find": {"order": 7}}
LARGE_REFUND = {"refund": {"usd": 250}}
TOOL_EVENTS = ("tool_use_start", "tool_result")
WORDS = " ".join(f"word{n}" for n in range(60))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformance")
    with RedisServer(folder / "redis", fsync="no") as server, open_shop(server, folder) as shop:
        (worker,) = shop.fleet.start()
        shop.left = {name: stop_runs(shop, name) for name in FRAMEWORKS}
        worker.kill()
        shop.world.open("paid")
        shop.fleet.add_worker(CHANGED="1")
        yield shop


def stop_runs(shop, name):
    left = SimpleNamespace(
        by_rule=shop.submit(name, FIND, LARGE_REFUND, "Done."),
        by_flag=shop.submit(name, {"close_account": {"name": "bo"}}, "Done."),
        changed=shop.submit(name, FIND, LARGE_REFUND, "Done.", agent=f"{name}-twin"),
        writing=shop.submit(name, FIND, {"pay": {"gate": "paid"}}, "Done."),
        waiting=shop.submit(name, {"export": {"what": "all"}}, "Done."),
    )
    for run in (left.by_rule, left.by_flag, left.changed):
        packet = run.wait(timeout=90)
        assert packet.reason == "review_required", packet.detail
    until(lambda: shop.did("pay", left.writing) and left.waiting.info().waits)
    return left


@pytest.fixture(params=FRAMEWORKS)
def name(request):
    return request.param


def ends_well(packet, output="Done."):
    assert (packet.reason, packet.output) == ("end_turn", output), packet.detail


def test_a_call_that_our_rule_stopped_goes_on_elsewhere_with_edited_arguments(shop, name):
    run = shop.left[name].by_rule
    assert not shop.did("refund", run)
    ends_well(shop.resolve(run, "approve", arguments={"usd": 40}))
    (found,), (refunded,) = shop.did("find", run), shop.did("refund", run)
    assert refunded["usd"] == 40 and refunded["pid"] != found["pid"]
    assert len(requests := shop.requests(run)) == 3
    assert "Refunded 40." in requests[-1].texts("result")[-1]
    assert "A reviewer changed the arguments" in " ".join(requests[-1].texts("user"))


def test_the_frameworks_own_flag_asks_for_approval(shop, name):
    run = shop.left[name].by_flag
    assert run.packet().actions[-1].review_reason == "Its framework asks for approval."
    assert not shop.did("close_account", run)
    ends_well(shop.resolve(run, "approve", arguments={"name": "cy"}))
    assert [each["name"] for each in shop.did("close_account", run)] == ["cy"]


def test_a_kill_during_a_write_is_settled_and_nothing_is_done_or_asked_twice(shop, name):
    run = shop.left[name].writing
    packet = run.wait(timeout=60)
    assert packet.reason == "effect_unknown"
    assert (packet.actions[-1].status, packet.actions[-1].effect) == ("unknown", "unsafe")
    ends_well(packet := shop.resolve(run, "settle", happened=True, result="It was paid."))
    assert len(shop.did("pay", run)) == len(shop.did("find", run)) == 1
    assert len(requests := shop.requests(run)) == 3
    assert "It was paid." in requests[-1].texts("result")[-1]
    assert packet.spend.usd == shop.bill_usd(run)


def test_a_wait_outlasts_its_worker(shop, name):
    run = shop.left[name].waiting
    run.signal("export", {"rows": 12})
    ends_well(run.wait(timeout=60))
    assert len(shop.did("export", run)) == 1
    assert "12" in shop.requests(run)[-1].texts("result")[0]


def test_changed_code_stops_where_it_diverges_and_repeats_nothing(shop, name):
    run = shop.left[name].changed
    packet = shop.resolve(run, "approve")
    assert (packet.reason, packet.limit_hit) == ("fatal_error", "diverged")
    assert "In round 1 the log has the call" in packet.detail and "find" in packet.detail
    assert (len(shop.did("find", run)), len(shop.requests(run))) == (1, 2)
    assert not shop.did("refund", run)


def test_a_write_that_raises_is_unknown(shop, name):
    run = shop.submit(name, {"ship": {"order": 7}}, "Done.")
    assert run.wait(timeout=60).reason == "effect_unknown"
    assert (len(shop.did("ship", run)), len(shop.requests(run))) == (1, 1)


def test_a_nested_agents_call_is_in_the_spend(shop, name):
    inner = shop.plan(Answer("Refund it."))
    run = shop.submit(name, {"consult": {"prompt": inner}}, "Done.")
    ends_well(packet := run.wait(timeout=60))
    assert packet.actions[0].result is not None and len(shop.requests(inner)) == 1
    assert "Refund it." in shop.requests(run)[-1].texts("result")[0]
    assert packet.spend.usd == shop.bill_usd(run, inner) > shop.bill_usd(run)


def test_a_call_that_cannot_be_metered_is_refused_though_the_tool_hides_that(shop, name):
    inner = shop.plan(Answer("Free."))
    packet = shop.submit(name, {"go_round": {"prompt": inner}}, "Done.").wait(timeout=60)
    assert packet.reason == "fatal_error" and "would not be metered" in packet.detail
    assert not shop.requests(inner)


def test_the_cap_stops_a_call_before_it_is_sent(shop, name):
    run = shop.submit(name, "Done.", limits={"max_cost_usd": 0.0001})
    assert run.wait(timeout=60).reason == "budget_exhausted"
    assert not shop.requests(run)


def test_a_cancel_cuts_the_reply(shop, name):
    run = shop.submit(name, Answer(WORDS, breaks="stall"))
    until(lambda: shop.requests(run))
    run.cancel()
    assert run.wait(timeout=60).reason == "user_cancel"
    assert shop.requests(run)[0].hung_up.wait(10)


def test_messages_steer_a_run_and_reopen_it(shop, name):
    run = shop.submit(name, {"pay": {"gate": f"told-{name}"}}, "First.", "Second.")
    until(lambda: shop.did("pay", run))
    run.send("Be brief.")
    shop.world.open(f"told-{name}")
    ends_well(run.wait(timeout=60), "First.")
    run.send("And now?")
    ends_well(run.wait(timeout=60), "Second.")
    told = [" ".join(request.texts("user")) for request in shop.requests(run)]
    assert [text.count("Be brief.") for text in told] == [0, 1, 1]
    assert [text.count("And now?") for text in told] == [0, 0, 1]
    assert len(shop.did("pay", run)) == 1


def test_reads_run_side_by_side_and_a_write_after_them(shop, name):
    calls = [{"meet": {"name": "a"}}, {"meet": {"name": "b"}}, {"refund": {"usd": 5}}]
    run = shop.submit(name, calls, "Done.")
    ends_well(packet := run.wait(timeout=60))
    assert [(action.id, action.attempts) for action in packet.actions] == [
        (id, 1) for id in ("1-1", "1-2", "1-3")
    ]
    results = shop.requests(run)[-1].texts("result")
    assert all(x in y for x, y in zip(["a met", "b met", "Refunded 5."], results, strict=True))


def test_secrets_reach_their_tool_and_nothing_else(shop, name):
    password = f"hunter2-{name}-horse"
    steps = {"read_config": {"name": "key"}}, {"log_in": {"password": password}}, "Done."
    run = shop.submit(name, *steps)
    ends_well(run.wait(timeout=60))
    assert [each["password"] for each in shop.did("log_in", run)] == [password]
    sent = json.dumps([request.body for request in shop.requests(run)])
    logs = "".join(process.log for process in shop.fleet.processes)
    for text in (sent, logs, shop.fleet.server.stored_text()):
        assert KEY not in text and password not in text


def test_live_text_the_trace_and_the_console_show_the_run(shop, name):
    run = shop.submit(name, FIND, Answer(WORDS))
    ends_well(run.wait(timeout=60), WORDS)
    events = list(run.events())
    assert "".join(e.data["text"] for e in events if e.type == "text_delta") == WORDS
    started, ended = ([e.data for e in events if e.type == t] for t in TOOL_EVENTS)
    assert [each["action_id"] for each in started + ended] == ["1-1", "1-1"]
    rows = run.trace()
    assert [row.kind for row in rows] == ["model", "tool", "model", "ending"]
    assert (rows[1].arguments, rows[1].status) == ({"order": 7}, "succeeded")
    assert run.request(round=2) == shop.requests(run)[1].body
    assert len(shop.did("loop", run)) == 1  # it was kept from one round to the next
    with closing(Console(shop.fleet)) as console:
        page = console.visitor(fleet_wide=True).get(f"/runs/{run.id}").text
    assert "Order 7 has shipped." in page and WORDS in page
