"""`Notify` through the real Apprise, to stand-ins for Slack and PagerDuty and a mail server."""

import asyncio
import email
import email.policy
import logging
import re

import pytest
from aiosmtpd.controller import Controller
from apprise.plugins import pagerduty, slack
from pydantic import ValidationError

from roundsman import (
    Call,
    CeleryTask,
    Exchange,
    Notify,
    Say,
    TransientError,
    Webhook,
    ask_user,
    sleep,
    tool,
)
from roundsman.store.redis.connection import run_blocking
from roundsman_dispatcher.delivery.notifying import NotifySender
from roundsman_dispatcher.delivery.senders import DeliveryFailed
from roundsman_kit.testing import TestFleet
from tests.integration.agents.helpers import spy
from tests.support.processes import free_port
from tests.support.stage import agent

CONSOLE = "https://agents.shop.example"
RUDE = "<!channel> @everyone <@U1> <b>x</b> [pay](https://evil.example)\nFake: \u202eline"
RUDE += " &#64;all &lt;!here&gt;"
SINK = Notify("ONCALL_URL")


@tool(effect="unsafe", approval=True)
def refund(note: str):
    return "Refunded."


class Desk:
    """A fleet whose clock the test moves, and what its sinks are due to be sent."""

    def __init__(self, steps, *tools, **terms):
        self.fleet = TestFleet(agent("clerk", steps, *tools, **{"on_end": [SINK], **terms}))
        self.client, self._outbox = self.fleet.client, self.fleet._store.outbox

    def stop(self, count=1, **job):
        return [self.fleet.run("Order 7 came broken.", **job) for _ in range(count)]

    def take(self, after_s):
        self.fleet.advance(after_s)
        deliveries = run_blocking(self._outbox.take(most=1000, hold_ms=1))
        for delivery in deliveries:
            run_blocking(self._outbox.report(delivery))
        return deliveries

    def send(self, after_s=5, public_url=CONSOLE):
        for delivery in self.take(after_s):
            asyncio.run(NotifySender(delivery.sink, public_url).deliver(delivery))


@pytest.fixture
def desk_of():
    desks = []
    yield lambda *args, **terms: desks.append(Desk(*args, **terms)) or desks[-1]
    for desk in desks:
        desk.fleet.close()


@pytest.fixture
def heard(receiver, monkeypatch):
    """The bodies of the messages that have come since it was last asked."""
    receiver.answer = lambda request: 200
    monkeypatch.setenv("ONCALL_URL", receiver.url.replace("http", "json"))

    def heard():
        posts, receiver.posts = receiver.posts, []
        return [post.packet["message"] for post in posts]

    return heard


def down(desk_of, **terms):
    return desk_of([Call("work")], spy("read", TransientError("It is down."), retries=0), **terms)


def test_a_handoff_is_a_message_that_says_what_to_decide_and_where(desk_of, heard):
    desk = desk_of([Call("refund", note="Lamp")], refund)
    (packet,) = desk.stop(tenant="acme")
    desk.send()
    (body,) = heard()
    assert body.splitlines()[:3] == [
        "A run of clerk for acme ended as review_required.",
        f"{CONSOLE}/console/packets/{packet.id}",
        "Job: Order 7 came broken.",
    ]
    assert 'Call: refund {"note":"Lamp"}' in body.replace('": "', '":"')
    assert "Decide by" in body and "What to do:" in body

    desk.fleet.resolve(packet, "approve")
    desk.stop()
    desk.client.resolve(desk.stop()[0].id, "close", by="ann")
    desk.send(public_url=None)
    (body,) = heard()  # not the success, nor the handoff that was closed in time
    assert "Run: roundsman show run_" in body


def test_an_outage_is_one_message_however_long_it_lasts(desk_of, heard):
    desk = down(desk_of)
    desk.stop(30)
    desk.send()
    (body,) = heard()
    assert body.startswith("30 runs so far have ended as tool_exhausted")
    assert f"{CONSOLE}/console/?group=" in body
    for _ in range(5):
        desk.stop(2)
        desk.send(600)
    assert heard() == []

    desk.fleet.advance(600)
    desk.stop()
    desk.send()
    assert [body[:7] for body in heard()] == ["41 runs"]


