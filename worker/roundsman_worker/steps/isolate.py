"""Wherever a round runs its users' code, it does so in a lane."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from roundsman.core import log
from roundsman_worker.workplace import Round

CRASHES_TO_SUSPECT = 2


@asynccontextmanager
async def lane(round: Round) -> AsyncIterator[None]:
    """A run that keeps losing workers goes alone, so that the next crash has one suspect."""
    lanes, suspect = round.place.lanes, round.lease.header.crashes >= CRASHES_TO_SUSPECT
    if suspect or lanes.closed:
        await round.save()
    async with lanes.alone() if suspect else lanes.together():
        if suspect:
            round.add(log.Isolated())
            await round.save()
        yield
