"""The way to a model's server, which a test can cut without stopping that server."""

import math

import httpx2

from tests.support.loopback import LoopbackServer, QuietHandler


class Link(LoopbackServer):
    def __init__(self, url):
        super().__init__(_Relay)
        self.target = url.rstrip("/").removesuffix("/v1")
        self.dropped = self.to_drop = 0

    def go_down(self, connections=math.inf):
        self.to_drop = connections

    def come_back(self):
        self.to_drop = 0


class _Relay(QuietHandler):
    def do_POST(self):
        link, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        if link.to_drop:
            link.to_drop, link.dropped = link.to_drop - 1, link.dropped + 1
            return  # the connection closes with no reply
        request = {"content": body, "headers": {"content-type": "application/json"}}
        with httpx2.stream("POST", link.target + self.path, timeout=None, **request) as reply:
            self.send_response(reply.status_code)
            self.send_header("content-type", reply.headers["content-type"])
            self.end_headers()
            for chunk in reply.iter_bytes():
                self.wfile.write(chunk)
