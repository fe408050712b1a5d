"""The folder of the embedded fleet."""

import os
import stat

from roundsman.core.errors import SetupError
from roundsman.runtime.settings import Settings


class Home:
    """The paths in ROUNDSMAN_HOME."""

    def __init__(self, settings: Settings) -> None:
        self.path = settings.home.expanduser().resolve()
        self.socket = settings.socket_path
        self.data = self.path / "data"
        self.registrations = self.path / f"claims.{settings.prefix}"
        self.fleet_log = self.path / "fleet.log"
        self.store_log = self.path / "store.log"
        self.registrations_lock = self.path / "claims.lock"
        self.users_lock = self.path / "users.lock"
        self.server_lock = self.path / "server.lock"

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that has other uses keeps its mode, and its files stay visible to git.
        if not any(self.path.iterdir()):
            self.path.chmod(0o700)
            (self.path / ".gitignore").write_text("*\n")
        self.registrations.mkdir(mode=0o700, exist_ok=True)

    def create_for_store(self) -> None:
        self.create()
        self.data.mkdir(mode=0o700, exist_ok=True)
        if (folder := self.socket.parent) != self.path:
            folder.mkdir(mode=0o700, exist_ok=True)
            found = folder.lstat()
            if found.st_uid != os.getuid() or found.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                raise SetupError(
                    f"{folder} is to hold the store's socket, but is not private to you: "
                    "remove it, or set a shorter ROUNDSMAN_HOME."
                )
