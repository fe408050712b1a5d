"""A private PostgreSQL on loopback, which syncs its log before it acknowledges a commit."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.processes import free_port, until

SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "lc_messages": "C",
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "512MB",
    "max_connections": "300",
    # No checkpoint, vacuum or replica takes CPU from a trial.
    "checkpoint_timeout": "1h",
    "max_wal_size": "8GB",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "autovacuum": "off",
    "jit": "off",
}
SQUEEZE_AND_WEIGH = r"""
SELECT 'VACUUM FULL ' || relid::regclass FROM pg_stat_user_tables \gexec
SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables;
"""


@dataclass(frozen=True)
class Postgres:
    url: str
    pid: int

    def stored_bytes(self) -> int:
        """Tables with their indexes, once dead rows and free space are squeezed out."""
        psql = [program("psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", self.url]
        return int(subprocess.check_output(psql, input=SQUEEZE_AND_WEIGH, text=True))


def program(name: str) -> str:
    """From beside `initdb`, which Debian keeps off PATH."""
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    if initdb := shutil.which("initdb", path=os.pathsep.join([*os.get_exec_path(), *debian])):
        return str(Path(initdb).resolve().with_name(name))
    raise FileNotFoundError("PostgreSQL is needed: install it, and put its initdb on PATH.")


@contextmanager
def running_postgres() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(prefix="roundsman-postgres-") as folder:
        how: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses root
            shutil.chown(folder, "nobody")
            how["user"] = "nobody"
        initdb = [program("initdb"), "-D", "data", "-U", "bench", "-A", "trust", "--no-sync"]
        subprocess.run([*initdb, "--locale=C", "--encoding=UTF8"], check=True, **how)
        port, log = free_port(), Path(folder, "postgres.log")
        options = [f"--{name}={value}" for name, value in (SETTINGS | {"port": port}).items()]
        command = [program("postgres"), "-D", "data", *options]
        with log.open("wb") as errors, subprocess.Popen(command, stderr=errors, **how) as server:
            try:
                until(lambda: "ready to accept" in log.read_text() or server.poll() is not None)
                if server.poll() is not None:
                    raise SystemExit(f"PostgreSQL did not start:\n{log.read_text()}")
                yield Postgres(f"postgresql://bench@127.0.0.1:{port}/postgres", server.pid)
            finally:
                server.send_signal(signal.SIGQUIT)
