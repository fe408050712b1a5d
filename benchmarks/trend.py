"""What the trend costs to read and to keep, as endings and tenants grow. Its clock is simulated."""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from fastapi import FastAPI
from fastapi.testclient import TestClient

from roundsman import Agent, Call, Say, Scripted, tool
from roundsman.store.redis.connection import run_blocking
from roundsman_dispatcher.console.app import mount_console
from tests.integration.retention.site import Site
from tests.support.processes import RedisServer

HOURS, READS = 48, 15
PAGES = ("/overview", "/overview?period=30d", "/overview/endings?reason=max_rounds")


@tool(effect="read", cost_usd=0.01)
def look() -> str:
    """Cost a cent."""
    return "seen"


def measure(runs: int, tenants: int) -> dict[str, float]:
    agent = Agent("clerk", model=Scripted([Call("look"), Say("Done.")]), tools=[look])
    with (
        tempfile.TemporaryDirectory(prefix="roundsman-bench-") as folder,
        RedisServer(Path(folder, "redis"), fsync="no") as server,
        Site(agent, server, Path(folder, "archive")) as fleet,
    ):
        for hour in range(HOURS):
            fleet.advance(3600)
            for n in range(hour * runs // HOURS, (hour + 1) * runs // HOURS):
                limits = {"max_rounds": 2 if n // tenants % 2 else 1}
                fleet.client.submit("clerk", "Go.", tenant=f"t{n % tenants}", limits=limits)
            fleet.advance(0)
        mount_console(app := FastAPI(), fleet.store)
        browser, secret = TestClient(app), run_blocking(fleet.store.tokens.create("a", "admin"))
        browser.post("/console/sign-in", data={"token": secret})
        figures = {f"{page}, CPU ms": _cpu_ms(browser, server, page) for page in PAGES}
        keys = [key for key in fleet.stored_keys() if b":trend" in key or b":counted:" in key]
        sizes = map(partial(server.redis.memory_usage, samples=0), keys)
        return figures | {"bytes for each ending": sum(sizes) / runs}


def _cpu_ms(browser: TestClient, server: RedisServer, page: str) -> float:
    """Of this process and Redis together, since that varies less than the time on a clock."""

    def used_s() -> float:
        cpu = server.redis.info("cpu")
        return time.process_time() + cpu["used_cpu_user"] + cpu["used_cpu_sys"]

    times = []
    for _ in range(READS):
        began = used_s()
        browser.get(f"/console{page}").raise_for_status()
        times.append(used_s() - began)
    return 1000 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[240, 2400])
    parser.add_argument("--tenants", type=int, default=10)
    options = parser.parse_args()
    for runs in options.runs:
        for name, value in measure(runs, options.tenants).items():
            print(f"{runs:,} runs, {options.tenants:,} tenants: {name}: {value:,.1f}")


if __name__ == "__main__":
    main()
