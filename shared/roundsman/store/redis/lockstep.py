"""Lets blocking coroutines share round trips, as tasks on an event loop do through a `Batcher`."""

import types
from collections.abc import Coroutine, Generator, Sequence
from contextvars import ContextVar
from itertools import islice
from typing import Any, TypeVar

from roundsman.store.redis.batching import MAX_COMMANDS
from roundsman.store.redis.routing import Batch, Router

T = TypeVar("T")

_stepping: ContextVar[Router | None] = ContextVar("stepping", default=None)
"""The router whose `together` is running the current coroutine, if any."""


class LockstepRouter(Router):
    """A router for blocking sockets, which can merge the batches of several coroutines."""

    async def execute(self, batch: Batch) -> list[Any]:
        if _stepping.get() is self:
            return await _hand_over(batch)
        return await super().execute(batch)

    async def together(self, works: Sequence[Coroutine[Any, Any, T]]) -> list[T | BaseException]:
        """Run each up to its next command, send those as one, and repeat. Errors are returned."""
        outcomes: dict[int, T | BaseException] = {}
        replies: dict[int, list[Any] | None] = dict.fromkeys(range(len(works)))
        while replies:
            batches: dict[int, Batch] = {}
            for number, reply in replies.items():
                token = _stepping.set(self)
                try:
                    batches[number] = works[number].send(reply)
                except StopIteration as done:
                    outcomes[number] = done.value
                except Exception as error:
                    outcomes[number] = error
                finally:
                    _stepping.reset(token)
            merged = iter(await self._execute_all(list(batches.values())))
            replies = {n: list(islice(merged, len(each.commands))) for n, each in batches.items()}
        return [outcomes[number] for number in range(len(works))]

    async def _execute_all(self, batches: list[Batch]) -> list[Any]:
        """A reply for each command. After a failure, that is the error for all that are left."""
        commands = [command for batch in batches for command in batch.commands]
        durable, replies = any(batch.durable for batch in batches), []
        try:
            for start in range(0, len(commands), MAX_COMMANDS):
                replies += await self.execute(
                    Batch(commands[start : start + MAX_COMMANDS], durable)
                )
        except Exception as error:
            replies += [error] * (len(commands) - len(replies))
        return replies


@types.coroutine
def _hand_over(batch: Batch) -> Generator[Batch, list[Any], list[Any]]:
    """Suspend, until `together` has the batch's replies."""
    return (yield batch)
