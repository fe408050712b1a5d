"""The default driver: each command runs in new namespaces, over folders that last."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from roundsman.core.values import one_line
from roundsman.toolsets.sandbox import Driver, Resources, SandboxLost, SandboxUnavailable
from roundsman_worker.tools.sandbox.mounts import host_mounts
from roundsman_worker.tools.sandbox.processes import running
from roundsman_worker.tools.sandbox.watch import MB, Watch, can_watch

WRITABLE = {"work": "/workspace", "home": "/home/agent", "tmp": "/tmp"}
ETC = {
    "passwd": "agent:x:1000:1000::/home/agent:/bin/bash\n",
    "group": "agent:x:1000:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
ENVIRONMENT = {"PATH": SYSTEM_PATH, "HOME": "/home/agent", "USER": "agent", "LANG": "C.UTF-8"}
CARRIED = "SANDBOX_"
"""The prefix under which a command's variables travel until `env` sets them.

On the command line, `ps` would show their values to every user of the host. Under their own
names, one such as `LD_PRELOAD` would act on the programs that set the sandbox up.
"""

UNPRIVILEGED = 65533
"""The user and group of a root worker's commands. Not `nobody`, whom daemons share."""
STAGE = Path("/dev/shm")
WATCH_EVERY_S = 0.1
BACKSTOP_S = 5
CHUNK_BYTES = 1 << 16


class Bubblewrap(Driver):
    def __init__(self, folder: Path, private: Sequence[Path] = ()) -> None:
        super().__init__(folder)
        self._private = private
        self._as_root = os.geteuid() == 0

    async def check(self, resources: Resources) -> None:
        await self.provision(resources)
        said: list[bytes] = []
        with Path(os.devnull).open("rb") as nothing:
            if await self.execute("true", resources, nothing, said.append):
                raise _unavailable(b"".join(said))
        if not can_watch():
            raise SandboxUnavailable("memory cannot be bounded: Linux lacks CONFIG_PROC_CHILDREN.")

    async def provision(self, resources: Resources) -> None:
        self.folder.chmod(0o755)  # the folder above keeps other users out
        for name in WRITABLE:
            (self.folder / name).mkdir()
            self._hand_over(self.folder / name)
        for name, text in ETC.items():
            (self.folder / name).write_text(text)
            self._hand_over(self.folder / name)

    async def execute(
        self,
        command: str,
        resources: Resources,
        stdin: IO[bytes],
        output: Callable[[bytes], None],
    ) -> int:
        if not all((self.folder / name).exists() for name in (*WRITABLE, *ETC)):
            raise SandboxLost
        watch, said = Watch(self.folder, resources.memory_mb), bytearray()

        async def pass_on(reader: asyncio.StreamReader) -> None:
            while chunk := await reader.read(CHUNK_BYTES):
                said.extend(chunk[: max(0, 1000 - len(said))])
                output(chunk)

        with ExitStack() as stack:
            status = stack.enter_context(tempfile.TemporaryFile()).fileno()
            reader, pipe = await self._pipe(stack)
            passing = asyncio.create_task(pass_on(reader))
            stack.callback(passing.cancel)
            line = self._command_line(command, resources, status)
            env = {"PATH": SYSTEM_PATH} | {
                CARRIED + name: value for name, value in (ENVIRONMENT | resources.env).items()
            }
            streams = {"stdin": stdin, "stdout": pipe, "stderr": pipe, "pass_fds": [status]}
            async with running(*line, env=env, cwd="/", **streams) as process:
                pipe.close()
                # Bubblewrap holds the pipe itself, so the output ends only when the command does.
                while not (await asyncio.wait([passing], timeout=WATCH_EVERY_S))[0]:
                    await asyncio.to_thread(watch.look, process.pid)
                passing.result()
                code = await process.wait()
            # It reports one only if the command was started: otherwise the failure is its own.
            if code > 0 and b'"exit-code"' not in os.pread(status, CHUNK_BYTES, 0):
                raise _unavailable(bytes(said))
        return code if code >= 0 else 128 - code

    async def _pipe(self, stack: ExitStack) -> tuple[asyncio.StreamReader, IO[bytes]]:
        ours, theirs = os.pipe()
        self._hand_over(theirs)  # or it could not open /dev/stderr
        pipe, reader = stack.enter_context(os.fdopen(theirs, "wb")), asyncio.StreamReader()
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(ours, "rb")
        )
        stack.callback(transport.close)
        return reader, pipe

    def _hand_over(self, file: Path | int) -> None:
        if self._as_root:
            os.chown(file, UNPRIVILEGED, UNPRIVILEGED)

    def _command_line(self, command: str, resources: Resources, status: int) -> list[str | Path]:
        bwrap = shutil.which("bwrap")
        if bwrap is None:
            raise SandboxUnavailable("bwrap is not on the PATH: install bubblewrap, on Linux.")
        return [
            *(self._giving_up_root() if self._as_root else ()),
            *(bwrap, "--json-status-fd", str(status), "--die-with-parent", "--new-session"),
            *("--unshare-all", "--unshare-user", "--disable-userns"),
            *(["--share-net"] if resources.network else []),
            *("--uid", "1000", "--gid", "1000", "--hostname", "sandbox"),
            *self._mounts(resources),
            *("--chdir", WRITABLE["work"], "--"),
            # The worker keeps the time. This is for when it is paused, and cannot.
            *("timeout", "--foreground", "-sKILL", str(resources.timeout_s + BACKSTOP_S)),
            # Set inside the user namespace, the limit on processes counts this command's alone.
            *("prlimit", f"--nproc={resources.processes}", f"--fsize={resources.file_mb * MB}"),
            *("--core=0", "choom", "-n", "1000", "--", "env", "-S"),
            " ".join(["-i", *(f"{n}=${{{CARRIED}{n}}}" for n in ENVIRONMENT | resources.env)]),
            *("/bin/bash", "-c", "--", command),
        ]

    def _mounts(self, resources: Resources) -> Iterator[str | Path]:
        own = STAGE if self._as_root else self.folder
        yield from ("--proc", "/proc", "--dev", "/dev")
        yield from ("--size", str(resources.memory_mb * MB // 4), "--tmpfs", "/dev/shm")
        for name, place in WRITABLE.items():
            yield from ("--bind", own / name, place)
        for name in ETC:
            yield from ("--ro-bind", own / name, f"/etc/{name}")
        yield from host_mounts(resources, self._private)
        yield from ("--remount-ro", "/dev", "--remount-ro", "/")  # both are memory

    def _giving_up_root(self) -> list[str | Path]:
        """No limit on processes binds root, and it owns the system's files.

        The other user cannot reach the folder where it lies, so it is first mounted where that
        user can, in a namespace that nobody else sees. Each program here becomes the next.
        """
        mount = 'mount -n --bind "$1" "$2" && shift 2 && exec "$@"'
        return [
            *("unshare", "--mount", "sh", "-c", mount, "sh", self.folder, STAGE),
            *("setpriv", f"--reuid={UNPRIVILEGED}", f"--regid={UNPRIVILEGED}", "--clear-groups"),
        ]


def _unavailable(said: bytes) -> SandboxUnavailable:
    why = one_line(said.decode(errors="replace"), 300)
    return SandboxUnavailable(
        f"bubblewrap cannot run here ({why}). It needs version 0.8 or later and user namespaces; "
        "a worker that is root must also be allowed to mount."
    )
