from tests.e2e.api.service import LOOK, REVIEW, problem


def test_a_tenant_reads_its_trend_and_pages_through_its_endings(acme, admin):
    packets = [acme.ended(turn) for turn in (LOOK, REVIEW, LOOK)]
    admin.ended(LOOK)

    trend = acme.get("/v1/trend?period=7d").json()
    assert trend["current"]["by_reason"] == {"end_turn": 2, "review_required": 1}
    assert (len(trend["steps"]), trend["tenants"]) == (7, [])
    assert acme.tenant in [share["name"] for share in admin.get("/v1/trend").json()["tenants"]]
    span = {name: trend["current"][name] for name in ("since", "until")}
    listed = [each for page in acme.pages("/v1/endings", limit=2, **span) for each in page]
    assert [each["packet_id"] for each in listed] == [packet.id for packet in reversed(packets)]
    for path in ("/v1/trend", "/v1/endings"):
        assert problem(acme.get(path, params={"tenant": "default"})) == (403, "forbidden")
    assert problem(acme.get("/v1/trend?period=1y")) == (422, "invalid_period")
