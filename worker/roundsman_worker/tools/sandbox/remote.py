"""Git on the host: the only place that has the token. It never looks into a workspace."""

import asyncio
import base64
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from roundsman.authoring.tools import ToolError
from roundsman.core.errors import SetupError
from roundsman.runtime.scrubbing import Scrubber
from roundsman.runtime.settings import Settings
from roundsman.store.store import Store
from roundsman.toolsets import Repository
from roundsman_worker.tools.credentials import Credentials
from roundsman_worker.tools.sandbox.processes import running

PIPE = asyncio.subprocess.PIPE
MAX_SAID_CHARS = 2000
PASSED_ON = (
    *("PATH", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "SSL_CERT_FILE"),
    *("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"),
)
# 141 is how it ends when `head` has had enough.
_GIT_START = 'set -o pipefail; { git "$@" || [ $? = 141 ]; } | head -c "$0"'


class GitFailed(ToolError):
    def __init__(self, said: str, printed: str = "") -> None:
        super().__init__(f"{printed}{said}".strip()[-MAX_SAID_CHARS:])
        self.printed = printed


@dataclass(frozen=True, repr=False)
class Remote:
    repository: Repository
    token: str | None

    async def git(
        self,
        folder: Path,
        *arguments: str | Path,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        max_bytes: int | None = None,
        **env: str,
    ) -> str:
        """Run it on a bare repository of the host's own, and return what it printed."""
        git = ("bash", "-c", _GIT_START, str(max_bytes)) if max_bytes else ("git",)
        given = stdin if isinstance(stdin, bytes) else None
        options = {
            "stdin": stdin if given is None else PIPE,
            "stdout": stdout or PIPE,
            "stderr": PIPE,
            "env": self._environment() | env,
            "cwd": "/",
        }
        try:
            async with (
                asyncio.timeout(self.repository.timeout_s),
                running(*git, f"--git-dir={folder}", *arguments, **options) as process,
            ):
                printed, said = await process.communicate(given)
        except TimeoutError:
            raise GitFailed(f"git took over {self.repository.timeout_s:g} s.") from None
        text = (printed or b"").decode(errors="surrogateescape")
        if process.returncode and b"terminal prompts disabled" in said:
            raise GitFailed(f"The server {'refused the' if self.token else 'wants a'} token.")
        if process.returncode:
            scrubber = Scrubber([self.token or "", self._login()])
            raise GitFailed(scrubber.text(said.decode(errors="replace")), scrubber.text(text))
        return text

    def _login(self) -> str:
        login = f"{self.repository.username}:{self.token}" if self.token else ""
        return base64.b64encode(login.encode()).decode()

    def _environment(self) -> dict[str, str]:
        """The token goes here, and not in an argument or a file, where others could read it."""
        config = {
            "http.followRedirects": "false",  # the header would go along
            "http.lowSpeedLimit": "1",  # so that a transfer ends even if its worker has died
            "http.lowSpeedTime": str(round(self.repository.timeout_s) + 1),
            "gc.auto": "0",
            "maintenance.auto": "false",
        }
        if self.token:
            config["http.extraHeader"] = f"Authorization: Basic {self._login()}"
        env = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        for number, (key, value) in enumerate(config.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return env | {
            "HOME": os.devnull,  # no .netrc and no settings, which may hold the operator's login
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_COUNT": str(len(config)),
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_ALLOW_PROTOCOL": "https:http:file",
        }


class Remotes:
    """Finds the token for each run."""

    def __init__(self, repository: Repository, settings: Settings) -> None:
        self.repository, self._settings = repository, settings
        self.token = os.environ.get(repository.token_env or "", "").strip() or None
        self._keyring: Credentials | None = None

    @asynccontextmanager
    async def running(self, store: Store) -> AsyncIterator[None]:
        if self.repository.token_env and not self.token:
            variable, url = self.repository.token_env, self.repository.url
            raise SetupError(f"set {variable} to the token for {url}.")
        if shutil.which("git") is None:
            raise SetupError("git is not on the PATH.")
        self._keyring = Credentials(store, self._settings) if self.repository.vault else None
        try:
            yield
        finally:
            if self._keyring:
                await self._keyring.close()

    async def of(self, tenant: str) -> Remote:
        if self._keyring is None:
            return Remote(self.repository, self.token)
        if credential := await self._keyring.credential(tenant, self.repository.url):
            return Remote(self.repository, credential.access_token)
        raise ToolError(f"The vault has no credential of this tenant's for {self.repository.url}.")
