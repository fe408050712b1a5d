"""A webhook receiver on loopback."""

import base64
import json
from contextlib import suppress
from dataclasses import dataclass

from roundsman import Webhook
from tests.support.loopback import LoopbackServer, QuietHandler

SECRET = "whsec_" + base64.b64encode(b"a secret for tests alone").decode()
PRIVATE_PATH = "/hooks/private-path"


@dataclass
class Post:
    headers: dict
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def packet(self):
        return json.loads(self.body)


class Receiver(LoopbackServer):
    """`answer` takes the request's handler, and returns a status unless it wrote its own reply."""

    def __init__(self):
        super().__init__(_Handler)
        self.url = f"{self.origin}{PRIVATE_PATH}"
        self.sink = Webhook(self.url, "HOOK_SECRET")
        self.posts = []
        self.answer = lambda request: 204

    def hang(self, request):
        self.closed.wait()
        return 204

    def ids(self, run=None):
        return [post.id for post in self.posts if not run or post.packet["run_id"] == run.id]


class _Handler(QuietHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.post = Post(dict(self.headers), body)
        self.server.posts.append(self.post)
        with suppress(ConnectionError):
            if status := self.server.answer(self):
                self.send_response(status)
                self.send_header("location", "/elsewhere")
                self.end_headers()

    do_GET = do_POST