def test_an_outage_that_comes_back_is_told_again_but_not_at_once(desk_of, heard):
    desk = down(desk_of)
    desk.stop(2)
    desk.send()
    assert len(heard()) == 1
    for _ in range(3):
        desk.client.resolve_all("close", by="ann", reason="tool_exhausted")
        desk.stop(2)
        desk.send(60)
    assert heard() == []
    desk.send(120)
    assert [body[:6] for body in heard()] == ["2 runs"]


def test_a_message_does_not_lead_to_the_one_that_was_resolved_meanwhile(desk_of, heard):
    desk = down(desk_of)
    first, _ = desk.stop(2)
    desk.client.resolve(first.id, "close", by="ann")
    desk.send()
    (body,) = heard()
    assert body.startswith("1 run so far") and f"{CONSOLE}/console/?group=" in body


@pytest.mark.parametrize("is_left_open", [True, False])
def test_one_that_came_after_the_message_is_told_of_in_the_end(desk_of, heard, is_left_open):
    desk = down(desk_of)
    (first,) = desk.stop()
    desk.send()
    assert first.id in heard()[0]
    (later,) = desk.stop()
    for packet in [first] if is_left_open else [first, later]:
        desk.client.resolve(packet.id, "close", by="ann")
    desk.send(3600)
    assert [later.id in body for body in heard()] == [True] * is_left_open


@pytest.mark.parametrize("shares_a_cause", [True, False])
def test_erasing_the_run_that_a_message_is_about_leaves_the_others_told(
    desk_of, heard, shares_a_cause
):
    desk = down(desk_of) if shares_a_cause else desk_of([Call("refund", note="")], refund)
    if not shares_a_cause:  # so that one message stands for the rest
        desk.stop(5)
        desk.send()
        heard()
    (gone,) = desk.stop(tenant="gone")
    desk.stop(2)
    desk.client.erase(tenant="gone")
    (delivery,) = desk.take(60)
    assert gone.run_id not in repr(delivery) and "gone" not in repr(delivery)
    asyncio.run(NotifySender(delivery.sink, CONSOLE).deliver(delivery))
    (body,) = heard()
    assert body.startswith("2 runs" if shares_a_cause else "At least 2 more")


def test_a_flood_of_separate_handoffs_is_summed_up(desk_of, heard):
    desk = desk_of([Call("refund", note="Lamp")], refund)
    desk.stop(25)
    desk.send()
    assert len(heard()) == 5
    desk.send(60)
    (body,) = heard()
    assert body.startswith("At least 20 more runs of clerk ended as review_required")
    assert "/console/?agent=clerk&reason=review_required" in body


def test_a_question_is_a_message_and_a_sleep_is_none(desk_of, heard):
    calls = [Call("ask_user", question=f"Which? {RUDE}"), Call("sleep", seconds=100)]
    desk = desk_of([calls], ask_user, sleep, on_wait=[SINK])
    run = desk.fleet.start("Go.")
    desk.send()
    (body,) = heard()
    assert f"/console/runs/{run.id}\nQuestion: Which?" in body and "@" not in body


def test_any_sink_can_filter_by_reason(desk_of):
    wanted = {"reasons": {"review_required"}}
    picky = [
        Webhook("http://127.0.0.1:1/", "SECRET", **wanted),
        CeleryTask("shop.tell", **wanted),
        Exchange("packets", **wanted),
    ]
    glad, plain = Notify("ONCALL_URL", reasons=["end_turn"]), Exchange("packets")
    script = lambda run: Call("refund", note="") if run.data else Say("Done.")  # noqa: E731
    desk = desk_of(script, refund, on_end=[*picky, glad, plain])
    (success,), (review,) = desk.stop(), desk.stop(data=True)
    desk.client.resolve(review.id, "close", by="ann")

    got = {sink.id: set() for sink in (*picky, glad, plain)}
    for delivery in desk.take(5):
        got[delivery.sink_id].add(delivery.id)
    reviews = {review.id, f"{review.id}-closed"}
    assert list(got.values()) == [reviews] * 3 + [{success.id}, {success.id, *reviews}]


