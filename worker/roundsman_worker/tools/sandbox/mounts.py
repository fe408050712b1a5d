"""Which of the host's files bubblewrap shows."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from roundsman.runtime.settings import Settings
from roundsman.toolsets import Resources

_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
# Not all of /usr: applications and their settings live in /usr/src and /usr/local/etc.
SYSTEM = (
    *(f"/{name}" for name in _PROGRAMS),
    *(f"{root}/{n}" for root in ("/usr", "/usr/local") for n in (*_PROGRAMS, "include", "share")),
    "/etc/alternatives",
    "/etc/ld.so.cache",
)
FOR_NETWORK = ("/etc/resolv.conf", "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust")


def private_folders(settings: Settings) -> list[Path]:
    """The worker's own, which stay hidden wherever they lie."""
    venv = Path(sys.prefix) if sys.prefix != sys.base_prefix else None
    folders = ("~", ".", venv, settings.home, settings.snapshot_dir)
    # Unlike `Path.expanduser`, this does not fail for a user who has no home.
    return [Path(os.path.expanduser(each)).resolve() for each in folders if each]  # noqa: PTH111


def host_mounts(resources: Resources, private: Iterable[Path]) -> Iterator[str | Path]:
    """Bubblewrap's arguments."""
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
        for place in (path / f.relative_to(source) for f in folders if source in f.parents):
            if not any(place.is_relative_to(other) for other in hidden[covered:]):
                hidden.append(place)
                yield from ("--tmpfs", place)
    # Last, so that a folder which was asked for by name can be mounted within a hidden one.
    for place in hidden:
        yield from ("--remount-ro", place)
