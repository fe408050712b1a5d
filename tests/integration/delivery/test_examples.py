"""The examples, each run as its docstring says."""

import sys

import httpx2
import pytest

from tests.integration.delivery.receiver import SECRET
from tests.support.processes import Fleet, Process, RedisServer, free_port, until

pytestmark = pytest.mark.xdist_group("delivery-examples")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("shop"), free_port()
    server = RedisServer(folder / "redis", fsync="no")
    url = f"http://127.0.0.1:{port}"
    with (
        Fleet(server, folder, app="examples/refunds.py") as shop,
        httpx2.Client(base_url=url) as http,
    ):

        def run(name, command):
            process = Process([sys.executable, *command.split()], folder / f"{name}.log", shop.env)
            shop.processes.append(process)
            return process

        shop.processes.append(server)
        shop.env |= {"PACKET_SECRET": SECRET, "BACKEND_URL": url}
        api = run("api", f"-m uvicorn examples.backend:api --port {port}")
        shop.tasks = run(
            "tasks", "-m celery -A examples.backend:tasks worker -Q shop -P solo -l info"
        )
        shop.consumer = run("consumer", "examples/consumer.py")
        shop.start()
        until(lambda: "Uvicorn running" in api.log, "the backend")
        shop.http = http
        yield shop


def open_ticket(shop, id, usd):
    ticket = {"id": id, "text": "It came broken.", "order_id": "1234", "usd": usd}
    return shop.client.run(shop.http.post("/tickets", json=ticket).json()["run_id"])


def await_status(shop, run, status):
    until(lambda: shop.http.get(f"/tickets/{run.id}").json() == {"status": status}, status)


@pytest.mark.long
def test_the_backend_hears_by_webhook_and_by_its_own_task(shop):
    run = open_ticket(shop, "small", usd=20)
    await_status(shop, run, "end_turn")
    until(lambda: f"Run {run.id}: The ticket is dealt with." in shop.tasks.log, "the task")
    assert open_ticket(shop, "small", usd=20).id == run.id


@pytest.mark.long
def test_the_consumer_hears_only_of_what_needs_a_person(shop):
    run = open_ticket(shop, "large", usd=500)
    await_status(shop, run, "review_required")
    review = run.wait(timeout=30)
    shop.client.resolve(review.id, "approve", by="on-call")
    await_status(shop, run, "end_turn")
    paged = until(lambda: shop.consumer.log, "the consumer")
    assert paged == f"{review.id} review_required: needs one of approve, reject, close\n"


@pytest.mark.long
def test_the_backend_refuses_a_packet_that_is_not_signed(shop):
    assert shop.http.post("/packets", json={}).status_code == 401
