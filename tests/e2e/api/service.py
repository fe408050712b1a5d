"""A fleet, and the people who call it over HTTP."""

import json
import os

import httpx2

from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from tests.support.processes import PATIENCE_S, Fleet
from tests.support.world import World

LOOK = ["look", {}]
REVIEW = ["pay_reviewed", {}]


def held(gate):
    return ["look", {"before": gate}]


def job(*turns, **fields):
    return {"agent": "doer", "prompt": "go", "data": list(turns), **fields}


def problem(response):
    """The status and the code of an answer, which must be a whole problem."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    body = response.json()
    assert set(body) == {"type", "title", "status", "detail", "code"}
    assert body["status"] == response.status_code
    return body["status"], body["code"]


def events_in(lines):
    fields = {}
    for line in lines:
        if line and not line.startswith(":"):
            name, _, value = line.partition(": ")
            fields[name] = json.loads(value) if name == "data" else value
        elif fields and not line:
            yield fields
            fields = {}


class Caller(httpx2.Client):
    def __init__(self, service, name, secret, tenant):
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        options = {"timeout": PATIENCE_S, "trust_env": False}
        super().__init__(base_url=service.url, headers=headers, **options)
        self.service, self.name, self.secret, self.tenant = service, name, secret, tenant

    def submit(self, *turns, **fields):
        response = self.post("/v1/runs", json=job(*turns, **fields))
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def ended(self, *turns, **fields):
        """The packet of a new run."""
        return self.service.client.run(self.submit(*turns, **fields)).wait(PATIENCE_S)

    def ids(self, path, **params):
        return [item["id"] for page in self.pages(path, **params) for item in page]

    def pages(self, path, **params):
        while True:
            page = self.get(path, params=params).raise_for_status().json()
            yield page["items"]
            if page["next_cursor"] is None:
                return
            params["cursor"] = page["next_cursor"]


class Service(Fleet):
    def __init__(self, server, folder):
        super().__init__(server, folder, "tests.e2e.api.app")
        self.world = World(folder)
        settings = Settings.load(redis_url=server.url, prefix=self.prefix)
        self.store = Store.open(settings, blocking=True)

    def __exit__(self, *error):
        run_blocking(self.store.close())
        super().__exit__(*error)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def new_name(self):
        return f"n{os.urandom(4).hex()}"

    def caller(self, role, tenant=None):
        """With no role, a stranger who has no token."""
        name = self.new_name()
        secret = role and run_blocking(self.store.tokens.create(name, role, tenant))
        return Caller(self, name, secret, tenant)

    def revoke(self, caller):
        run_blocking(self.store.tokens.revoke(caller.name))
