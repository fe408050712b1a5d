"""Wherever a round runs its users' code, it does so in a lane."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from roundsman.core import log
from roundsman_worker.workplace import Round

CRASHES_TO_SUSPECT = 2


def lane(round: Round) -> AbstractAsyncContextManager[None]:
    """A run that keeps losing workers goes alone, so that the next crash has one suspect."""
    if round.lease.header.crashes >= CRASHES_TO_SUSPECT:
        return _alone(round)
    lanes = round.place.lanes
    return _after_a_suspect(round) if lanes.closed else lanes


@asynccontextmanager
async def _alone(round: Round) -> AsyncIterator[None]:
    await round.save()
    async with round.place.lanes.alone():
        round.add(log.Isolated())
        await round.save()
        yield


@asynccontextmanager
async def _after_a_suspect(round: Round) -> AsyncIterator[None]:
    await round.save()  # the suspect may kill this worker
    async with round.place.lanes:
        yield
