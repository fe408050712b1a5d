"""Child processes, the same on any event loop.

uvloop's own would copy the whole worker to start one, leave it every inheritable file that the
worker has open, and could not put it in a process group. Its pipes are also closed twice.
"""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any

import anyio
from anyio.abc import ByteReceiveStream

CHUNK_BYTES = 1 << 16


class Pipe(ByteReceiveStream):
    """The worker's end of one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._number = file, file.fileno()
        self._loop, self._ready = asyncio.get_running_loop(), asyncio.Event()
        self._unsent, self._sending = bytearray(), asyncio.Lock()
        os.set_blocking(self._number, False)

    async def receive(self, max_bytes: int = CHUNK_BYTES) -> bytes:
        await self._until_ready(self._loop.add_reader)
        if chunk := os.read(self._number, max_bytes):
            return chunk
        raise anyio.EndOfStream

    async def send(self, data: bytes) -> None:
        """What a cancelled sender leaves goes first with the next, so no message is torn."""
        self._unsent += data
        async with self._sending:
            while self._unsent:
                await self._until_ready(self._loop.add_writer)
                del self._unsent[: os.write(self._number, self._unsent)]

    def close(self) -> None:
        self._stop_watching()
        self._file.close()
        self._ready.set()

    async def aclose(self) -> None:
        self.close()

    async def _until_ready(self, watch: Callable[[int, Callable[[], None]], None]) -> None:
        if not self._file.closed:
            self._ready.clear()
            watch(self._number, self._ready.set)
            try:
                await self._ready.wait()
            finally:
                self._stop_watching()
        if self._file.closed:
            raise anyio.ClosedResourceError

    def _stop_watching(self) -> None:
        if not self._file.closed:  # once it is, its number may be another file's
            self._loop.remove_reader(self._number)
            self._loop.remove_writer(self._number)


class Program:
    """Takes the options of `subprocess.Popen`, and has a `Pipe` for each that is `PIPE`."""

    stdin: Pipe
    stdout: Pipe
    stderr: Pipe

    def __init__(self, *command: str | Path, **options: Any) -> None:
        popen = subprocess.Popen(command, bufsize=0, **options)
        names = ("stdin", "stdout", "stderr")
        self._pipes = {name: Pipe(file) for name in names if (file := getattr(popen, name))}
        vars(self).update(self._pipes)
        ended: Future[int] = Future()
        threading.Thread(target=lambda: ended.set_result(popen.wait()), daemon=True).start()
        self.pid, self._popen, self._ended = popen.pid, popen, asyncio.wrap_future(ended)

    @property
    def is_running(self) -> bool:
        return self._popen.returncode is None

    async def wait(self) -> int:
        return await asyncio.shield(self._ended)

    def close(self) -> None:
        for pipe in self._pipes.values():
            pipe.close()


@asynccontextmanager
async def running(*command: str | Path, **options: Any) -> AsyncIterator[Program]:
    """If it is still running when the block ends, it is killed with its children."""
    program = Program(*command, start_new_session=True, **options)
    try:
        yield program
    finally:
        program.close()
        if program.is_running:
            with suppress(ProcessLookupError):
                os.killpg(program.pid, signal.SIGKILL)
            await program.wait()
