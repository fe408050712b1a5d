"""Lets a run that is suspected of killing workers run its code with no neighbours."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Lanes:
    """Entering it with `async with` takes a lane beside others."""

    def __init__(self) -> None:
        self._entrance = asyncio.Lock()
        self._empty = asyncio.Event()
        self._inside = 0

    @property
    def closed(self) -> bool:
        return self._entrance.locked()

    async def __aenter__(self) -> None:
        if self.closed:
            await self._entrance.acquire()
            self._entrance.release()
        self._inside += 1

    async def __aexit__(self, *_: object) -> None:
        self._inside -= 1
        if not self._inside:
            self._empty.set()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        async with self._entrance:
            if self._inside:
                self._empty.clear()
                await self._empty.wait()
            yield
