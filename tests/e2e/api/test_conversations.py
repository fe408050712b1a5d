"""Messages, attachments and the log."""

import base64
import io

import pytest
from PIL import Image

from tests.e2e.api.service import LOOK, REVIEW, held, job, problem
from tests.support.processes import PATIENCE_S, until


def send(caller, run_id, text, **headers):
    return caller.post(f"/v1/runs/{run_id}/messages", json={"text": text}, headers=headers)


def heard(service, run_id):
    return [(entry["by"], entry["text"]) for entry in service.history(run_id, "heard")]


def picture():
    Image.new("RGB", (3, 2)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_a_message_steers_a_live_run_once_for_each_key(service, acme):
    id, key = acme.submit(held(acme.name)), {"Idempotency-Key": "m-1"}
    until(lambda: service.world.seen("began", id))
    for _ in range(2):
        response = send(acme, id, "be brief", **key)
        assert (response.status_code, response.json()) == (202, {"id": id, "waits_on": None})
    assert problem(send(acme, id, "be long", **key)) == (409, "key_reused")
    service.world.open(acme.name)
    assert service.client.run(id).wait(PATIENCE_S).ok
    assert heard(service, id) == [(acme.name, "be brief")]


def test_a_message_reopens_a_finished_run(service, acme):
    first = acme.ended(LOOK, limits={"max_rounds": 1})
    send(acme, first.run_id, "go on").raise_for_status()
    assert service.client.run(first.run_id).wait(PATIENCE_S).output == "finished"


def test_a_message_undoes_no_stop_that_its_sender_had_not_seen(service, acme, admin):
    def send_as_of(version):
        return acme.post(f"{path}/messages", json={"text": "go on", "seen_version": version})

    id = acme.submit(["pay", {"before": acme.name}])
    path = f"/v1/runs/{id}"
    until(lambda: service.world.seen("began", id))
    seen = acme.get(path).json()["version"]
    admin.post(f"{path}/cancel")
    assert acme.get(path).json()["stopping_by"] == admin.name
    assert problem(send(acme, id, "go on")) == (409, "stopped")

    service.world.open(acme.name)
    assert service.client.run(id).wait(PATIENCE_S).reason == "user_cancel"
    assert problem(send_as_of(seen)) == (409, "stopped")
    assert send_as_of(acme.get(path).json()["version"]).status_code == 202
    assert service.client.run(id).wait(PATIENCE_S).ok


def test_a_submitters_message_is_no_approval(service, acme):
    packet = acme.ended(REVIEW)
    with service.caller("submit", acme.tenant) as submitter:
        assert send(submitter, packet.run_id, "approved").json()["waits_on"] == packet.id
    assert service.client.run(packet.run_id).packet() == packet
    acme.post(f"/v1/handoffs/{packet.id}/resolve", json={"resolution": "reject"})
    service.client.run(packet.run_id).wait(PATIENCE_S)
    assert heard(service, packet.run_id) == [(submitter.name, "approved")]
    assert not service.world.seen("effect", packet.run_id)


def test_a_message_needs_text_and_a_root(acme):
    packet = acme.ended(agent="boss")
    assert problem(send(acme, packet.run_id, " ")) == (422, "invalid_message")
    assert problem(send(acme, packet.actions[0].child_id, "hi")) == (409, "not_a_root")


def test_an_attachment_arrives_whole_even_in_wrapped_base64(service, acme):
    file = {"name": "box.png", "data": base64.encodebytes(picture()).decode()}
    id = acme.submit(attachments=[file])
    (kept,) = service.history(id)[0]["attachments"]
    assert (kept["name"], kept["media_type"], kept["width"]) == ("box.png", "image/png", 3)
    stored = service.server.redis.hget(service.key("files", id), kept["digest"])
    assert base64.b64decode(stored) == picture()


def test_an_attachment_is_never_a_path_nor_past_a_limit(acme, tmp_path):
    (path := tmp_path / "box.png").write_bytes(picture())
    good = {"data": base64.b64encode(picture()).decode()}
    path_in_base64 = base64.b64encode(bytes(path)).decode()
    for file in (str(path), {"path": str(path)}, {"data": str(path)}, {"data": path_in_base64}):
        assert problem(acme.post("/v1/runs", json=job(attachments=[file])))[0] == 422
    assert problem(acme.post("/v1/runs", json=job(attachments=[good] * 21)))[0] == 422
    tight = job(attachments=[good], limits={"max_payload_bytes": 64})
    assert problem(acme.post("/v1/runs", json=tight)) == (413, "too_large")
    assert acme.ids("/v1/runs") == []


def test_the_log_is_read_by_position(service, acme):
    id = acme.ended(LOOK, ["nap", {"seconds": 0}]).run_id
    run, path = service.client.run(id), f"/v1/runs/{id}/log"
    whole = [entry for page in acme.pages(path, limit=7) for entry in page]
    assert [entry["cursor"] for entry in whole] == [entry.cursor for entry in run.log()]
    assert list(map(len, acme.pages(path, limit=len(whole)))) == [len(whole)]
    assert list(acme.pages(path, last=3, limit=1)) == [whole[-3:]]
    (before,) = acme.pages(path, last=2, before="2-1")
    assert before == [entry.model_dump(mode="json") for entry in run.log(last=2, before="2-1")]

    (terms,) = (entry["data"] for entry in whole if entry["kind"] == "started")
    assert "limits" in terms
    assert not {"instructions", "models"} & set(terms)


def test_a_page_of_the_log_is_limited_by_its_size(service, acme):
    id = acme.ended(
        *(["sprawl", {"chars": 3_500_000 + n}] for n in range(3)), agent="shipper"
    ).run_id
    path, whole = f"/v1/runs/{id}/log", service.client.run(id).log()
    first, second = acme.pages(path, limit=200)
    assert [entry["cursor"] for entry in first + second] == [entry.cursor for entry in whole]
    assert problem(acme.get(path, params={"last": 200})) == (413, "too_large")


@pytest.mark.parametrize("query", ["cursor=x", "cursor=1.0&last=1", "before=9-9", "last=0"])
def test_a_bad_position_is_refused(acme, query):
    assert problem(acme.get(f"/v1/runs/{acme.submit()}/log?{query}"))[0] == 422
