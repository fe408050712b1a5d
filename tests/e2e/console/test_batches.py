import re

from tests.support.processes import PATIENCE_S


def stopped_batch(console):
    jobs = [{"prompt": f"<b>Job {n}</b>", "data": [("echo", {"text": "a"})]} for n in range(3)]
    batch = console.client.submit_batch("support", jobs, max_cost_usd=0.01, tenant=console.tenant)
    return batch, batch.wait(PATIENCE_S).packet_id


def test_a_stopped_batch_is_one_handoff_and_is_resumed_on_its_page(console):
    (batch, packet_id), ann = stopped_batch(console), console.visitor()
    listed = ann.get("/").text
    assert re.findall(r"/packets/([\w-]+)", listed) == [packet_id]
    assert "A batch of support is out of money" in listed

    page = ann.get(f"/packets/{packet_id}").text
    assert re.findall(r'name="max_cost_usd:resume" value="(.*?)"', page) == ["0.02"]
    ann.send_form(f"/packets/{packet_id}", verb="resume", **{"max_cost_usd:resume": "0.03"})
    assert batch.wait(PATIENCE_S).by_reason == {"end_turn": 3}


def test_a_batchs_page_shows_it_raises_its_cap_and_cancels_it(console):
    (batch, _), ann = stopped_batch(console), console.visitor()
    path = f"/batches/{batch.id}"
    assert "1 of 3 jobs ended" in ann.get("/batches").text
    assert "&lt;b&gt;Job 2" in ann.get(path).text

    refused = ann.send_form(path, verb="resume", **{"max_cost_usd:resume": "lots"})
    assert (refused.status_code, 'value="lots"' in refused.text) == (422, True)
    assert console.visitor("submit").send_form(path, verb="resume").status_code == 403
    ann.send_form(path, verb="resume", **{"max_cost_usd:resume": "0.02"})
    assert batch.wait(PATIENCE_S).live == 1
    assert "Resumed 0 runs" in ann.send_form(path, verb="retry").text
    ann.send_form(path, verb="cancel")
    assert batch.wait(PATIENCE_S).by_reason == {"end_turn": 2, "user_cancel": 1}

    console.tenant = "another"
    assert console.visitor().get(path).status_code == 404
