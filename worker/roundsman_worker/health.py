"""A worker's health probe. It has a thread of its own, so it answers when the rest cannot."""

import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def serve_health(listener: socket.socket, ailment: Callable[[], str | None]) -> None:
    class Probe(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            why = ailment()
            self.send_response_only(503 if why else 200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{why or 'ok'}\n".encode())

    server = ThreadingHTTPServer(("", 0), Probe, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    threading.Thread(target=server.serve_forever, name="roundsman-health", daemon=True).start()
