"""Snapshots as files, on a disk or in an archive."""

import errno
import fcntl
import json
import os
import secrets
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from roundsman.core.errors import Rejected, in_one_line
from roundsman.core.values import FORMAT, storable
from roundsman.core.views.snapshot import Snapshot
from roundsman.runtime.extras import require
from roundsman.store.formats import NewerFormat

MAX_SNAPSHOT_BYTES = 400_000_000


def encode(snapshot: Snapshot) -> bytes:
    return snapshot.model_dump_json(exclude_none=True).encode() + b"\n"


def decode(data: bytes) -> Snapshot:
    try:
        document = json.loads(data)
        if isinstance(document, dict) and int(document.get("format", FORMAT)) > FORMAT:
            raise NewerFormat(document["format"])
        snapshot = Snapshot.model_validate(storable(document, depth=-16))
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        why = in_one_line(error) if isinstance(error, ValidationError) else error
        raise Rejected("invalid_snapshot", f"That is not a snapshot of a run: {why}.") from None
    snapshot.check()
    return snapshot


def load(path: Path) -> Snapshot:
    with path.open("rb") as file:
        data = file.read(MAX_SNAPSHOT_BYTES + 1)
    if len(data) > MAX_SNAPSHOT_BYTES:
        raise Rejected("too_large", f"The snapshot is over {MAX_SNAPSHOT_BYTES} bytes.")
    return decode(data)


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file in one step, durably. Only its owner may read it."""
    if path.exists() and not path.is_file():  # a rename would replace a pipe or a device
        raise OSError(errno.EINVAL, "It is not a regular file", str(path))
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def is_local(file_system: Any) -> bool:
    return "file" in file_system.protocol


@dataclass(frozen=True)
class SnapshotFolder:
    """Where workers keep a file for each run."""

    path: Path

    def make(self) -> None:
        (self.path / ".locks").mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextmanager
    def locked(self, run_id: str) -> Iterator[Path]:
        """The run's file. Read the run inside the lock, so that whoever writes last read last."""
        with self._lock_of(run_id).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield self.path / f"{run_id}.json"

    def drop(self, run_ids: Collection[str]) -> None:
        """Delete the runs' files, including those being written or left by a killed worker."""
        for run_id in run_ids:
            # A lock that another user made would shut the workers out.
            with self.locked(run_id) if self._lock_of(run_id).exists() else nullcontext():
                (self.path / f"{run_id}.json").unlink(missing_ok=True)
        for draft in self.path.glob(".*.json.*"):
            if draft.name.split(".")[1] in run_ids:
                draft.unlink(missing_ok=True)

    def _lock_of(self, run_id: str) -> Path:
        return self.path / ".locks" / run_id[-2:]


@dataclass(frozen=True)
class Archive:
    """The archive: a folder for each run, and a file for each version, so writers never clash."""

    url: str
    prefix: str

    def put(self, snapshot: Snapshot, version: int) -> None:
        """Return only once the copy has been read back whole."""
        system, folder = self._folder(snapshot.run_id)
        path, data = f"{folder}/{version}.json", encode(snapshot)
        system.makedirs(folder, exist_ok=True)
        if is_local(system):
            write_atomically(Path(path), data)
        else:
            draft = f"{folder}/.{secrets.token_hex(4)}"
            system.pipe_file(draft, data)
            system.mv(draft, path)
        if system.cat_file(path) != data:
            raise OSError(f"{path} did not read back as it was written")

    def get(self, run_id: str, version: int) -> Snapshot:
        system, folder = self._folder(run_id)
        snapshot = decode(system.cat_file(f"{folder}/{version}.json"))
        if (snapshot.run_id, snapshot.runs[0].lines[-1].version) != (run_id, version):
            raise ValueError("the file holds another run, or another version of it")
        return snapshot

    def drop_before(self, run_id: str, version: int) -> None:
        system, folder = self._folder(run_id)
        for path in system.ls(folder, detail=False):
            if (stem := Path(path).stem).isdecimal() and int(stem) < version:
                system.rm_file(path)

    def drop(self, run_id: str) -> None:
        system, folder = self._folder(run_id)
        with suppress(FileNotFoundError):
            system.rm(folder, recursive=True)

    def _folder(self, run_id: str) -> tuple[Any, str]:
        require("archive", "The archive")
        import fsspec

        system, root = fsspec.url_to_fs(self.url)
        system.invalidate_cache()  # other processes write here too
        return system, f"{root.rstrip('/')}/{self.prefix}/{run_id[-2:]}/{run_id}"
