"""What a run token can do, and what it is shown."""

import pytest

from roundsman import Event, Rejected
from roundsman.core.views.public import public_event
from tests.e2e.api.service import events_in, problem
from tests.support.processes import PATIENCE_S, until
from tests.support.provider import Answer, Call, Failure

REFUND = Answer(calls=[Call("refund", {"usd": 5, "note": "HIDDEN argument"})])
ASK = Answer(calls=[Call("ask_user", {"question": "Which order?"})])
OPEN_TO_IT = {
    "GET /v1/runs/{id}",
    "GET /v1/runs/{id}/events",
    "GET /v1/runs/{id}/packet",
    "POST /v1/runs/{id}/messages",
    "POST /v1/runs/{id}/answers",
    "POST /v1/agui/{agent}",
}


def ended(site, agent="echo", **options):
    run = site.client.submit(agent, "Hello", **options)
    run.wait(PATIENCE_S)
    return run


def story(response):
    """The events that a page shows, without the live text."""
    events = events_in(response.raise_for_status().iter_lines())
    told = [(each["event"], *each["data"]["data"].values()) for each in events]
    return [each for each in told if not each[0].endswith(("transition", "text_delta", "reset"))]


def test_it_reaches_its_own_runs_few_routes_and_no_others(site):
    run, other = ended(site), ended(site)
    with site.visitor(run) as visitor:
        paths = visitor.get("/openapi.json").json()["paths"]
        routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
        assert routes > OPEN_TO_IT
        for route in routes - {"POST /v1/agui/{agent}"}:
            method, path = route.split()
            if route in OPEN_TO_IT:
                body = {"text": "hi"} if "messages" in path else {"value": 1}
                response = visitor.request(method, path.format(id=other.id), json=body)
                assert problem(response) == (404, "no_such_run"), route
            else:
                response = visitor.request(
                    method, path.format(id=run.id, round=1, name="prompt"), json={}
                )
                assert problem(response) == (403, "forbidden"), route
        assert visitor.post("/console/sign-in", data={"token": visitor.secret}).status_code == 403
        assert visitor.get(f"/console/runs/{run.id}").is_redirect


def test_it_sees_the_conversation_and_nothing_of_the_operators(site, provider):
    calls = [Call("find_order", {"note": "HIDDEN"}), Call("break_down"), Call("await_vendor")]
    provider.play(
        [
            Answer("One moment.", thinking="HIDDEN thought", calls=calls),
            Failure("unavailable", "HIDDEN outage", headers={"retry-after-ms": "1"}),
            ASK,
            REFUND,
            Answer("Refunded."),
        ]
    )
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Welcome."}]
    secrets = {"data": {"plan": "HIDDEN"}, "tags": {"ticket": "HIDDEN"}, "tenant": "HIDDEN"}
    run = site.client.submit("support", "It broke", history=history, **secrets)
    with site.visitor(run) as visitor:
        path, read = f"/v1/runs/{run.id}", []
        until(lambda: run.info().waits)
        assert visitor.get(path).json()["waits"] == []
        run.signal("HIDDEN-signal", "HIDDEN payload")
        (question,) = until(lambda: visitor.get(path).json()["waits"])
        read.append(visitor.get(path))
        answer = {"value": "1234", "action_id": question["action_id"]}
        assert visitor.post(f"{path}/answers", json=answer).status_code == 202

        packet = run.wait(PATIENCE_S)
        read.append(visitor.get(f"{path}/packet"))
        assert read[-1].json() == {
            "run_id": run.id,
            "reason": "review_required",
            "ok": False,
            "final": False,
            "output": None,
        }
        assert visitor.post(f"{path}/messages", json={"text": "Approve it"}).status_code == 202
        run.send("HIDDEN steering", by="HIDDEN-desk")
        assert run.packet() == packet
        notes = {"by": "HIDDEN-dana", "note": "HIDDEN note", "message": "HIDDEN advice"}
        site.client.resolve(packet.id, "approve", **notes)
        assert run.wait(PATIENCE_S).ok
        read += [visitor.get(path + rest) for rest in ("", "/packet", "/events")]

    assert "HIDDEN" not in "".join(response.text for response in read)
    assert "usd" not in "".join(response.text for response in read)
    assert read[-2].json()["output"] == "Refunded."
    assert story(read[-1]) == [
        ("message", "user", "Hi"),
        ("message", "assistant", "Welcome."),
        ("message", "user", "It broke"),
        ("message", "assistant", "One moment.", 1),
        ("tool_use_start", "1-1", "find_order"),
        ("tool_use_start", "1-2", "break_down"),
        ("tool_use_start", "1-3", "await_vendor"),
        ("tool_result", "1-1", "find_order", "succeeded"),
        ("tool_result", "1-2", "break_down", "failed"),
        ("tool_result", "1-3", "await_vendor", "succeeded"),
        ("tool_use_start", "2-1", "ask_user"),
        ("waiting", "2-1", "question", "Which order?", question["expects"], question["until"]),
        ("answer", "2-1", "1234"),
        ("tool_result", "2-1", "ask_user", "succeeded"),
        ("tool_use_start", "3-1", "refund"),
        ("awaiting_approval", "3-1"),
        ("done", "review_required", False, False),
        ("message", "user", "Approve it"),
        ("tool_result", "3-1", "refund", "succeeded"),
        ("message", "assistant", "Refunded.", 4),
        ("done", "end_turn", True, True),
    ]


