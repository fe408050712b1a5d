"""A sandbox's tools, as the model sees them."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from roundsman.authoring.tools import Happened, NotHappened, Tool, tool
from roundsman.core.log.states import Effect
from roundsman.toolsets.sandbox import Branch
from roundsman_worker.tools.sandbox import files
from roundsman_worker.tools.sandbox.checkout import OBJECT_ID, Checkout, is_on_remote
from roundsman_worker.tools.sandbox.manager import SandboxManager
from roundsman_worker.tools.sandbox.processes import locked
from roundsman_worker.tools.sandbox.remote import Remotes
from roundsman_worker.tools.toolset import InternalToolContext

MAX_COMMAND_BYTES = 100_000
"""Linux takes no argument over 128 KiB."""
PROVISION_S = 120


def _fit_for_a_program(text: str) -> str:
    if "\0" in text or len(text.encode()) > MAX_COMMAND_BYTES:
        raise ValueError(f"it may have no NUL, and at most {MAX_COMMAND_BYTES} bytes")
    return text


Command = Annotated[str, AfterValidator(_fit_for_a_program)]
FilePath = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_fit_for_a_program)]
Commit = Annotated[str, Field(pattern=f"^{OBJECT_ID}$")]


def sandbox_tools(custody: SandboxManager) -> list[Tool[..., Any]]:
    resources, remotes = custody.declared.resources, custody.remotes

    async def shell(ctx: InternalToolContext, command: Command) -> dict[str, object]:
        async with custody.open(ctx) as workspace:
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
        async with custody.open(ctx) as workspace:
            return await files.read(workspace, path, line)

    async def write_file(ctx: InternalToolContext, path: FilePath, content: str) -> str:
        """Create or replace a file in the sandbox, and any folders that it needs."""
        async with custody.open(ctx) as workspace:
            await files.write(workspace, path, content.encode())
        return f"Wrote {path}."

    async def edit_file(
        ctx: InternalToolContext, path: FilePath, old: Annotated[str, Field(min_length=1)], new: str
    ) -> str:
        """Replace a text that occurs exactly once in a file in the sandbox."""
        async with custody.open(ctx) as workspace, locked(workspace.lock_path):
            await files.edit(workspace, path, old, new)
        return f"Edited {path}."

    return [
        _contained(custody, shell, "unsafe"),
        _contained(custody, read_file, "read"),
        _contained(custody, write_file, "idempotent"),
        _contained(custody, edit_file, "unsafe"),
        *(_git_tools(custody, remotes) if remotes else ()),
    ]


def _git_tools(custody: SandboxManager, remotes: Remotes) -> list[Tool[..., Any]]:
    async def git_pull(ctx: InternalToolContext, branch: Branch | None = None) -> dict[str, object]:
        """Fetch the remote, and merge one of its branches: by default, the one first cloned."""
        remote = await remotes.of(ctx.tenant)
        async with custody.open(ctx) as workspace, locked(workspace.lock_path):
            return (await Checkout(workspace, remote).pull(branch)).for_model()

    async def git_push(ctx: InternalToolContext, branch: Branch, commit: Commit) -> str:
        """Push a commit to a branch of the remote, which may be new. It is never forced.

        Args:
            commit: Its full hash, from `git rev-parse HEAD`.
        """
        remote = await remotes.of(ctx.tenant)
        async with custody.open(ctx) as workspace, locked(workspace.lock_path):
            await Checkout(workspace, remote).push(branch, commit)
        return f"Pushed {commit} to {branch}."

    async def preview(ctx: InternalToolContext, branch: str, commit: str) -> str:
        remote = await remotes.of(ctx.tenant)
        async with custody.open(ctx) as workspace, locked(workspace.lock_path):
            return await Checkout(workspace, remote).preview(branch, commit)

    async def reconcile(
        ctx: InternalToolContext, branch: str, commit: str
    ) -> Happened | NotHappened:
        if await is_on_remote(await remotes.of(ctx.tenant), branch, commit):
            return Happened(f"Pushed {commit} to {branch}.")
        return NotHappened()

    approval = remotes.repository.approval
    push = _declare(custody, git_push, "unsafe", approval=approval, reconcile=reconcile)
    push.preview = preview
    return [_contained(custody, git_pull, "idempotent"), push]


def _contained(
    custody: SandboxManager, function: Callable[..., Any], effect: Effect
) -> Tool[..., Any]:
    declared = _declare(custody, function, effect, repeatable=True)
    declared.contained = True
    return declared


def _declare(
    custody: SandboxManager, function: Callable[..., Any], effect: Effect, **rules: Any
) -> Tool[..., Any]:
    sandbox = custody.declared
    name = "_".join(filter(None, [sandbox.name, function.__name__]))
    # Each step keeps its own time and says so. This bounds a driver that hangs, and a call's sum.
    git_s = sandbox.repository.timeout_s if sandbox.repository else 0
    timeout_s = PROVISION_S + 2 * (sandbox.resources.timeout_s + git_s)
    declared = tool(effect, name=name, timeout_s=timeout_s, **rules)(function)
    declared.where = custody.where
    custody.tool_names.add(name)
    return declared
