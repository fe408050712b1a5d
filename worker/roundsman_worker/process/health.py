"""A worker's health probe. It has a thread of its own, so it answers when the rest cannot."""

import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from roundsman_worker.process.open_files import with_reserve


def serve_health(listener: socket.socket, problem: Callable[[], str | None]) -> None:
    class Probe(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            why = problem()
            self.send_response_only(503 if why else 200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{why or 'ok'}\n".encode())

    class Server(ThreadingHTTPServer):
        get_request = with_reserve(ThreadingHTTPServer.get_request)

    server = Server(("", 0), Probe, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    threading.Thread(target=server.serve_forever, name="roundsman-health", daemon=True).start()
