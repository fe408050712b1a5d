"""Moves commits between a workspace and its remote, by way of the host's own mirror.

Only packs of objects cross, as plain bytes. So no hook, setting or remote that is written in the
workspace can run on the host, or send the token elsewhere.
"""

import re
import tempfile
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO

from roundsman.authoring.tools import ToolError
from roundsman.toolsets.sandbox import SandboxLost, SandboxUnavailable
from roundsman_worker.tools.sandbox.remote import GitFailed, Remote
from roundsman_worker.tools.sandbox.watch import MB
from roundsman_worker.tools.sandbox.workspace import Ran, Workspace, with_values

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


class Checkout:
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
            await self._inside(with_values(_INIT, branch=branch))
            if refs:
                await self._deliver(refs, [])
                await self._inside(with_values(_CHECK_OUT, branch=branch))
        except ToolError as error:
            raise ToolError(f"{self._url} could not be cloned. {error}") from None

    async def pull(self, branch: str | None) -> Ran:
        await self._git("fetch", "-q", "--prune", self._url, *REFSPECS)
        branch, refs = branch or await self._branch(), await self._refs()
        if f"refs/heads/{branch}" not in refs:
            raise ToolError(f"The remote has no branch {branch}.")
        await self._deliver(refs, await self._shared_tips())
        merge = with_values('git merge --no-edit "refs/remotes/origin/$branch"', branch=branch)
        return await self._workspace.run(merge)

    async def preview(self, branch: str, commit: str) -> str:
        """From the mirror, so nothing that is set in the workspace can hide a change."""
        await self._take_in(commit)
        refs = await self._refs()
        base = next((b for b in (branch, await self._branch()) if f"refs/heads/{b}" in refs), None)
        new = (commit, f"^refs/heads/{base}") if base else (commit,)
        count = (await self._git("rev-list", "--count", *new)).strip()
        parts = [f"Commits{f' beyond {base}' if base else ''}: {count}"]
        for form in (("--format=%h %s", "--stat=100"), ("--patch",)):
            log = ("log", "--diff-merges=first-parent", *form, *new)
            mirror = self._workspace.mirror_path
            text = await self._remote.git(mirror, *log, max_bytes=MAX_SHOWN_BYTES)
            if len(text.encode(errors="surrogateescape")) == MAX_SHOWN_BYTES:
                # At a line's end, since half a secret would not be masked.
                text = text.rpartition("\n")[0] + "\n[The rest is left out.]"
            parts.append(text.rstrip())
        return "\n\n".join(parts)

    async def push(self, branch: str, commit: str) -> None:
        """A `ToolError` means that the remote is as it was."""
        await self._take_in(commit)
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
            await self._workspace.run(with_values(track, branch=branch, commit=commit))

    async def _take_in(self, commit: str) -> None:
        """An object's name is its hash, so the mirror now holds just what was approved."""
        workspace, resources = self._workspace, self._workspace.resources
        with workspace.scratch() as pack:
            script = with_values(_PACK, commit=commit)
            await workspace.take(script, pack, resources.file_mb * MB, self._timeout_s)
            pack.flush()
            bound = f"{resources.memory_mb}m"
            mirror, index = workspace.mirror_path, ("index-pack", "--strict", "--stdin")
            await self._remote.git(mirror, *index, stdin=pack, GIT_ALLOC_LIMIT=bound)
        if (await self._git("cat-file", "-t", commit)).strip() != "commit":
            raise ToolError(f"{commit} is not a commit.")

    async def _deliver(self, refs: dict[str, str], has: list[str]) -> None:
        wanted = _lines([*refs.values(), *(f"^{tip}" for tip in has)])
        with self._workspace.scratch() as pack:
            packing = ("pack-objects", "-q", "--revs", "--delta-base-offset", "--stdout")
            await self._git(*packing, stdin=wanted, stdout=pack)
            await self._inside("git index-pack --stdin", pack)
        inside = {re.sub("^refs/heads/", "refs/remotes/origin/", r): id for r, id in refs.items()}
        await self._inside(_SET_REFS, _lines([f"update {r} {id}" for r, id in inside.items()]))

    async def _shared_tips(self) -> list[str]:
        """The commits that the workspace says it has, if the mirror has them too."""
        said = BytesIO()
        await self._workspace.take(_TIPS, said, MAX_REFS_BYTES)
        tips = re.findall(OBJECT_ID, said.getvalue().decode(errors="replace"))
        known = await self._git("cat-file", "--batch-check", stdin=_lines(tips))
        return re.findall(rf"({OBJECT_ID}) commit", known)

    async def _branch(self) -> str:
        declared = self._remote.repository.branch
        return declared or (await self._git("symbolic-ref", "HEAD")).strip().split("/", 2)[2]

    async def _refs(self) -> dict[str, str]:
        listed = await self._git("for-each-ref", "--format=%(refname) %(objectname)")
        return dict(line.split(" ") for line in listed.split("\n") if line)

    async def _git(
        self, *arguments: str | Path, stdin: bytes = b"", stdout: IO[bytes] | None = None
    ) -> str:
        mirror = self._workspace.mirror_path
        return await self._remote.git(mirror, *arguments, stdin=stdin, stdout=stdout)

    async def _inside(self, script: str, stdin: bytes | IO[bytes] = b"") -> None:
        await self._workspace.must(script, stdin, self._timeout_s)


async def is_on_remote(remote: Remote, branch: str, commit: str) -> bool:
    """It needs no workspace, which may have been lost with the worker that pushed."""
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
