"""A relay to a port on loopback, which carries only so many bytes a second on each connection."""

import socket
import threading
import time
from contextlib import suppress

CHUNK_BYTES = 8192


class SlowLink:
    def __init__(self, port, bytes_per_s):
        self.bytes_per_s, self._port = bytes_per_s, port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near):
        with near, socket.create_connection(("127.0.0.1", self._port)) as far:
            back = threading.Thread(target=self._carry, args=[far, near], daemon=True)
            back.start()
            self._carry(near, far)
            back.join()

    def _carry(self, source, target):
        with suppress(OSError):
            while data := source.recv(CHUNK_BYTES):
                target.sendall(data)
                time.sleep(len(data) / self.bytes_per_s)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