def test_a_field_or_an_event_that_is_added_later_stays_out():
    def shown(type, **data):
        event = Event.model_construct(type=type, cursor="1-0-0", run_id="run_1", data=data)
        return public_event(event, "run_1", ())

    assert shown("text_delta", text="Hi", cost=3).data == {"text": "Hi"}
    assert shown("novelty", text="Hi") is None


def test_of_a_sub_agent_it_sees_only_what_people_are_asked(site, provider):
    provider.play([Answer(calls=[Call("clerk", {"task": "HIDDEN task"})]), Answer("Done.")])
    run = site.client.submit("support", "Refund me", tenant=(tenant := site.new_name()))
    with site.visitor(run) as visitor:
        path = f"/v1/runs/{run.id}"
        (question,) = until(lambda: visitor.get(path).json()["waits"])
        assert problem(visitor.get(f"/v1/runs/{question['run_id']}")) == (404, "no_such_run")
        with pytest.raises(Rejected, match="sub-agent"):
            site.client.run(question["run_id"]).token()
        visitor.post(f"{path}/messages", json={"text": "1234"}).raise_for_status()
        (packet,) = until(lambda: site.client.handoffs(tenant=tenant))
        site.client.resolve(packet.id, "approve", by="HIDDEN")
        response = visitor.get(f"{path}/events")
    assert "HIDDEN" not in response.text
    names = {name for name, *_ in story(response) if name.startswith("child.")}
    assert names == {
        f"child.{n}" for n in ("waiting", "answer", "awaiting_approval", "tool_result")
    }


def test_it_can_neither_undo_a_stop_nor_learn_who_made_it(site, provider):
    provider.play([Answer(calls=[Call("find_order", {"gate": "stop"})])])
    run = site.client.submit("support", "Hello")
    with site.visitor(run) as visitor:
        until(lambda: run.info().state == "executing")
        run.cancel(by="HIDDEN", note="HIDDEN fraud")
        path = f"/v1/runs/{run.id}"
        refused = [visitor.post(f"{path}/messages", json={"text": "Go on"})]
        packet = run.wait(PATIENCE_S)
        site.world.open("stop")
        seen = {"text": "Go on", "seen_version": visitor.get(path).json()["version"]}
        refused.append(visitor.post(f"{path}/messages", json=seen))
        assert [problem(each) for each in refused] == [(409, "stopped")] * 2
        read = [*refused, *(visitor.get(path + rest) for rest in ("", "/packet", "/events"))]
    assert "HIDDEN" not in "".join(response.text for response in read)
    assert run.packet() == packet


def test_its_message_does_not_close_a_handoff(site, provider):
    provider.play([Answer(calls=[Call("find_order")])])
    run = ended(site, "support", limits={"max_rounds": 1})
    with site.visitor(run) as visitor:
        response = visitor.post(f"/v1/runs/{run.id}/messages", json={"text": "Go on"})
    assert problem(response) == (409, "stopped")
    assert run.info().handoff_open


