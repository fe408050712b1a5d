"""A run's trace, timeline and values, over HTTP."""

from tests.e2e.api.service import LOOK, problem


def test_a_trace_comes_in_pages_and_names_its_values(acme):
    path = f"/v1/runs/{acme.ended(LOOK).run_id}"
    first = acme.get(f"{path}/trace", params={"limit": 1}).json()
    rest = acme.get(f"{path}/trace", params={"cursor": first["next_cursor"]}).json()
    rows = first["items"] + rest["items"]
    assert [row["kind"] for row in rows] == ["model", "tool", "model", "ending"]
    assert rest["next_cursor"] is None

    name = rows[1]["values"]["result"]["name"]
    assert acme.get(f"{path}/values/{name}").json()["content"] == rows[1]["result"]
    assert problem(acme.get(f"{path}/values/9-9.result")) == (404, "no_such_value")
    lanes = acme.get(f"{path}/timeline").json()["lanes"]
    assert [lane["kind"] for lane in lanes] == ["queue", "model", "tool"]
