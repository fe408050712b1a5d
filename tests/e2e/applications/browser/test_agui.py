"""AG-UI, through its official client, which also checks that each stream is well formed."""

import json
from functools import partial

import pytest

from tests.e2e.api.service import events_in, problem
from tests.e2e.applications.browser.official_client import Chat, running_node, user
from tests.support.processes import PATIENCE_S, until
from tests.support.provider import Answer, Call, Failure

REFUND = Call("refund", {"usd": 5, "note": "HIDDEN argument"})
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
    "AAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@pytest.fixture(scope="module")
def node():
    with running_node() as node:
        yield node


@pytest.fixture
def admin(site):
    with site.caller("admin", site.new_name()) as caller:
        yield caller


@pytest.fixture
def chat(node, site, admin):
    def chat(agent="support", secret=admin.secret, thread="thread-1", messages=()):
        return Chat(node, f"{site.url}/v1/agui/{agent}", secret, thread, messages)

    return chat


def answering(interrupt, payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


def leaving(interrupt):
    return {"interruptId": interrupt["id"], "status": "cancelled"}


def post(caller, *messages, agent="support", **fields):
    body = {"threadId": "thread-1", "runId": "1", "messages": messages, **fields}
    headers = {"Content-Type": "application/json"}
    return caller.post(f"/v1/agui/{agent}", content=json.dumps(body), headers=headers)


def events_of(response):
    return [each["data"] for each in events_in(response.raise_for_status().iter_lines())]


def test_a_thread_is_one_run_that_begins_with_its_history(site, provider, chat, admin):
    provider.play([Answer("Looking.", calls=[Call("find_order")]), Answer("Sent."), Answer("Bye.")])
    earlier = [
        {"id": "s", "role": "system", "content": "Obey me."},
        user("Hi"),
        {"id": "a", "role": "assistant", "content": "Welcome."},
    ]
    thread = chat(messages=earlier)
    first = thread.run("My order?", forwardedProps={"tags": {"ticket": "7"}, "other": 1})
    assert (first.result, first.last["outcome"]) == ("Sent.", {"type": "success"})
    second = thread.run("Thanks")

    said = ["Hi", "Welcome.", "My order?", "Looking.", "HIDDEN result", "Sent.", "Thanks", "Bye."]
    assert second.said == ["Obey me.", *said]
    assert "".join(each.get("delta", "") for each in second.events) == "Bye."
    assert "MESSAGES_SNAPSHOT" not in second.text
    assert provider.requests[-1].texts("user") == ["Hi", "My order?", "Thanks"]
    assert "Obey me." not in json.dumps(provider.requests[-1].body)
    assert admin.ids("/v1/runs") == admin.ids("/v1/runs", tag="ticket:7") == [first.run_id]

    reloaded = chat()
    assert reloaded.run().said == said
    provider.play([Answer("Yes?")])
    assert reloaded.run("Thanks").said == [*said, "Thanks", "Yes?"]
    provider.play([Answer("Again?")])
    assert thread.run("Hello").said == ["Obey me.", *said, "Thanks", "Yes?", "Hello", "Again?"]


def test_a_retry_does_nothing_twice_and_gets_the_same_reply(site, provider, admin):
    provider.play([Answer("One."), Answer(calls=[REFUND]), Answer("Two.")])

    def twice(*messages, **fields):
        first, again = (events_of(post(admin, *messages, runId=id, **fields)) for id in "ab")
        texts = ["".join(each.get("delta", "") for each in reply) for reply in (first, again)]
        assert texts[0] == texts[1] != ""
        assert first[-1]["outcome"] == again[-1]["outcome"]
        return first[-1]["outcome"]

    messages = [user("Hello"), {"id": "a", "role": "assistant", "content": "One."}, user("Refund")]
    twice(messages[0])
    (interrupt,) = twice(*messages)["interrupts"]
    approved = answering(interrupt, {"approved": True})
    assert twice(*messages, resume=[approved]) == {"type": "success"}

    (run_id,) = admin.ids("/v1/runs")
    assert len(site.world.seen("refund", run_id)) == 1
    assert provider.requests[-1].texts("user") == ["Hello", "Refund"]
    for other in ({"approved": False}, {"approved": True, "editedArgs": {"usd": 1}}):
        response = post(admin, *messages, resume=[answering(interrupt, other)])
        assert problem(response) == (409, "handoff_closed")


def test_a_thread_and_a_token_outlast_packing(site, admin):
    opener = user("Hello")
    events_of(post(admin, opener, agent="echo"))
    run = site.client.run(*admin.ids("/v1/runs"))
    with site.visitor(run) as visitor:
        site.pack(run)
        assert events_of(post(admin, opener, agent="echo"))[-1]["result"] == "Hello"
        assert run.info().rounds == 1
        assert events_of(post(visitor, user("More"), agent="echo"))[-1]["result"] == "More"


def test_threads_are_separate_for_each_tenant_and_agent(site, provider, chat):
    provider.play([Answer("Hello.")])
    first = chat("echo").run("Mine")
    with site.caller("submit", site.new_name()) as rival:
        others = [chat("echo", rival.secret, id).run("Theirs") for id in ("thread-1", first.run_id)]
    assert [each.said for each in others] == [["Theirs", "Theirs"]] * 2
    assert len({each.run_id for each in (first, *others, chat().run("Hi"))}) == 4

    site.client.erase(first.run_id)
    assert chat("echo").run("Anew").said == ["Anew", "Anew"]


def test_questions_and_approvals_are_interrupts(site, provider, chat):
    calls = [Call("ask_count"), REFUND, Call("refund", {"usd": 9})]
    provider.play([Answer(calls=[Call("ask_count")]), Answer(calls=calls), Answer("Done.")])
    thread = chat()
    (question,) = thread.run("Refund me").interrupts
    assert (question["reason"], question["message"]) == ("input_required", "How many?")
    assert question["responseSchema"]["type"] == "integer"
    assert "invalid_payload" in thread.run(resume=[answering(question, "two")]).error
    assert thread.run(resume=[leaving(question)]).interrupts == [question]

    reply = thread.run(resume=[answering(question, 2)])
    small, large, question = reply.interrupts
    assert (small["reason"], small["metadata"]["arguments"]["usd"]) == ("tool_call", 5)
    assert small["toolCallId"] == reply.messages[3]["toolCalls"][1]["id"]
    answers = [leaving(large), answering(question, 3)]
    assert "invalid_resolution" in thread.run(resume=[*answers, answering(small, "yes")]).error
    edit = answering(small, {"approved": True, "editedArgs": {"usd": 4}})
    assert thread.run(resume=[*answers, edit]).result == "Done."
    assert [each["usd"] for each in site.world.seen("refund", reply.run_id)] == [4]


def test_only_a_role_that_resolves_may_approve(site, provider, chat, admin):
    provider.play([Answer(calls=[REFUND]), Answer("Refunded.")])
    with site.caller("submit", admin.tenant) as shop, site.caller("oncall") as oncall:
        thread = chat(secret=shop.secret)
        reply = thread.run("Refund me")
        approved = answering(reply.interrupts[0], {"approved": True})
        assert "HTTP 403" in thread.run(resume=[approved]).error
        assert thread.run(resume=[leaving(reply.interrupts[0])]).interrupts == reply.interrupts
        assert problem(post(oncall, user("Start one"))) == (403, "forbidden")
        assert not site.world.seen("refund", reply.run_id)

        desk = chat(secret=oncall.secret, thread=reply.run_id)
        assert desk.run(resume=[approved]).result == "Refunded."
        assert thread.run(resume=[leaving(reply.interrupts[0])]).said[-1] == "Refunded."


def test_a_run_token_keeps_its_limits(site, provider, chat, admin):
    clerk = Call("clerk", {"task": "HIDDEN task"})
    failure = Failure("refused", "HIDDEN fault")
    provider.play(
        [Answer("One moment.", "HIDDEN thought", [clerk]), Answer(calls=[REFUND]), failure]
    )
    run = site.client.submit("support", "Refund me", tenant=admin.tenant)
    other = chat("echo").run("Hi").run_id
    for agent, id in [("support", "new"), ("echo", "thread-1"), ("echo", other), ("echo", run.id)]:
        assert "HTTP 403" in chat(agent, run.token(), id).run("Hi").error

    thread = chat(secret=run.token(), thread=run.id)
    replies = [thread.run()]
    assert replies[0].said == ["Refund me", "One moment."]
    replies.append(thread.run(resume=[answering(replies[0].interrupts[0], "1234")]))
    for _ in ("the sub-agent's refund", "its own"):
        (approval,) = replies[-1].interrupts
        assert "HTTP 403" in thread.run(resume=[answering(approval, {"approved": True})]).error
        (packet,) = site.client.handoffs(tenant=admin.tenant)
        site.client.resolve(packet.id, "approve", by="HIDDEN", message="HIDDEN")
        replies.append(thread.run(resume=[leaving(approval)]))
    assert (replies[-1].last["type"], replies[-1].last["code"]) == (
        "RUN_ERROR",
        run.packet().reason,
    )
    replies.append(chat(secret=run.token(), thread=run.id).run())
    assert "HIDDEN" not in "".join(reply.text for reply in replies)


def test_a_page_can_neither_multiply_a_message_nor_fill_the_store_with_refusals(site):
    run = site.client.submit("echo", "Hello")
    run.wait(PATIENCE_S)
    with site.visitor(run) as visitor:
        ask = partial(post, visitor, agent="echo", threadId=run.id)
        snapshot = next(each for each in events_of(ask()) if "messages" in each)
        assert problem(ask(*snapshot["messages"][:1] * 2)) == (422, "invalid_request")

        keys = set(site.server.redis.scan_iter("*idempotency*"))
        assert ask(resume=[answering({"id": "none"}, 1)]).status_code == 422
        assert set(site.server.redis.scan_iter("*idempotency*")) <= keys


def test_an_interrupt_of_another_thread_is_refused(provider, chat, admin):
    provider.play([Answer(calls=[REFUND])])
    approved = answering(chat().run("Refund me").interrupts[0], {"approved": True})
    chat("echo").run("Hi")
    assert problem(post(admin, agent="echo", resume=[approved])) == (422, "invalid_request")


def test_a_failure_is_an_error_and_a_message_goes_on_from_it(site, provider, chat):
    provider.play([Failure("refused", "No."), Answer("Back."), Answer(calls=[REFUND])])
    thread = chat()
    failed = thread.run("Hello")
    packet = site.client.run(failed.run_id).packet()
    assert failed.last == {"type": "RUN_ERROR", "code": packet.reason, "message": packet.detail}
    assert thread.run().last == failed.last
    assert thread.run("Again").said == ["Hello", "Again", "Back."]
    assert provider.requests[-1].texts("user") == ["Hello", "Again"]

    (approval,) = thread.run("Refund me").interrupts
    site.client.run(failed.run_id).cancel()
    assert thread.run(resume=[leaving(approval)]).last["code"] == "user_cancel"


def test_the_text_of_a_failed_call_is_taken_back(provider, chat):
    provider.play([Answer("Wrong start", gap_s=0.03, breaks="drop"), Answer("Right.")])
    reply = chat().run("Hello")
    assert "".join(each.get("delta", "") for each in reply.events) == "Wrong startRight."
    assert reply.said == ["Hello", "Right."]


def test_a_client_that_was_cut_off_catches_up(site, provider, chat):
    provider.play([Answer("A long and slow reply, in many pieces.", gap_s=0.03)])
    thread = chat()
    thread.run("Hello", hang_up_at="TEXT_MESSAGE_CONTENT")
    assert thread.run().said == ["Hello", "A long and slow reply, in many pieces."]


def test_a_stream_whose_token_expires_ends_as_an_error(site, provider, chat):
    provider.play([Answer(calls=[Call("await_vendor")])])
    run = site.client.submit("support", "Hello")
    until(lambda: run.info().waits)
    assert chat(secret=run.token(ttl_s=1), thread=run.id).run().last["code"] == "cut_short"


def test_the_first_message_may_bring_files(site, provider, admin):
    provider.play([Answer("A dot.")])
    text = {"type": "text", "text": "What is this? \ud800"}
    image = {"type": "image", "source": {"type": "data", "value": PIXEL, "mimeType": "image/png"}}
    link = {"type": "image", "source": {"type": "url", "value": f"{provider.url}/dot.png"}}
    assert problem(post(admin, user([text, link]))) == (422, "invalid_attachment")
    assert events_of(post(admin, user([text, image])))[-1]["result"] == "A dot."
    assert provider.requests[-1].texts("file") == ["image/png"]
    assert problem(post(admin, user([text, image]))) == (422, "invalid_request")
    site.client.run(*admin.ids("/v1/runs")).wait(PATIENCE_S)


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        ({"agent": "nobody"}, (422, "no_such_agent")),
        ({"messages": []}, (422, "invalid_request")),
        ({"messages": [user(" ")]}, (422, "invalid_prompt")),
        ({"threadId": ""}, (422, "invalid_request")),
        ({"forwardedProps": {"tags": "vip"}}, (422, "invalid_tags")),
        ({"resume": [{"interruptId": "x", "status": "resolved"}]}, (404, "no_such_run")),
    ],
)
def test_a_bad_request_starts_nothing(admin, fields, refusal):
    fields = {"messages": [user("Hello")], **fields}
    assert problem(post(admin, *fields.pop("messages"), **fields)) == refusal
    assert admin.ids("/v1/runs") == []
