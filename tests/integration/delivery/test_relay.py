import asyncio
import time

import pytest

from roundsman.store.store import Store
from roundsman_dispatcher.delivery.relay import OutboxRelay


@pytest.fixture
def server(own_server):
    return own_server


def test_a_cancel_stops_it_at_any_moment(outbox):
    async def stops(store, steps):
        task = asyncio.create_task(OutboxRelay(store, outbox.settings).run_forever())
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task], timeout=5)
        return task.cancelled()

    async def check():
        store = Store.open(outbox.settings)
        for steps in range(8):
            assert await stops(store, steps)
        await store.close()

    asyncio.run(check())


def test_it_goes_on_after_the_store_was_down(outbox, receiver, server):
    outbox.subscribe(receiver.sink)
    with outbox.relaying():
        outbox.post()
        outbox.await_empty(receiver.sink)
        server.kill()
        time.sleep(1)  # longer than the client's own retries
        server.start()
        (packet,) = outbox.post()
        outbox.await_empty(receiver.sink)
    assert packet.id in receiver.ids()
