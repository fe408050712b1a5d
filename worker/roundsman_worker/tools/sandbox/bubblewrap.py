"""The default sandbox driver, which runs each command under bubblewrap, within its limits."""

import asyncio
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from roundsman.core.values import one_line
from roundsman.runtime.settings import Settings
from roundsman.toolsets.sandbox import (
    Driver,
    LimitReached,
    Resources,
    SandboxLost,
    SandboxUnavailable,
)
from roundsman_worker.tools.sandbox.workspace import MB, running

WRITABLE = {"work": "/workspace", "home": "/home/agent", "tmp": "/tmp"}
ETC = {
    "passwd": "agent:x:1000:1000::/home/agent:/bin/bash\n",
    "group": "agent:x:1000:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
ENVIRONMENT = {"PATH": SYSTEM_PATH, "HOME": "/home/agent", "USER": "agent", "LANG": "C.UTF-8"}
ENV_PREFIX = "SANDBOX_"
"""The prefix under which a command's variables travel until `env` sets them.

On the command line, `ps` would show their values to every user of the host. Under their own
names, one such as `LD_PRELOAD` would act on the programs that set the sandbox up.
"""

UNPRIVILEGED = 65533
"""The user and group of a root worker's commands. Not `nobody`, whom daemons share."""
STAGING_FOLDER = Path("/dev/shm")
CHECK_EVERY_S = 0.1
BACKSTOP_S = 5
CHUNK_BYTES = 1 << 16

_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
# Not all of /usr: applications and their settings live in /usr/src and /usr/local/etc.
SYSTEM = (
    *(f"/{name}" for name in _PROGRAMS),
    *(f"{root}/{n}" for root in ("/usr", "/usr/local") for n in (*_PROGRAMS, "include", "share")),
    "/etc/alternatives",
    "/etc/ld.so.cache",
)
FOR_NETWORK = ("/etc/resolv.conf", "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust")

DISK_RESERVE_MB = 512
"""Disk space that is left for the host. The embedded store may be on the same disk."""
DISK_SLACK_MB = 16
"""What a command may still write to a nearly full disk, so that a model can clean up."""


class Bubblewrap(Driver):
    """Runs each command in new namespaces, over folders that last from command to command."""

    def __init__(self, folder: Path, private: Sequence[Path] = ()) -> None:
        super().__init__(folder)
        self._private = private
        self._as_root = os.geteuid() == 0

    async def check(self, resources: Resources) -> None:
        await self.provision(resources)
        message: list[bytes] = []
        with Path(os.devnull).open("rb") as nothing:
            if await self.execute("true", resources, nothing, message.append):
                raise _unavailable(b"".join(message))
        if not _can_measure_memory():
            raise SandboxUnavailable("memory cannot be bounded: Linux lacks CONFIG_PROC_CHILDREN.")

    async def provision(self, resources: Resources) -> None:
        self.folder.chmod(0o755)  # the folder above keeps other users out
        for name in WRITABLE:
            (self.folder / name).mkdir()
            self._chown(self.folder / name)
        for name, text in ETC.items():
            (self.folder / name).write_text(text)
            self._chown(self.folder / name)

    async def execute(
        self, command: str, resources: Resources, stdin: IO[bytes], output: Callable[[bytes], None]
    ) -> int:
        if not all((self.folder / name).exists() for name in (*WRITABLE, *ETC)):
            raise SandboxLost
        monitor, message = LimitMonitor(self.folder, resources.memory_mb), bytearray()

        async def forward(reader: asyncio.StreamReader) -> None:
            while chunk := await reader.read(CHUNK_BYTES):
                message.extend(chunk[: max(0, 1000 - len(message))])
                output(chunk)

        with ExitStack() as stack:
            status = stack.enter_context(tempfile.TemporaryFile()).fileno()
            reader, pipe = await self._pipe(stack)
            forwarding = asyncio.create_task(forward(reader))
            stack.callback(forwarding.cancel)
            line = self._command_line(command, resources, status)
            env = {"PATH": SYSTEM_PATH} | {
                ENV_PREFIX + name: value for name, value in (ENVIRONMENT | resources.env).items()
            }
            streams = {"stdin": stdin, "stdout": pipe, "stderr": pipe, "pass_fds": [status]}
            async with running(*line, env=env, cwd="/", **streams) as process:
                pipe.close()
                # Bubblewrap holds the pipe itself, so the output ends only when the command does.
                while not (await asyncio.wait([forwarding], timeout=CHECK_EVERY_S))[0]:
                    await asyncio.to_thread(monitor.check, process.pid)
                forwarding.result()
                code = await process.wait()
            # Bubblewrap reports an exit code only if it started the command.
            if code > 0 and b'"exit-code"' not in os.pread(status, CHUNK_BYTES, 0):
                raise _unavailable(bytes(message))
        return code if code >= 0 else 128 - code

    async def _pipe(self, stack: ExitStack) -> tuple[asyncio.StreamReader, IO[bytes]]:
        ours, theirs = os.pipe()
        self._chown(theirs)  # or it could not open /dev/stderr
        pipe, reader = stack.enter_context(os.fdopen(theirs, "wb")), asyncio.StreamReader()
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(ours, "rb")
        )
        stack.callback(transport.close)
        return reader, pipe

    def _chown(self, file: Path | int) -> None:
        if self._as_root:
            os.chown(file, UNPRIVILEGED, UNPRIVILEGED)

    def _command_line(self, command: str, resources: Resources, status: int) -> list[str | Path]:
        bwrap = shutil.which("bwrap")
        if bwrap is None:
            raise SandboxUnavailable("bwrap is not on the PATH: install bubblewrap, on Linux.")
        return [
            *(self._drop_root() if self._as_root else ()),
            *(bwrap, "--json-status-fd", str(status), "--die-with-parent", "--new-session"),
            *("--unshare-all", "--unshare-user", "--disable-userns"),
            *(["--share-net"] if resources.network else []),
            *("--uid", "1000", "--gid", "1000", "--hostname", "sandbox"),
            *self._mounts(resources),
            *("--chdir", WRITABLE["work"], "--"),
            # The worker enforces the timeout. This one is for when the worker is paused.
            *("timeout", "--foreground", "-sKILL", str(resources.timeout_s + BACKSTOP_S)),
            # Set inside the user namespace, the limit on processes counts this command's alone.
            *("prlimit", f"--nproc={resources.processes}", f"--fsize={resources.file_mb * MB}"),
            *("--core=0", "choom", "-n", "1000", "--", "env", "-S"),
            " ".join(["-i", *(f"{n}=${{{ENV_PREFIX}{n}}}" for n in ENVIRONMENT | resources.env)]),
            *("/bin/bash", "-c", "--", command),
        ]

    def _mounts(self, resources: Resources) -> Iterator[str | Path]:
        own = STAGING_FOLDER if self._as_root else self.folder
        yield from ("--proc", "/proc", "--dev", "/dev")
        yield from ("--size", str(resources.memory_mb * MB // 4), "--tmpfs", "/dev/shm")
        for name, target in WRITABLE.items():
            yield from ("--bind", own / name, target)
        for name in ETC:
            yield from ("--ro-bind", own / name, f"/etc/{name}")
        yield from _host_mounts(resources, self._private)
        yield from ("--remount-ro", "/dev", "--remount-ro", "/")  # both are memory

    def _drop_root(self) -> list[str | Path]:
        """The command prefix that drops root, which has no process limit and owns system files.

        The other user cannot reach the sandbox's folder, so it is first mounted where that user
        can, in a private namespace. Each program here replaces itself with the next.
        """
        mount = 'mount -n --bind "$1" "$2" && shift 2 && exec "$@"'
        return [
            *("unshare", "--mount", "sh", "-c", mount, "sh", self.folder, STAGING_FOLDER),
            *("setpriv", f"--reuid={UNPRIVILEGED}", f"--regid={UNPRIVILEGED}", "--clear-groups"),
        ]


def _unavailable(message: bytes) -> SandboxUnavailable:
    why = one_line(message.decode(errors="replace"), 300)
    return SandboxUnavailable(
        f"bubblewrap cannot run here ({why}). It needs version 0.8 or later and user namespaces; "
        "a worker that is root must also be allowed to mount."
    )


def private_folders(settings: Settings) -> list[Path]:
    """The worker's own folders, which a sandbox never sees."""
    venv = Path(sys.prefix) if sys.prefix != sys.base_prefix else None
    folders = ("~", ".", venv, settings.home, settings.snapshot_dir)
    # Unlike `Path.expanduser`, this does not fail for a user who has no home.
    return [Path(os.path.expanduser(each)).resolve() for each in folders if each]  # noqa: PTH111


def _host_mounts(resources: Resources, private: Iterable[Path]) -> Iterator[str | Path]:
    """Bubblewrap's arguments for the host's files that a sandbox may read."""
    shown = [Path(path) for path in FOR_NETWORK if resources.network and Path(path).exists()]
    for path in map(Path, SYSTEM):
        if path.is_symlink():
            yield from ("--symlink", path.readlink(), path)
        elif path.exists():
            shown.append(path)
    shown += resources.read_only

    hidden: list[Path] = []
    folders = sorted(folder for folder in private if folder.is_dir())
    for path in sorted(shown):
        yield from ("--ro-bind", path, path)
        source, covered = path.resolve(), len(hidden)
        for target in (path / f.relative_to(source) for f in folders if source in f.parents):
            if not any(target.is_relative_to(other) for other in hidden[covered:]):
                hidden.append(target)
                yield from ("--tmpfs", target)
    # Last, so that a folder which was asked for by name can be mounted within a hidden one.
    for target in hidden:
        yield from ("--remount-ro", target)


class LimitMonitor:
    """Checks the limits that no rlimit gives: a command's total memory, and free disk space."""

    def __init__(self, folder: Path, memory_mb: int) -> None:
        self._folder, self._memory_mb = folder, memory_mb
        free = shutil.disk_usage(folder).free
        self._disk_floor = min(DISK_RESERVE_MB * MB, free - DISK_SLACK_MB * MB)

    def check(self, first_pid: int) -> None:
        if shutil.disk_usage(self._folder).free < self._disk_floor:
            raise LimitReached("the host's disk is nearly full")
        processes, max_kb = list(_process_tree(first_pid)), self._memory_mb * 1024
        # The first sum is cheap, but counts a page once for each process that shares it.
        if all(sum(map(measure, processes)) > max_kb for measure in (_resident_kb, _share_kb)):
            raise LimitReached(f"it used over {self._memory_mb} MB of memory")


def _can_measure_memory() -> bool:
    return Path("/proc/thread-self/children").exists()


def _process_tree(first_pid: int) -> Iterator[list[Path]]:
    """The threads of each process. An orphan goes to the sandbox's own init, so none is missed."""
    waiting = [str(first_pid)]
    while waiting:
        threads: list[Path] = []
        with suppress(OSError):  # it has ended
            threads += Path("/proc", waiting.pop(), "task").iterdir()
        waiting += [
            pid.decode() for each in threads for pid in _read_or_empty(each / "children").split()
        ]
        yield threads


def _resident_kb(threads: list[Path]) -> int:
    return _first_sum(threads, "status", rb"(?m)^Rss(?:Anon|Shmem):\s+(\d+)")


def _share_kb(threads: list[Path]) -> int:
    """A process's share of the memory that it uses. One that hides this counts in full."""
    share = _first_sum(threads, "smaps_rollup", rb"(?m)^Pss_(?:Anon|Shmem):\s+(\d+)")
    return share or _resident_kb(threads)


def _first_sum(threads: list[Path], file: str, pattern: bytes) -> int:
    """Read a process's memory figure from the first of its threads that is still alive."""
    sums = (sum(map(int, re.findall(pattern, _read_or_empty(thread / file)))) for thread in threads)
    return next(filter(None, sums), 0)


def _read_or_empty(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""
