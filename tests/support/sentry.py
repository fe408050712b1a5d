"""Takes what Sentry's SDK sends, on loopback."""

import gzip
import json

from sentry_sdk.envelope import Envelope

from tests.support.loopback import LoopbackServer, QuietHandler


class Sentry(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.dsn = f"http://public@127.0.0.1:{self.server_port}/1"
        self.bodies = []

    @property
    def text(self):
        return b"\n".join(self.bodies).decode()

    @property
    def events(self):
        items = (item for body in list(self.bodies) for item in Envelope.deserialize(body))
        return [json.loads(item.get_bytes()) for item in items if item.type == "event"]

    def events_of(self, run_id):
        return [event for event in self.events if event.get("tags", {}).get("run_id") == run_id]


class _Handler(QuietHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        is_packed = self.headers["Content-Encoding"] == "gzip"
        self.server.bodies.append(gzip.decompress(body) if is_packed else body)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()
