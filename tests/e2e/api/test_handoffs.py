from concurrent.futures import ThreadPoolExecutor

from tests.e2e.api.service import LOOK, REVIEW, problem
from tests.support.processes import PATIENCE_S, until


def resolve(caller, packet, resolution, **details):
    body = {"resolution": resolution, **details}
    return caller.post(f"/v1/handoffs/{packet.id}/resolve", json=body)


def out_of_rounds(caller):
    return caller.ended(LOOK, limits={"max_rounds": 1})


def test_an_item_of_the_list_is_enough_to_act_on(service, acme):
    packet = acme.ended(REVIEW)
    (item,) = acme.get("/v1/handoffs").json()["items"]
    assert (item["run_id"], item["reason"]) == (packet.run_id, "review_required")
    assert acme.get(f"/v1/handoffs/{item['id']}").json() == packet.model_dump(mode="json")

    after = resolve(acme, packet, item["options"][0], by="someone else").json()
    assert (after["resolution"], after["resolved_by"]) == ("approve", acme.name)
    assert service.client.run(packet.run_id).wait(PATIENCE_S).ok
    assert acme.ids("/v1/handoffs") == []


def test_of_many_approvals_one_counts(service, acme):
    packet = acme.ended(REVIEW)
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: resolve(acme, packet, "approve"), range(6)))
    assert [problem(a) for a in answers if not a.is_success] == [(409, "handoff_closed")] * 5
    service.client.run(packet.run_id).wait(PATIENCE_S)
    assert len(service.world.seen("effect", packet.run_id)) == 1


def test_a_claim_keeps_others_out_until_it_is_released_or_taken_over(acme, admin):
    packet = acme.ended(REVIEW)
    claim, release = (f"/v1/handoffs/{packet.id}/{verb}" for verb in ("claim", "release"))

    assert acme.post(claim, json={"by": admin.name}).json()["claimed_by"] == acme.name
    assert acme.get("/v1/handoffs").json()["items"][0]["claimed_by"] == acme.name
    for refused in (admin.post(claim), admin.post(release), resolve(admin, packet, "close")):
        assert problem(refused) == (409, "claimed")
    assert admin.post(claim, json={"take_over": True}).json()["claimed_by"] == admin.name
    assert admin.post(release).json()["claimed_by"] is None
    assert resolve(acme, packet, "close").json()["final"]


def test_a_resolution_that_does_not_fit_says_why(service, acme):
    review, stopped = acme.ended(REVIEW), out_of_rounds(acme)
    assert problem(resolve(acme, review, "resume")) == (409, "not_an_option")
    assert problem(resolve(acme, review, "approve", action_id="x")) == (422, "no_such_action")
    assert problem(resolve(acme, review, "close", happened=True)) == (422, "invalid_resolution")
    assert problem(resolve(acme, stopped, "resume")) == (422, "limit_not_raised")
    assert resolve(acme, stopped, "resume", limits={"max_rounds": 5}).is_success
    assert service.client.run(stopped.run_id).wait(PATIENCE_S).ok


def test_handoffs_are_filtered_and_paged_even_as_they_close(acme):
    packets = [acme.ended(REVIEW), out_of_rounds(acme), acme.ended(REVIEW), acme.ended(REVIEW)]
    ids = [packet.id for packet in packets]
    assert acme.ids("/v1/handoffs", reason="max_rounds") == ids[1:2]
    assert acme.ids("/v1/handoffs", reason="review_required", limit=1) == [ids[0], *ids[2:]]
    assert acme.ids("/v1/handoffs", reason="max_rounds", agent="nobody") == []

    for packet, (item,) in zip(packets, acme.pages("/v1/handoffs", limit=1), strict=True):
        assert item["id"] == packet.id
        assert resolve(acme, packet, "close").is_success


def test_a_bulk_resolve_can_be_tried_first(service, acme):
    stopped, review = [out_of_rounds(acme), out_of_rounds(acme)], acme.ended(REVIEW)
    resume = {"resolution": "resume", "limits": {"max_rounds": 5}}

    tried = acme.post("/v1/handoffs/resolve", json=resume | {"dry_run": True}).json()
    assert tried["resolved"] == [packet.id for packet in stopped]
    assert list(tried["skipped"]) == [review.id]
    assert len(acme.ids("/v1/handoffs")) == 3

    assert acme.post("/v1/handoffs/resolve", json=resume).json() == tried
    assert all(service.client.run(packet.run_id).wait(PATIENCE_S).ok for packet in stopped)
    assert service.client.packet(stopped[0].id).resolved_by == acme.name


def test_a_bulk_resolve_keeps_to_the_ids_that_it_is_given(acme, admin):
    seen, unseen, theirs = acme.ended(REVIEW), acme.ended(REVIEW), admin.ended(REVIEW)
    for ids, resolved in [([], []), ([seen.id, theirs.id, seen.id], [seen.id])]:
        done = acme.post("/v1/handoffs/resolve", json={"resolution": "close", "ids": ids}).json()
        assert done["resolved"] == resolved
    assert list(done["skipped"]) == [theirs.id]
    assert acme.ids("/v1/handoffs") == [unseen.id]


def test_a_slip_in_a_bulk_resolve_does_not_widen_it(acme):
    packet = acme.ended(REVIEW)
    for slip in ({"agent": ""}, {"agnet": "x"}, {"dry_run": "yes"}, {"resolution": "approve"}):
        response = acme.post("/v1/handoffs/resolve", json={"resolution": "close"} | slip)
        assert problem(response) == (422, "invalid_request")
    assert acme.ids("/v1/handoffs") == [packet.id]


def test_a_resume_can_leave_the_failed_call_unmade(service, acme):
    packet = acme.ended(["leave_thread", {}], limits={"max_tool_errors": 1})
    assert packet.reason == "tool_exhausted"
    assert problem(resolve(acme, packet, "close", retry=False)) == (422, "invalid_resolution")
    assert resolve(acme, packet, "resume", retry=False).is_success
    after = service.client.run(packet.run_id).wait(PATIENCE_S)
    assert (after.reason, after.call_counts) == ("end_turn", packet.call_counts)


def test_a_call_says_why_it_waits_and_then_where_it_is_still_running(service, acme):
    def call_in(packet):
        return acme.get(f"/v1/handoffs/{packet.id}").json()["actions"][0]

    review = acme.ended(["ship", {"gate": acme.name}], agent="shipper")
    assert "approval" in call_in(review)["review_reason"]
    assert call_in(review)["arguments"] == {"gate": acme.name, "carrier": "post"}
    resolve(acme, review, "approve")

    unknown = service.client.run(review.run_id).wait(PATIENCE_S)
    assert call_in(unknown)["may_still_act"]
    refused = resolve(acme, unknown, "settle", happened=False)
    assert problem(refused) == (409, "still_running")
    assert call_in(unknown)["running_on"] in refused.json()["detail"]
    service.world.open(acme.name)
    until(lambda: not call_in(unknown)["may_still_act"])
    # It has returned a result by now, so it did happen.
    assert problem(resolve(acme, unknown, "settle", happened=False)) == (409, "not_an_option")
    assert resolve(acme, unknown, "settle", happened=True).is_success
