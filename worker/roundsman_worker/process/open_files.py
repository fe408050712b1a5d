"""Shares out the limit on open files, so that tools cannot take what the worker itself needs.

The soft limit is set a little below the most that is allowed. The descriptors in between are the
reserve: the limit is lifted only for the moment in which the worker opens something of its own.
"""

import asyncio
import errno
import os
import resource
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from importlib.machinery import FileFinder, SourceFileLoader
from pathlib import Path
from typing import ParamSpec, TypeVar

import psutil
from kombu.utils import eventio

from roundsman.core.errors import SetupError
from roundsman.runtime.logs import get_logger
from roundsman_worker.models.interface import ModelError, OnDelta, Provider, Reply, Request
from roundsman_worker.tools.call_threads import current_call

P = ParamSpec("P")
T = TypeVar("T")

MAX_OPEN_FILES = 65_536
RESERVE = 48
WORKER_FILES = 32
"""The files for connections to the store and the broker, and for what a lifespan may open."""
FILES_PER_ROUND = 2
"""The files for a model's connection, which stays open, and for a tool's."""
LOW_WATER = 4
MODEL_CALLS_ON_RESERVE = 8
RETRY_S = 0.25

_STORE_CLIENTS = ("redis", "kombu", "amqp")


@dataclass
class _Call:
    """One try at a model call."""

    may_use_reserve: bool
    ran_out: bool = False
    """Whether it found no free descriptor. The SDKs' errors do not say why a connect failed."""


_model_call: ContextVar[_Call | None] = ContextVar("attempt", default=None)
_limit_lock = threading.RLock()

logger = get_logger(__name__)


def reserve_open_files(slots: int) -> int:
    """Raise the limit and set the reserve aside. Return how many of the slots there is room for."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return slots
    taken = RESERVE + WORKER_FILES + int(psutil.Process().num_fds())
    room, wanted = (limit - taken) // FILES_PER_ROUND, taken + slots * FILES_PER_ROUND
    if room < 1:
        raise SetupError(f"The limit on open files is {limit}. Raise it (ulimit -n) to {wanted}.")
    if room < slots:
        logger.warning("too few open files for all slots", slots=room, limit=limit, wanted=wanted)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit - RESERVE, hard))
    _patch_to_use_reserve()
    return min(slots, room)


def _patch_to_use_reserve() -> None:
    """Patch the standard library to use the reserve, since no store or model client has a hook."""
    new_socket = with_reserve(socket.socket.__init__, _is_for_the_worker)
    socket.socket.__init__ = new_socket  # type: ignore[method-assign]
    # kombu needs these two as well, each time that it connects.
    socket.socketpair = with_reserve(socket.socketpair, _is_for_the_worker)
    if eventio.epoll:
        eventio.epoll = with_reserve(eventio.epoll, _is_for_the_worker)
    # Name look-ups, and what is loaded on first use, close at once what they open. Any may borrow.
    for owner, name in (
        (socket, "getaddrinfo"),
        (FileFinder, "find_spec"),
        (SourceFileLoader, "get_data"),
        (Path, "read_text"),
    ):
        setattr(owner, name, with_reserve(getattr(owner, name)))


def are_exhausted() -> bool:
    """Whether the process has next to no descriptors left, apart from the reserve."""
    with ExitStack() as opened:
        try:
            for _ in range(LOW_WATER):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            return error.errno in (errno.EMFILE, errno.ENFILE)
    return False


def with_reserve(
    open_one: Callable[P, T], is_allowed: Callable[[], bool] = lambda: True
) -> Callable[P, T]:
    """Make a function try again with the reserve, if it fails for lack of a descriptor."""

    @wraps(open_one)
    def opener(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return open_one(*args, **kwargs)
        except OSError as error:
            # A look-up that cannot open its files says that the name is unknown.
            is_short = error.errno == errno.EMFILE or (
                isinstance(error, socket.gaierror) and are_exhausted()
            )
            if not is_short:
                raise
            if not is_allowed():
                _note_ran_out(error)
                raise
        with _limit_lock:
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            with suppress(ValueError, OSError):  # a tool has raised the limit itself
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft + RESERVE, hard))
            try:
                return open_one(*args, **kwargs)
            except OSError as error:
                _note_ran_out(error)
                raise
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))

    return opener


def _note_ran_out(error: OSError) -> None:
    if error.errno == errno.EMFILE and (call := _model_call.get()):
        call.ran_out = True


def _is_for_the_worker() -> bool:
    if (call := _model_call.get()) and call.may_use_reserve:
        return True
    stack = traceback.walk_stack(sys._getframe())
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in stack)
    return current_call.get() is None and any(each in _STORE_CLIENTS for each in packages)


class ProviderWithReserve:
    """A `Provider` that retries a call which found no free descriptor, using the reserve."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._reserve_slots = asyncio.Semaphore(MODEL_CALLS_ON_RESERVE)

    async def ask(self, request: Request, on_delta: OnDelta) -> Reply:
        if reply := await self._try(request, on_delta, _Call(may_use_reserve=False)):
            return reply
        async with self._reserve_slots:
            while not (reply := await self._try(request, on_delta, _Call(may_use_reserve=True))):
                await asyncio.sleep(RETRY_S)
            return reply

    async def _try(self, request: Request, on_delta: OnDelta, call: _Call) -> Reply | None:
        """Make the call. Return None if it was not sent, for lack of a descriptor."""
        token = _model_call.set(call)
        try:
            return await self._provider.ask(request, on_delta)
        except ModelError as error:
            if call.ran_out and error.kind == "unavailable" and not error.billed:
                return None
            raise
        finally:
            _model_call.reset(token)
