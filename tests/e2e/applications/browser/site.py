"""A fleet, and the shop whose page talks to it from another origin."""

import json
import re

from tests.e2e.api.service import Caller, Service
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.processes import ROOT, until

DOC = (ROOT / "docs/how-to/browser.md").read_text()


class Shop(LoopbackServer):
    """It serves the page of the docs, and a token for `run` each time that it is asked."""

    def __init__(self):
        super().__init__(_Handler)
        self.api, self.run, self.ttl_s, self.minted = None, None, 60, []

    def session(self):
        self.minted.append(self.run.token(self.ttl_s))
        return {"url": f"{self.api}/v1/runs/{self.run.id}", "token": self.minted[-1]}


class _Handler(QuietHandler):
    def do_GET(self):
        if self.path == "/chat/session":
            body = json.dumps(self.server.session())
        else:
            body = re.search(r"```html\n(.*?)```", DOC, re.DOTALL)[1] if self.path == "/" else ""
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(body.encode())


class Site(Service):
    def __init__(self, server, folder, origin):
        super().__init__(server, folder)
        self.app = "tests.e2e.applications.browser.app"
        self.env |= {"ROUNDSMAN_CORS_ORIGINS": origin, "ROUNDSMAN_LOG_LEVEL": "debug"}

    def pack(self, run):
        """Make the run due for packing, and wait for the dispatcher to do it."""
        self.server.redis.zadd(self.key("finished"), {run.id: 0}, xx=True)
        until(lambda: self.server.redis.exists(self.key("packed", run.id)), "packing")

    def holder_of(self, secret):
        return Caller(self, None, secret, None)

    def visitor(self, run, **terms):
        return self.holder_of(run.token(**terms))
