"""What the tests' HTTP servers share."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SHUTDOWN_POLL_S = 0.005


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free port, in a thread, until it is closed."""

    request_queue_size = 2048

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[SHUTDOWN_POLL_S], daemon=True).start()

    def __exit__(self, *error):
        self.close()

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass
