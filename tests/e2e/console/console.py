"""A tenant's corner of the shared fleet, and the people who look after it."""

import os
import re

import httpx2

from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from tests.support.processes import PATIENCE_S

REFUND = ("refund", {"order": "A-1", "usd": 250})
APPROVE = {"verdict:1-1": "approve"}


def unique(name):
    return f"{name}-{os.urandom(3).hex()}"


def press(page, name):
    """By the keyboard, which need not wait until a new page takes clicks."""
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).press("Enter")


def last_ending(console, packet):
    return console.client.run(packet.run_id).wait(PATIENCE_S, final=True)


class Console:
    def __init__(self, fleet):
        self.client, self.tenant = fleet.client, unique("acme")
        self.url = f"http://127.0.0.1:{fleet.port}/console"
        settings = Settings.load(redis_url=fleet.server.url, prefix=fleet.prefix)
        self.store = Store.open(settings, blocking=True)
        self._visitors = []

    def close(self):
        for visitor in self._visitors:
            visitor.close()
        run_blocking(self.store.close())

    def submit(self, *calls, prompt="Order A-1 came broken", agent="support", **terms):
        return self.client.submit(agent, prompt, data=calls, **{"tenant": self.tenant, **terms})

    def stopped(self, *calls, **terms):
        return self.submit(*calls, **terms).wait(PATIENCE_S)

    def token(self, role="oncall", fleet_wide=False):
        """Its name and its secret."""
        name = unique(role)
        tenant = None if fleet_wide else self.tenant
        return name, run_blocking(self.store.tokens.create(name, role, tenant))

    def link(self, secret):
        token = run_blocking(self.store.tokens.check(secret))
        code = run_blocking(self.store.tokens.issue_pass(token, "link", 60))
        return f"{self.url}/sign-in?code={code}"

    def stranger(self):
        self._visitors.append(Visitor(base_url=self.url, trust_env=False, timeout=PATIENCE_S))
        return self._visitors[-1]

    def visitor(self, *role, **scope):
        visitor = self.stranger()
        visitor.name, secret = self.token(*role, **scope)
        visitor.post("/sign-in", data={"token": secret})
        visitor.csrf = re.search(r'name="csrf" value="(\w+)"', visitor.get("/runs").text)[1]
        return visitor


class Visitor(httpx2.Client):
    def send_form(self, path, **fields):
        return self.post(path, data={"csrf": self.csrf, **fields})
