"""Counts the round trips that this process makes to Redis."""

from contextlib import contextmanager
from unittest.mock import patch

from roundsman.store.redis.routing import Router


@contextmanager
def counted_round_trips():
    """A list that gets the commands of each batch, as it is sent."""
    trips, execute = [], Router.execute

    async def counting(router, batch):
        trips.append(batch.commands)
        return await execute(router, batch)

    with patch.object(Router, "execute", counting):
        yield trips
