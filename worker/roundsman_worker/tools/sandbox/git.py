"""Clones, pulls and pushes for a sandbox, through a bare mirror on the host.

Only Git on the host has the token, and it never opens a workspace: packs of objects are all that
cross. So no hook, setting or remote that is written in a workspace can run on the host, or send the
token elsewhere.
"""

import asyncio
import base64
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from roundsman.authoring.tools import ToolError
from roundsman.core.errors import SetupError
from roundsman.runtime.scrubbing import Scrubber
from roundsman.runtime.settings import Settings
from roundsman.store.store import Store
from roundsman.toolsets import Repository
from roundsman.toolsets.sandbox import SandboxLost, SandboxUnavailable
from roundsman_worker.tools.credentials import Credentials
from roundsman_worker.tools.sandbox.workspace import (
    MB,
    CommandResult,
    Workspace,
    running,
    with_variables,
)

PIPE = asyncio.subprocess.PIPE
MAX_ERROR_CHARS = 2000
INHERITED_VARIABLES = (
    *("PATH", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "SSL_CERT_FILE"),
    *("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"),
)
# Git exits with 141 (SIGPIPE) when `head` has read enough.
_GIT_WITH_OUTPUT_LIMIT = 'set -o pipefail; { git "$@" || [ $? = 141 ]; } | head -c "$0"'

OBJECT_ID = r"[0-9a-f]{40}"
REFSPECS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
MAX_REFS_BYTES = 50 * MB
MAX_SHOWN_BYTES = 20_000

_INIT = """set -e
git init -q -b "$branch"
git config user.name Roundsman
git config user.email roundsman@localhost
git remote add origin use-the-tools-git_pull-and-git_push
"""
_SET_REFS = """set -e
git for-each-ref --format='delete %(refname)' refs/remotes/origin |
    git update-ref --no-deref --stdin
git update-ref --stdin
"""
_CHECK_OUT = 'git checkout -q -B "$branch" --track "refs/remotes/origin/$branch" --'
_TIPS = "git for-each-ref --format='%(objectname)' refs/remotes/origin"
_PACK = """git cat-file -e "$commit^{commit}" && { echo "$commit"; git for-each-ref \
--format='^%(objectname)' refs/remotes/origin; } | git pack-objects -q --revs --stdout"""


class GitFailed(ToolError):
    def __init__(self, message: str, printed: str = "") -> None:
        super().__init__(f"{printed}{message}".strip()[-MAX_ERROR_CHARS:])
        self.printed = printed


@dataclass(frozen=True, repr=False)
class Remote:
    """A repository, with the token to use for it."""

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
        """Run Git on a bare repository on the host, and return its output."""
        git = ("bash", "-c", _GIT_WITH_OUTPUT_LIMIT, str(max_bytes)) if max_bytes else ("git",)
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
                printed, stderr = await process.communicate(given)
        except TimeoutError:
            raise GitFailed(f"git took over {self.repository.timeout_s:g} s.") from None
        text = (printed or b"").decode(errors="surrogateescape")
        if process.returncode and b"terminal prompts disabled" in stderr:
            raise GitFailed(f"The server {'refused the' if self.token else 'wants a'} token.")
        if process.returncode:
            scrubber = Scrubber([self.token or "", self._login()])
            raise GitFailed(scrubber.text(stderr.decode(errors="replace")), scrubber.text(text))
        return text

    def _login(self) -> str:
        login = f"{self.repository.username}:{self.token}" if self.token else ""
        return base64.b64encode(login.encode()).decode()

    def _environment(self) -> dict[str, str]:
        """Git's environment. It holds the token, as others could read an argument or a file."""
        config = {
            "http.followRedirects": "false",  # the header would go along
            "http.lowSpeedLimit": "1",  # so that a transfer ends even if its worker has died
            "http.lowSpeedTime": str(round(self.repository.timeout_s) + 1),
            "gc.auto": "0",
            "maintenance.auto": "false",
        }
        if self.token:
            config["http.extraHeader"] = f"Authorization: Basic {self._login()}"
        env = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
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
    """Gives each tenant a `Remote`, with a token from the environment or the vault."""

    def __init__(self, repository: Repository, settings: Settings) -> None:
        self.repository, self._settings = repository, settings
        self.token = os.environ.get(repository.token_env or "", "").strip() or None
        self._credentials: Credentials | None = None

    @asynccontextmanager
    async def running(self, store: Store) -> AsyncIterator[None]:
        if self.repository.token_env and not self.token:
            variable, url = self.repository.token_env, self.repository.url
            raise SetupError(f"set {variable} to the token for {url}.")
        if shutil.which("git") is None:
            raise SetupError("git is not on the PATH.")
        self._credentials = Credentials(store, self._settings) if self.repository.vault else None
        try:
            yield
        finally:
            if self._credentials:
                await self._credentials.close()

    async def of(self, tenant: str) -> Remote:
        if self._credentials is None:
            return Remote(self.repository, self.token)
        if credential := await self._credentials.credential(tenant, self.repository.url):
            return Remote(self.repository, credential.access_token)
        raise ToolError(f"The vault has no credential of this tenant's for {self.repository.url}.")


