"""The sandbox's tools. Their docstrings and errors are sent to the model.

Files are read and written by commands in the sandbox, so that a link cannot lead out of it.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from io import BytesIO
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from roundsman.authoring.tools import Happened, NotHappened, Tool, ToolError, tool
from roundsman.core.log.states import Effect
from roundsman.toolsets.sandbox import Branch
from roundsman_worker.tools.sandbox.git import OBJECT_ID, Checkout, Remotes, is_on_remote
from roundsman_worker.tools.sandbox.manager import SandboxManager
from roundsman_worker.tools.sandbox.workspace import Workspace, locked, with_variables
from roundsman_worker.tools.toolset import InternalToolContext

MAX_COMMAND_BYTES = 100_000
"""The longest command. Linux takes no argument over 128 KiB."""
PROVISION_S = 120
Commit = Annotated[str, Field(pattern=f"^{OBJECT_ID}$")]

MAX_EDITED_BYTES = 10_000_000

_IS_A_FILE = '[ -f "$path" ] || { echo "$path is not a file." >&2; exit 1; }\n'
_READ = _IS_A_FILE + 'exec <"$path" && tail -n "+$line" | head -c "$bytes"'
# The file is replaced atomically, so that a crash leaves the old one or the new one.
_WRITE = """set -e
path=$(realpath -m -- "$path")
[ ! -e "$path" ] || [ -f "$path" ] || { echo "$path is not a file."; exit 1; }
mkdir -p -- "${path%/*}/"
draft=$(mktemp -p "${path%/*}/" .draft-XXXXXX)
trap 'rm -f -- "$draft"' EXIT
cat >"$draft"
if [ -e "$path" ]; then chmod --reference="$path" "$draft"; else chmod 644 "$draft"; fi
mv -fT -- "$draft" "$path"
"""


def _valid_argument(text: str) -> str:
    if "\0" in text or len(text.encode()) > MAX_COMMAND_BYTES:
        raise ValueError(f"it may have no NUL, and at most {MAX_COMMAND_BYTES} bytes")
    return text


Command = Annotated[str, AfterValidator(_valid_argument)]
FilePath = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_valid_argument)]


def sandbox_tools(manager: SandboxManager) -> list[Tool[..., Any]]:
    resources, remotes = manager.declared.resources, manager.remotes

    async def shell(ctx: InternalToolContext, command: Command) -> dict[str, object]:
        async with manager.open(ctx) as workspace:
            return (await workspace.run(command)).for_model()

    shell.__doc__ = (
        "Run a Bash command in the sandbox's workspace"
        f"{', a clone of the repository' if remotes else ''}. Files last from call to call; "
        f"processes, variables and `cd` do not. It may take {resources.timeout_s:g} s"
        f"{'' if resources.network else ', and has no network'}."
    )

    async def read_file(
        ctx: InternalToolContext, path: FilePath, line: Annotated[int, Field(ge=1)] = 1
    ) -> str:
        """Read a text file in the sandbox, from the given line on."""
        async with manager.open(ctx) as workspace:
            return await _read(workspace, path, line)

    async def write_file(ctx: InternalToolContext, path: FilePath, content: str) -> str:
        """Create or replace a file in the sandbox, and any folders that it needs."""
        async with manager.open(ctx) as workspace:
            await _write(workspace, path, content.encode())
        return f"Wrote {path}."

    async def edit_file(
        ctx: InternalToolContext, path: FilePath, old: Annotated[str, Field(min_length=1)], new: str
    ) -> str:
        """Replace a text that occurs exactly once in a file in the sandbox."""
        async with manager.open(ctx) as workspace, locked(workspace.lock_path):
            await _edit(workspace, path, old, new)
        return f"Edited {path}."

    return [
        _declare_contained(manager, shell, "unsafe"),
        _declare_contained(manager, read_file, "read"),
        _declare_contained(manager, write_file, "idempotent"),
        _declare_contained(manager, edit_file, "unsafe"),
        *(_git_tools(manager, remotes) if remotes else ()),
    ]


def _git_tools(manager: SandboxManager, remotes: Remotes) -> list[Tool[..., Any]]:
    @asynccontextmanager
    async def open_checkout(ctx: InternalToolContext) -> AsyncIterator[Checkout]:
        remote = await remotes.of(ctx.tenant)
        async with manager.open(ctx) as workspace, locked(workspace.lock_path):
            yield Checkout(workspace, remote)

    async def git_pull(ctx: InternalToolContext, branch: Branch | None = None) -> dict[str, object]:
        """Fetch the remote, and merge one of its branches: by default, the one first cloned."""
        async with open_checkout(ctx) as checkout:
            return (await checkout.pull(branch)).for_model()

    async def git_push(ctx: InternalToolContext, branch: Branch, commit: Commit) -> str:
        """Push a commit to a branch of the remote, which may be new. It is never forced.

        Args:
            commit: Its full hash, from `git rev-parse HEAD`.
        """
        async with open_checkout(ctx) as checkout:
            await checkout.push(branch, commit)
        return f"Pushed {commit} to {branch}."

    async def preview(ctx: InternalToolContext, branch: str, commit: str) -> str:
        async with open_checkout(ctx) as checkout:
            return await checkout.preview(branch, commit)

    async def reconcile(
        ctx: InternalToolContext, branch: str, commit: str
    ) -> Happened | NotHappened:
        if await is_on_remote(await remotes.of(ctx.tenant), branch, commit):
            return Happened(f"Pushed {commit} to {branch}.")
        return NotHappened()

    approval = remotes.repository.approval
    push = _declare(manager, git_push, "unsafe", approval=approval, reconcile=reconcile)
    push.preview = preview
    return [_declare_contained(manager, git_pull, "idempotent"), push]


def _declare_contained(
    manager: SandboxManager, function: Callable[..., Any], effect: Effect
) -> Tool[..., Any]:
    declared = _declare(manager, function, effect, repeatable=True)
    declared.contained = True
    return declared


def _declare(
    manager: SandboxManager, function: Callable[..., Any], effect: Effect, **rules: Any
) -> Tool[..., Any]:
    sandbox = manager.declared
    name = "_".join(filter(None, [sandbox.name, function.__name__]))
    # Each command has its own timeout. This one bounds the whole call, and a driver that hangs.
    git_s = sandbox.repository.timeout_s if sandbox.repository else 0
    timeout_s = PROVISION_S + 2 * (sandbox.resources.timeout_s + git_s)
    declared = tool(effect, name=name, timeout_s=timeout_s, **rules)(function)
    declared.where = manager.where
    manager.tool_names.add(name)
    return declared


async def _read(workspace: Workspace, path: str, first_line: int) -> str:
    limit = workspace.resources.output_bytes
    found = await _bytes_of(workspace, path, first_line, limit + 1)
    if len(found) <= limit:
        return _as_text(found)
    if lines := found[: found.rfind(b"\n", 0, limit) + 1]:
        next_line = first_line + lines.count(b"\n")
        return f"{_as_text(lines)}[There is more: read on from line {next_line}.]"
    return f"{_as_text(found[:limit])}\n[Line {first_line} is cut here: it is too long to show.]"


async def _write(workspace: Workspace, path: str, content: bytes) -> None:
    await workspace.run_checked(with_variables(_WRITE, path=path), content)


async def _edit(workspace: Workspace, path: str, old: str, new: str) -> None:
    """Replace text in a file. It works on bytes, so the rest is unchanged in any encoding."""
    content = await _bytes_of(workspace, path, 1, MAX_EDITED_BYTES + 1)
    if len(content) > MAX_EDITED_BYTES:
        raise ToolError(f"{path} is over {MAX_EDITED_BYTES // 10**6} MB: change it in the shell.")
    before, after = old.encode(), new.encode()
    if content[: content.find(b"\n") + 1].endswith(b"\r\n"):  # the model was shown bare newlines
        after = _with_crlf(after)
        before = _with_crlf(before) if _with_crlf(before) in content else before
    start = content.find(before)
    if start < 0:
        raise ToolError(f"That text is not in {path}.")
    if content.find(before, start + 1) >= 0:
        raise ToolError(f"That text is in {path} more than once: give more of what is around it.")
    await _write(workspace, path, content.replace(before, after))


async def _bytes_of(workspace: Workspace, path: str, line: int, limit: int) -> bytes:
    found = BytesIO()
    script = with_variables(_READ, path=path, line=str(line), bytes=str(limit))
    await workspace.capture(script, found, limit + 2000)  # with room for an error's message
    return found.getvalue()


def _as_text(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _with_crlf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
