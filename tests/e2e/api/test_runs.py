from concurrent.futures import ThreadPoolExecutor

from tests.e2e.api.service import LOOK, REVIEW, held, job, problem
from tests.support.processes import PATIENCE_S, until


def test_a_job_is_accepted_and_can_be_read_where_the_answer_says(service, acme):
    response = acme.post("/v1/runs", json=job(LOOK, priority=7, limits={"max_rounds": 9}))
    id, location = response.json()["id"], response.headers["location"]
    packet = service.client.run(id).wait(PATIENCE_S)

    assert response.status_code == 202
    assert acme.get(location).json() == service.client.run(id).info().model_dump(mode="json")
    assert acme.get(f"{location}/packet").json() == packet.model_dump(mode="json")
    assert (packet.output, packet.limits.max_rounds) == ("finished", 9)
    assert service.history(id)[0]["priority"] == 7


def test_a_live_run_has_no_packet_and_is_cancelled_in_the_tokens_name(service, acme):
    id = acme.submit(["nap", {"seconds": 600}])
    assert problem(acme.get(f"/v1/runs/{id}/packet")) == (409, "not_ended")
    assert acme.ids("/v1/runs", state="live") == [id]

    response = acme.post(f"/v1/runs/{id}/cancel", json={"by": "someone else", "note": "a slip"})
    assert (response.status_code, response.json()) == (202, {"id": id, "cancelled": True})
    packet = service.client.run(id).wait(PATIENCE_S)
    assert packet.reason == "user_cancel"
    assert f"{acme.name} (a slip)" in packet.detail
    assert acme.post(f"/v1/runs/{id}/cancel").json()["cancelled"] is False


def test_one_key_gives_one_run_for_each_tenant(acme, admin):
    key = {"Idempotency-Key": acme.name}
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: acme.post("/v1/runs", json=job(), headers=key), range(8)))
    (id,) = {answer.json()["id"] for answer in answers}

    assert acme.ids("/v1/runs") == [id]
    assert problem(acme.post("/v1/runs", json=job(LOOK), headers=key)) == (409, "key_reused")
    assert admin.post("/v1/runs", json=job(), headers=key).json()["id"] != id


def test_runs_are_filtered(acme, admin):
    done, waiting = acme.ended().run_id, acme.ended(REVIEW).run_id
    assert acme.ids("/v1/runs", agent="doer") == [waiting, done]
    assert acme.ids("/v1/runs", agent="nobody") == []
    assert acme.ids("/v1/runs", state="end_turn") == [done]
    assert acme.ids("/v1/runs", state="end_turn", agent="nobody") == []
    assert admin.ids("/v1/runs", state="review_required", tenant=acme.tenant) == [waiting]


def test_a_live_state_is_a_filter(service, acme):
    id = acme.submit(held(acme.name))
    until(lambda: service.world.seen("began", id))
    assert acme.ids("/v1/runs", state="executing") == [id]
    assert acme.ids("/v1/runs", state="waiting") == []
    service.world.open(acme.name)


def test_paging_skips_and_repeats_nothing_while_others_submit(acme):
    before = [acme.submit() for _ in range(12)]
    pages = acme.pages("/v1/runs", limit=3)
    seen = [next(pages)]
    with ThreadPoolExecutor(3) as pool:
        submits = [pool.submit(acme.submit) for _ in range(12)]
        submits[0].result()
        seen += pages

    assert [len(page) for page in seen] == [3, 3, 3, 3]
    assert [run["id"] for page in seen for run in page] == before[::-1]
    everything = before + [submit.result() for submit in submits]
    assert sorted(acme.ids("/v1/runs", limit=5)) == sorted(everything)


def test_usage_counts_endings_resolutions_and_spend(acme, admin):
    acme.ended(LOOK, LOOK)
    packet = acme.ended(LOOK, REVIEW)
    acme.post(f"/v1/handoffs/{packet.id}/resolve", json={"resolution": "close"})

    (row,) = acme.get("/v1/usage").json()["items"]
    assert (row["tenant"], row["agent"]) == (acme.tenant, "doer")
    assert row["endings"] == {"end_turn": 1, "review_required": 1}
    assert row["resolutions"] == {"review_required": {"close": 1}}
    assert (row["usd"], row["model_usd"], row["tool_usd"], row["retry_usd"]) == (0.03, 0, 0.03, 0)
    assert row in admin.get("/v1/usage?agent=doer").json()["items"]
    assert acme.get(f"/v1/usage?month={packet.ended_at:%Y-%m}").json()["items"] == [row]
    for nothing in ("month=1999-01", "agent=nobody"):
        assert acme.get(f"/v1/usage?{nothing}").json() == {"items": [], "next_cursor": None}
