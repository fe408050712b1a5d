import pytest
import standardwebhooks

from roundsman import Packet, Webhook
from roundsman_dispatcher.delivery import relay
from tests.integration.delivery.receiver import PRIVATE_PATH, SECRET, Receiver
from tests.support.processes import free_port, until


@pytest.fixture(autouse=True)
def subscribed(outbox, receiver):
    outbox.subscribe(receiver.sink)


def test_the_body_is_the_packet_and_the_library_verifies_it(outbox, receiver):
    with outbox.relaying():
        (packet,) = outbox.post()
        outbox.await_empty(receiver.sink)
    (post,) = receiver.posts
    verified = standardwebhooks.Webhook(SECRET).verify(post.body, post.headers)
    assert (post.id, Packet.model_validate(verified)) == (packet.id, packet)
    assert post.headers["content-type"] == "application/json"


@pytest.mark.parametrize("status", [302, 307, 410, 503])
def test_any_answer_but_success_is_tried_again_under_the_same_id(outbox, receiver, status):
    receiver.answer = lambda request: status
    (packet,) = outbox.post()
    with outbox.relaying():
        assert outbox.error_of(receiver.sink) == f"HTTP {status}"
        receiver.answer = lambda request: 200
        outbox.await_empty(receiver.sink)
    assert set(receiver.ids()) == {packet.id}
    assert outbox.health(receiver.sink).error is None


@pytest.mark.parametrize("secret", ["", "whsec_", "whsec_not base64!", "whsec_abcde"])
def test_nothing_is_sent_without_a_sound_secret(outbox, receiver, monkeypatch, secret):
    monkeypatch.setenv("HOOK_SECRET", secret)
    outbox.post()
    with outbox.relaying():
        error = outbox.error_of(receiver.sink)
    assert error in (
        "HOOK_SECRET is not set on the dispatcher",
        "HOOK_SECRET must be whsec_ and then base64",
    )
    assert (receiver.posts, outbox.health(receiver.sink).waiting) == ([], 1)


def test_a_dead_receiver_is_told_of_without_its_path(outbox, caplog):
    sink = Webhook(f"http://127.0.0.1:{free_port()}{PRIVATE_PATH}", "HOOK_SECRET")
    outbox.subscribe(sink)
    outbox.post()
    with outbox.relaying():
        assert outbox.error_of(sink) == "Connection refused"
    assert "delivery failed" in caplog.text
    assert PRIVATE_PATH not in str([vars(record) for record in caplog.records])


def test_the_deadline_covers_a_reply_that_trickles(outbox, receiver, monkeypatch):
    def trickle(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nx-slow: ")
        while not receiver.closed.wait(0.02):
            request.wfile.write(b"z")

    monkeypatch.setattr(relay, "DEADLINE_S", 0.3)
    receiver.answer = trickle
    outbox.post()
    with outbox.relaying():
        assert outbox.error_of(receiver.sink) == "no answer in time"


def test_the_body_of_a_reply_is_not_waited_for(outbox, receiver):
    def never_finish(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 1000000000000\r\n\r\n")
        receiver.closed.wait()

    receiver.answer = never_finish
    (packet,) = outbox.post()
    with outbox.relaying():
        outbox.await_empty(receiver.sink)
    assert receiver.ids() == [packet.id]


def test_a_backlog_drains_while_another_sink_hangs(outbox, receiver, monkeypatch):
    monkeypatch.setattr(relay, "DEADLINE_S", 60)
    with Receiver() as hanging:
        hanging.answer = hanging.hang
        outbox.subscribe(hanging.sink, receiver.sink)
        packets = outbox.post(200)
        with outbox.relaying():
            outbox.await_empty(receiver.sink)
            until(lambda: len(hanging.posts) >= relay.BATCH)
            assert (len(hanging.posts), outbox.health(hanging.sink).waiting) == (relay.BATCH, 200)
    assert sorted(receiver.ids()) == sorted(packet.id for packet in packets)
