"""Times each feature on a fleet whose store has been filled."""

import asyncio
import io
import json
import os
import re
import shlex
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, redirect_stderr, redirect_stdout
from functools import partial
from string import Template
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import httpx2

from benchmarks.gauges import figure, print_table
from benchmarks.interfaces.agents import IDLE_AGENTS
from benchmarks.interfaces.features import APP, IN_ORDER, INTERFACES, REPEATABLE, Feature
from benchmarks.interfaces.filling import fill
from benchmarks.rig import PATIENCE_S, Rig, running_rig
from roundsman_kit.cli import app


class Timing(NamedTuple):
    ms: float
    blocked_ms: float
    """The longest that Redis spent on one command or script."""


Timings = dict[str, dict[str, Timing]]
"""By feature, then by interface."""


class User:
    """Someone with a client, an admin's token, a terminal and a console session."""

    def __init__(self, rig: Rig, web: httpx2.Client, names: dict[str, dict[str, str]]) -> None:
        self._rig, self._web, self._names = rig, web, names
        page = web.get("/console/runs").raise_for_status().text
        self._csrf = re.findall(r'name="csrf" value="(\w+)"', page)[0]

    def time(self, feature: Feature, repeats: int) -> dict[str, Timing]:
        """For each interface that has it: the quickest repeat, and the longest hold on Redis."""
        offered = (interface for interface in INTERFACES if getattr(feature, interface))
        uses = {interface: self._use(feature, interface) for interface in offered}
        return {name: self._best_of(use, repeats) for name, use in uses.items()}

    def _best_of(self, use: Callable[[], object], repeats: int) -> Timing:
        times, blocked = zip(*(self._timed(use) for _ in range(repeats)), strict=True)
        return Timing(min(times), max(blocked))

    def _use(self, feature: Feature, interface: str) -> Callable[[], object]:
        how, names = getattr(feature, interface), self._names[interface]
        if interface == "client":
            return partial(how, self._rig.fleet.client, SimpleNamespace(**names))
        through = {"http": self._http, "command": self._command, "console": self._console}
        return partial(through[interface], Template(how).substitute(names))

    def _timed(self, use: Callable[[], object]) -> Timing:
        self._rig.redis.slowlog_reset()
        began = time.perf_counter()
        use()
        ms = 1000 * (time.perf_counter() - began)
        slow: Any = self._rig.redis.slowlog_get(-1)
        return Timing(ms, max((each["duration"] / 1000 for each in slow), default=0))

    def _http(self, request: str) -> None:
        path, _, body = request.partition(" ")
        sent = {"json": json.loads(body)} if body else {}
        self._web.request("POST" if body else "GET", f"/v1{path}", **sent).raise_for_status()

    def _console(self, request: str) -> None:
        path, _, body = request.partition(" ")
        sent = {"data": json.loads(body) | {"csrf": self._csrf}} if body else {}
        self._web.request("POST" if body else "GET", f"/console{path}", **sent).raise_for_status()

    def _command(self, line: str) -> None:
        """In this process, since a command's start would hide the rest. An error is raised."""
        with (
            patch.dict(os.environ, self._rig.fleet.env, clear=True),
            patch("sys.stdin", io.StringIO()),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            app(shlex.split(line), standalone_mode=False)


@asynccontextmanager
async def signed_in(rig: Rig, names: dict[str, dict[str, str]]) -> AsyncIterator[User]:
    rig.redis.config_set("slowlog-log-slower-than", 1000)
    token = await rig.store.tokens.create("me", "admin")
    with httpx2.Client(
        base_url=f"http://127.0.0.1:{rig.fleet.port}",
        headers={"authorization": f"Bearer {token}"},
        timeout=PATIENCE_S,
        follow_redirects=True,
        trust_env=False,
    ) as web:
        web.post("/console/sign-in", data={"token": token}).raise_for_status()
        yield User(rig, web, names)


async def time_features(size: int, repeats: int, only: str = "") -> Timings:
    """`only` is a pattern for the names of the features that can be repeated."""
    async with running_rig(concurrency=256, app=APP, **{IDLE_AGENTS: str(size // 10)}) as rig:
        names = await fill(rig, size)
        rig.workers[0].stop()  # so that what a feature starts takes no CPU from the next
        async with signed_in(rig, names) as user:
            chosen = [(each, repeats) for each in REPEATABLE if re.search(only, each.name)]
            chosen += [(each, 1) for each in IN_ORDER]
            # In a thread, since a command may start an event loop of its own.
            return {each.name: await asyncio.to_thread(user.time, each, n) for each, n in chosen}


def print_comparison(small: Timings, large: Timings) -> None:
    def cell(name: str, interface: str) -> str:
        if interface not in large[name]:
            return ""
        few, many = small[name][interface].ms, large[name][interface].ms
        return f"{figure(many)} ({figure(many / few)}x)"

    def blocked(name: str) -> str:
        return f"{max(timing.blocked_ms for timing in large[name].values()):.0f}"

    rows = [[name, *(cell(name, each) for each in INTERFACES), blocked(name)] for name in large]
    print_table(["ms when large (to small)", *INTERFACES, "longest in Redis, ms"], rows)