class Checkout:
    """A workspace's clone of a remote."""

    def __init__(self, workspace: Workspace, remote: Remote) -> None:
        self._workspace, self._remote = workspace, remote
        self._url, self._timeout_s = remote.repository.url, remote.repository.timeout_s

    async def clone(self) -> None:
        try:
            mirror = self._workspace.mirror_path
            await self._git("clone", "-q", "--bare", "--template=", "--no-local", self._url, mirror)
            branch, refs = await self._branch(), await self._refs()
            if refs and f"refs/heads/{branch}" not in refs:
                raise ToolError(f"It has no branch {branch}.")
            await self._in_sandbox(with_variables(_INIT, branch=branch))
            if refs:
                await self._copy_to_sandbox(refs, [])
                await self._in_sandbox(with_variables(_CHECK_OUT, branch=branch))
        except ToolError as error:
            raise ToolError(f"{self._url} could not be cloned. {error}") from None

    async def pull(self, branch: str | None) -> CommandResult:
        await self._git("fetch", "-q", "--prune", self._url, *REFSPECS)
        branch, refs = branch or await self._branch(), await self._refs()
        if f"refs/heads/{branch}" not in refs:
            raise ToolError(f"The remote has no branch {branch}.")
        await self._copy_to_sandbox(refs, await self._shared_tips())
        merge = with_variables('git merge --no-edit "refs/remotes/origin/$branch"', branch=branch)
        return await self._workspace.run(merge)

    async def preview(self, branch: str, commit: str) -> str:
        """Describe a push for a reviewer, from the mirror, where no setting can hide a change."""
        await self._copy_to_mirror(commit)
        refs = await self._refs()
        base = next((b for b in (branch, await self._branch()) if f"refs/heads/{b}" in refs), None)
        new = (commit, f"^refs/heads/{base}") if base else (commit,)
        count = (await self._git("rev-list", "--count", *new)).strip()
        parts = [f"Commits{f' beyond {base}' if base else ''}: {count}"]
        for form in (("--format=%h %s", "--stat=100"), ("--patch",)):
            log = ("log", "--diff-merges=first-parent", *form, *new)
            text = await self._git(*log, max_bytes=MAX_SHOWN_BYTES)
            if len(text.encode(errors="surrogateescape")) == MAX_SHOWN_BYTES:
                # At a line's end, since half a secret would not be masked.
                text = text.rpartition("\n")[0] + "\n[The rest is left out.]"
            parts.append(text.rstrip())
        return "\n\n".join(parts)

    async def push(self, branch: str, commit: str) -> None:
        """Push a commit. A `ToolError` means that the remote is unchanged."""
        await self._copy_to_mirror(commit)
        push = ("push", "--porcelain", self._url, f"{commit}:refs/heads/{branch}")
        await self._git(*push, "--dry-run")  # a bad token or a dead server leaves no doubt here
        try:
            await self._git(*push)
        except GitFailed as failure:
            if re.search(r"^!\t.*\t\[(remote )?rejected\]", failure.printed, re.MULTILINE):
                raise
            raise ConnectionError(str(failure)) from None
        track = 'git update-ref "refs/remotes/origin/$branch" "$commit"'
        with suppress(SandboxLost, SandboxUnavailable):  # it is pushed, whatever happens now
            await self._workspace.run(with_variables(track, branch=branch, commit=commit))

    async def _copy_to_mirror(self, commit: str) -> None:
        """Copy a commit to the mirror. Its id is its hash, so it is just what was approved."""
        workspace, resources = self._workspace, self._workspace.resources
        with workspace.temp_file() as pack:
            script = with_variables(_PACK, commit=commit)
            await workspace.capture(script, pack, resources.file_mb * MB, self._timeout_s)
            pack.flush()
            bound = f"{resources.memory_mb}m"
            await self._git("index-pack", "--strict", "--stdin", stdin=pack, GIT_ALLOC_LIMIT=bound)
        if (await self._git("cat-file", "-t", commit)).strip() != "commit":
            raise ToolError(f"{commit} is not a commit.")

    async def _copy_to_sandbox(self, refs: dict[str, str], has: list[str]) -> None:
        wanted = _lines([*refs.values(), *(f"^{tip}" for tip in has)])
        with self._workspace.temp_file() as pack:
            packing = ("pack-objects", "-q", "--revs", "--delta-base-offset", "--stdout")
            await self._git(*packing, stdin=wanted, stdout=pack)
            await self._in_sandbox("git index-pack --stdin", pack)
        local = {re.sub("^refs/heads/", "refs/remotes/origin/", r): id for r, id in refs.items()}
        await self._in_sandbox(_SET_REFS, _lines([f"update {r} {id}" for r, id in local.items()]))

    async def _shared_tips(self) -> list[str]:
        """The commits that the workspace says it has, if the mirror has them too."""
        message = BytesIO()
        await self._workspace.capture(_TIPS, message, MAX_REFS_BYTES)
        tips = re.findall(OBJECT_ID, message.getvalue().decode(errors="replace"))
        known = await self._git("cat-file", "--batch-check", stdin=_lines(tips))
        return re.findall(rf"({OBJECT_ID}) commit", known)

    async def _branch(self) -> str:
        declared = self._remote.repository.branch
        return declared or (await self._git("symbolic-ref", "HEAD")).strip().split("/", 2)[2]

    async def _refs(self) -> dict[str, str]:
        listed = await self._git("for-each-ref", "--format=%(refname) %(objectname)")
        return dict(line.split(" ") for line in listed.split("\n") if line)

    async def _git(self, *arguments: str | Path, **options: Any) -> str:
        return await self._remote.git(self._workspace.mirror_path, *arguments, **options)

    async def _in_sandbox(self, script: str, stdin: bytes | IO[bytes] = b"") -> None:
        await self._workspace.run_checked(script, stdin, self._timeout_s)


async def is_on_remote(remote: Remote, branch: str, commit: str) -> bool:
    """Whether a commit is on a remote branch. It needs no workspace, which may have been lost."""
    url, ref = remote.repository.url, f"refs/heads/{branch}"
    with tempfile.TemporaryDirectory(prefix="roundsman-") as name:
        folder = Path(name)
        await remote.git(folder, "init", "-q", "--bare", "--template=")
        listed = (await remote.git(folder, "ls-remote", url, ref)).split("\n")
        tip = next((line.split("\t")[0] for line in listed if line.endswith(f"\t{ref}")), None)
        if tip in (None, commit):
            return tip == commit
        await remote.git(folder, "fetch", "-q", "--no-tags", url, f"{ref}:{ref}")
        return commit in await remote.git(folder, "rev-list", ref)  # others may have built on it


def _lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
