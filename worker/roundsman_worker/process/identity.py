"""A worker's name, from which another on the same machine can tell whether it has died."""

import os
import secrets
import socket
from pathlib import Path

from roundsman.core.values import digest

_own_names: set[str] = set()


def new_worker_name() -> str:
    name = f"{socket.gethostname()}:{os.getpid()}:{_pid_namespace()}:{secrets.token_hex(3)}"
    _own_names.add(name)
    return name


def is_known_dead(worker: str) -> bool:
    """Whether a worker has surely died. One that is only paused may still act."""
    host, pid, namespace, _ = [*worker.rsplit(":", 3), "", "", ""][:4]
    if not namespace or (host, namespace) != (socket.gethostname(), _pid_namespace()):
        return False
    if pid == str(os.getpid()):  # a worker that replaces itself keeps its process id
        return worker not in _own_names
    try:
        os.kill(int(pid), 0)
        # A process that its parent has not yet reaped is a zombie, and as dead.
        return Path("/proc", pid, "stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError as error:
        return isinstance(error, ProcessLookupError)


def _pid_namespace() -> str:
    """An id for this boot and PID namespace. It is empty except on Linux."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return digest([boot, str(Path("/proc/self/ns/pid").readlink())])[:10]
    except OSError:
        return ""