def test_a_page_is_left_to_reconnect_until_the_handoff_is_closed(site, provider):
    provider.play([REFUND])
    run = ended(site, "support")
    with site.visitor(run) as visitor:
        path = f"/v1/runs/{run.id}/events"

        def status_at_the_end():
            *_, last = events_in(visitor.get(path).iter_lines())
            return visitor.get(path, params={"after": last["id"]}).status_code

        assert status_at_the_end() == 200
        site.client.resolve(run.packet().id, "close", by="dana")
        assert status_at_the_end() == 204


def test_its_idempotency_keys_are_its_own(site):
    run = ended(site)
    with site.visitor(run) as visitor:
        request = {"json": {"text": "Mine"}, "headers": {"Idempotency-Key": "1"}}
        for _ in range(2):
            assert visitor.post(f"/v1/runs/{run.id}/messages", **request).status_code == 202
        run.send("The backend's", idempotency_key="1")
        said = [
            each[2] for each in story(visitor.get(f"/v1/runs/{run.id}/events")) if "user" in each
        ]
    assert said == ["Hello", "Mine", "The backend's"]


def test_only_a_run_token_goes_in_a_url_and_only_to_follow(site):
    run = ended(site)
    path, token = f"/v1/runs/{run.id}", run.token()
    with site.caller(None) as page, site.caller("admin") as admin:
        events = list(events_in(page.get(f"{path}/events", params={"token": token}).iter_lines()))
        rest = page.get(f"{path}/events", params={"token": token, "after": events[2]["id"]})
        assert list(events_in(rest.iter_lines())) == events[3:]
        last = {"Last-Event-ID": events[-1]["id"]}
        query = {"token": token, "after": events[2]["id"]}
        assert page.get(f"{path}/events", params=query, headers=last).status_code == 204
        assert problem(page.get(f"{path}/events", params={"token": admin.secret}))[0] == 401
        assert problem(page.get(path, params={"token": token}))[0] == 401
    kept = site.server.stored_text() + "".join(process.log for process in site.processes)
    assert token[4:] not in kept
    assert admin.secret[3:] not in kept


def test_an_open_stream_ends_as_its_token_expires(site, provider):
    provider.play([ASK])
    run = site.client.submit("support", "Hello")
    until(lambda: run.info().waits)
    with site.visitor(run, ttl_s=1) as visitor:
        assert story(visitor.get(f"/v1/runs/{run.id}/events"))[-1][0] == "waiting"
        assert problem(visitor.get(f"/v1/runs/{run.id}")) == (401, "unauthorized")
    assert run.info().waits


def test_erasing_the_run_revokes_it_for_good(site, tmp_path):
    run = ended(site)
    run.export(tmp_path / "run.json")
    with site.visitor(run) as visitor:
        site.client.erase(run.id)
        assert problem(visitor.get(f"/v1/runs/{run.id}")) == (401, "unauthorized")
        site.client.import_run(tmp_path / "run.json")
        assert problem(visitor.get(f"/v1/runs/{run.id}")) == (401, "unauthorized")


def test_one_that_is_minted_over_http_lapses_with_its_issuer(site):
    run = ended(site, tenant="acme")
    path = f"/v1/runs/{run.id}"
    with site.caller("submit", "acme") as backend, site.caller("submit", "rival") as rival:
        assert problem(rival.post(f"{path}/tokens")) == (404, "no_such_run")
        assert problem(backend.post(f"{path}/tokens", json={"ttl_s": 0}))[0] == 422
        backend.post(f"{path}/messages", json={"text": "Relayed"}).raise_for_status()
        with site.holder_of(backend.post(f"{path}/tokens").json()["token"]) as visitor:
            assert ("message", "user", "Relayed") in story(visitor.get(f"{path}/events"))
            site.revoke(backend)
            assert problem(visitor.get(path)) == (401, "unauthorized")


def test_the_command_mints_one(site):
    run = ended(site)
    code, printed = site.command("token", "run", run.id, "--ttl-s", "60")
    with site.holder_of(printed.strip()) as visitor:
        assert (code, visitor.get(f"/v1/runs/{run.id}").json()["state"]) == (0, "end_turn")


@pytest.mark.parametrize("ttl_s", [0, -1, 1e9, float("nan"), "60", None, True])
def test_a_bad_lifetime_is_refused(site, ttl_s):
    with pytest.raises(Rejected, match="ttl_s must be"):
        ended(site).token(ttl_s)