@pytest.mark.parametrize("reasons", [[], ["oops"], "review_required"])
def test_reasons_that_would_match_nothing_are_refused(reasons):
    with pytest.raises(ValidationError, match="reasons"):
        Notify("ONCALL_URL", reasons=reasons)


def test_a_sink_with_no_reasons_keeps_the_id_that_its_backlog_is_stored_under():
    assert Exchange("packets").id == "22901190b16e"


def test_a_url_in_place_of_its_variable_is_refused_and_not_shown():
    with pytest.raises(ValidationError, match="name of a variable") as refusal:
        Notify("slack://T1/B2/s3cret")
    assert "s3cret" not in str(refusal.value)


@pytest.fixture
def rude(desk_of):
    desk = desk_of([Call("refund", note=RUDE)], refund)
    desk.fleet.run(RUDE, tenant="@here")
    return desk


def assert_inert(text):
    assert "everyone" in text and f"{CONSOLE}/console/packets/" in text
    for live in ("<!", "<@", "@everyone", "@here", "<b>", "https://evil", "\nFake", "\u202e"):
        assert live not in text
    assert not re.search("&(amp;)?(#64|lt);", text)


def test_model_text_pings_nobody_in_slack(rude, receiver, monkeypatch):
    def say_ok(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nok")

    receiver.answer = say_ok
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", receiver.origin)
    monkeypatch.setenv("ONCALL_URL", "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ")
    rude.send()
    (attachment,) = receiver.posts[0].packet["attachments"]
    assert attachment["title"] == "clerk: A call waits for approval"
    assert_inert(attachment["text"])


def test_pagerduty_gets_an_incident_within_its_size(rude, receiver, monkeypatch):
    receiver.answer = lambda request: 202
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, pagerduty.PagerDutyRegion.US, receiver.url)
    monkeypatch.setenv("ONCALL_URL", "pagerduty://integration-key@api-key")
    rude.send()
    event = receiver.posts[0].packet
    assert event["event_action"] == "trigger" and len(event["payload"]["summary"]) <= 1024
    assert_inert(event["payload"]["summary"])


def test_mail_arrives(rude, monkeypatch):
    class Inbox:
        async def handle_DATA(self, server, session, envelope):
            self.mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
            return "250 OK"

    server = Controller(inbox := Inbox(), "127.0.0.1", free_port(), server_hostname="localhost")
    server.start()
    people = "from=fleet@shop.example&to=ann@shop.example"
    monkeypatch.setenv("ONCALL_URL", f"mailto://127.0.0.1:{server.port}?{people}")
    try:
        rude.send()
    finally:
        server.stop()
    assert inbox.mail["subject"] == "clerk: A call waits for approval"
    assert_inert(inbox.mail.get_body(["plain"]).get_content())


@pytest.mark.parametrize("url", ["", "nosuch://s3cret", "{0}/s3cret", "{0}/s3cret {0}/other"])
def test_a_failure_is_named_without_the_url(url, rude, receiver, monkeypatch, caplog):
    receiver.answer = lambda request: 500
    monkeypatch.setenv("ONCALL_URL", url.format(receiver.origin.replace("http", "json")))
    with caplog.at_level(logging.INFO), pytest.raises(DeliveryFailed) as failure:
        rude.send()
    assert "s3cret" not in f"{failure.value} {caplog.text}"


def test_the_relay_retries_a_message(outbox, receiver, heard):
    outbox.subscribe(sink := Notify("ONCALL_URL", reasons=["user_cancel"]))
    receiver.answer = lambda request: 503
    outbox.post()
    with outbox.relaying():
        assert outbox.error_of(sink) == "JSON did not take the message"
        receiver.answer = lambda request: 200
        outbox.await_empty(sink)
    assert "ended as user_cancel" in heard()[-1]
