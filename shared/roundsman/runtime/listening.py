"""Opens a port, or says in one line why it cannot."""

import socket

from roundsman.core.errors import SetupError

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8484


def listen(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 takes any free port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        why = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise SetupError(f"Cannot listen on {host}:{port}: {why}. Try another port.") from None
    # asyncio sets this only on sockets of its own making. Without it, each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
