"""A server's open sessions: few enough, and none idle for long."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager

from roundsman_worker.tools.mcp.session import Session


class Pool:
    def __init__(self, size: int, idle_s: float) -> None:
        self._size, self._idle_s = size, idle_s
        self._sessions: dict[Session, Hashable] = {}
        """Each with its owner, the longest unused first. One counts until it has closed."""
        self._waiting = 0
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def session(self, owner: Hashable, open: Callable[[], Session]) -> AsyncIterator[Session]:
        """Requests of one owner share a session."""
        while (session := self._find(owner) or self._add(owner, open)) is None:
            await self._await_room()
        self._sessions[session] = self._sessions.pop(session)
        session.users += 1
        session.keep_open()
        try:
            yield session
        finally:
            session.users -= 1
            if not session.users:
                session.close(after_s=0 if session.retired else self._idle_s)
                self._announce()

    async def close(self) -> None:
        for session in self._sessions:
            session.close()
        await asyncio.gather(*(session.task for session in self._sessions))

    def _find(self, owner: Hashable) -> Session | None:
        return next((s for s, of in self._sessions.items() if of == owner and s.is_usable), None)

    def _add(self, owner: Hashable, open: Callable[[], Session]) -> Session | None:
        def forget(_: object) -> None:
            del self._sessions[session]
            self._announce()

        if len(self._sessions) >= self._size:
            return None
        session = open()
        self._sessions[session] = owner
        session.task.add_done_callback(forget)
        return session

    async def _await_room(self) -> None:
        idle = [s for s in self._sessions if not (s.users or s.is_closing)]
        if idle and sum(s.is_closing for s in self._sessions) <= self._waiting:
            idle[0].close()
        self._waiting += 1
        try:
            await self._changed.wait()
        finally:
            self._waiting -= 1

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
