from tests.e2e.api.service import job, problem


def test_a_job_brings_tags_and_a_start_and_is_found_within_its_tenant(service, acme, admin):
    ticket = service.new_name()
    history = [{"role": "user", "content": "Hello"}]
    terms = {"prompt": "Where is Order 1234?", "tags": {"ticket": ticket, "shop": "a:b"}}
    ours = acme.submit(**terms, history=history, start_at="2100-01-01T09:00:00+01:00")
    theirs = admin.ended(**terms).run_id
    acme.ended(prompt="Where is order 5678?")

    info = acme.get(f"/v1/runs/{ours}").json()
    assert (info["state"], info["start_at"]) == ("waiting", "2100-01-01T08:00:00Z")
    assert (info["tags"], service.history(ours)[0]["history"]) == (terms["tags"], history)
    tags = [f"ticket:{ticket}", "shop:a:b"]
    assert acme.ids("/v1/runs", tag=tags) == acme.ids("/v1/runs", q="ORDER 12") == [ours]
    assert admin.ids("/v1/runs", tag=tags, since=info["created_at"], limit=1) == [theirs, ours]
    assert acme.ids("/v1/runs", until=info["created_at"]) == []
    assert acme.post(f"/v1/runs/{ours}/cancel").json()["cancelled"]


def test_bad_filters_and_jobs_are_told_apart(acme):
    assert problem(acme.get("/v1/runs?tag=ticket")) == (422, "invalid_tags")
    assert problem(acme.get("/v1/runs?q=")) == (422, "invalid_filter")
    assert problem(acme.get("/v1/runs?since=monday")) == (422, "invalid_time")
    assert problem(acme.post("/v1/runs", json=job(model="fast"))) == (422, "no_such_model")
