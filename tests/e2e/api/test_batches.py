from tests.e2e.api.service import LOOK, REVIEW, problem
from tests.support.processes import PATIENCE_S


def batch(*turns, count=3, **fields):
    jobs = [{"prompt": f"go {n}", "data": list(turns)} for n in range(count)]
    return {"agent": "doer", "jobs": jobs, "max_cost_usd": 5, **fields}


def test_a_batch_is_submitted_once_and_read_in_pages(service, acme):
    first, again = (
        acme.post("/v1/batches", json=batch(LOOK), headers={"Idempotency-Key": "k"}) for _ in "ab"
    )
    id, path = first.json()["id"], first.headers["Location"]
    assert (first.status_code, again.json()["id"], acme.ids("/v1/batches")) == (202, id, [id])
    service.client.batch(id).wait(PATIENCE_S)

    assert acme.get(path).json()["by_reason"] == {"end_turn": 3}
    pages = acme.pages(f"{path}/jobs", limit=2)
    prompts = [[job["packet"]["prompt"] for job in page] for page in pages]
    assert prompts == [["go 0", "go 1"], ["go 2"]]
    assert acme.post(f"{path}/resume", json={"max_cost_usd": 6}).json()["max_cost_usd"] == 6
    assert acme.post(f"{path}/retry-failed").json() == {"resolved": [], "skipped": {}}


def test_only_its_tenant_sees_it_and_only_on_call_staff_give_it_money(service, acme):
    path = acme.post("/v1/batches", json=batch(REVIEW, count=1)).headers["Location"]
    with service.caller("admin", service.new_name()) as other:
        assert other.ids("/v1/batches") == []
        for answer in (other.get(path), other.get(f"{path}/jobs"), other.post(f"{path}/cancel")):
            assert problem(answer) == (404, "no_such_batch")
        assert problem(other.post("/v1/batches", json=batch(tenant=acme.tenant)))[0] == 403
    with service.caller("submit", acme.tenant) as backend:
        assert problem(backend.post(f"{path}/resume", json={"max_cost_usd": 9}))[0] == 403
        assert backend.post(f"{path}/cancel").json()["cancelled"]


def test_a_bad_job_is_named_and_an_attachment_is_never_a_path(acme):
    for bad, where in (({"prompt": ""}, "jobs[1]"), ({"attachments": ["a.png"]}, "jobs.1")):
        answer = acme.post(
            "/v1/batches", json=batch(jobs=[{"prompt": "go"}, {"prompt": "go"} | bad])
        )
        assert (problem(answer)[0], where in answer.json()["detail"]) == (422, True)
    assert acme.ids("/v1/runs") == []
