"""Today's agent with a stand-in for each tool. The model sees no difference, and nothing is done.

A stand-in is a new, plain `Tool`. It takes its name, schema and rules from the real one, but not
its function, `reconcile`, preview or queue. No toolset is started, so no MCP server or sandbox is.
"""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Sequence, Set
from contextlib import asynccontextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from roundsman import Agent, Sleep, Tool, ToolContext, ToolError, TransientError, sleep
from roundsman.authoring.harness import confirm_plan
from roundsman.authoring.tasks import TaskTool
from roundsman.core.values import Json
from roundsman.runtime.credentials import Credential
from roundsman.runtime.scrubbing import Scrubber
from roundsman.runtime.settings import Settings
from roundsman.store.access.vault import StoredCredential
from roundsman.store.store import Store
from roundsman_kit.evaluation.playback import Results, play, with_files
from roundsman_kit.evaluation.recording import RecordedCall, Recording
from roundsman_worker.agents import LoadedAgent
from roundsman_worker.tools.around import Around
from roundsman_worker.tools.attempt import Attempt, AttemptResult
from roundsman_worker.tools.credentials import Credentials
from roundsman_worker.tools.toolset import InternalToolContext, LoadedToolset

WRITE_RESULT = "Done."
NO_RESULT = "This call has no result just now."
SLACK_S = 60
"""A stand-in must not time out on a busy machine, nor before a live read that it makes."""

_CONTEXT = "<context>"  # no parameter can have this name


@dataclass(frozen=True)
class World:
    """What stand-ins answer from."""

    stored: Callable[[str], tuple[Recording, Results]]
    """The stored run for a rerun's id, and its results."""
    credentials: Credentials
    live_reads: bool


class StandInAgent(LoadedAgent):
    def __init__(self, world: World, agent: Agent, settings: Settings, *, queues: Set[str]) -> None:
        self._world, self._around_tool = world, agent.around_tool
        harmless = replace(
            agent,
            around_tool=None,
            lifespan=agent.lifespan if world.live_reads else None,
            on_end=(),
            on_wait=(),
            schedules=(),
            # An outage is waited out until the breaker's first probe has failed, and no longer.
            limits=agent.limits.changed({"max_outage_s": 0}),
        )
        super().__init__(harmless, settings, queues=queues)

    @asynccontextmanager
    async def running(
        self, store: Store, scrubber: Scrubber, deps: Any = None
    ) -> AsyncIterator[None]:
        async with super().running(store, scrubber, deps):
            self.credentials = self._world.credentials
            yield

    def _load_tools(self) -> tuple[list[LoadedToolset], list[Tool[..., Any]]]:
        toolsets, harness_tools = super()._load_tools()
        stand_ins = (_StandInToolset(each, self._stand_in, self._world) for each in toolsets)
        return list(stand_ins), list(map(self._stand_in, harness_tools))

    def _stand_in(self, real: Tool[..., Any]) -> Tool[..., Any]:
        if real.delegates or real is confirm_plan:
            return real  # the first starts a rerun of the sub-agent, and the second returns a text

        async def answer(**arguments: Any) -> Any:
            return await self._answer(real, arguments.pop(_CONTEXT), arguments)

        signature = copy.copy(real.signature)
        signature.context_parameter, signature.context_type = _CONTEXT, InternalToolContext
        timeout_s = real.rules.timeout_s + SLACK_S
        rules = replace(real.rules, reconcile=None, queue=None, retries=0, timeout_s=timeout_s)
        stand_in = Tool(answer, rules, signature)
        stand_in.contained = real.contained
        stand_in.where = _here if real.where else None  # such a tool is refused secrets
        return stand_in

    async def _answer(
        self, real: Tool[..., Any], ctx: InternalToolContext, arguments: dict[str, Any]
    ) -> Any:
        if real is sleep:
            return Sleep(0)
        _, results = self._world.stored(ctx.run.job.root_id)
        action = next(a for a in ctx.run.ledger.latest if a.idempotency_key == ctx.idempotency_key)
        was_edited = action.approved and action.shown_digest is None
        call = RecordedCall(self.name, action, action.arguments if was_edited else None)
        is_read = real.rules.effect == "read"
        if stored := results.take(call, is_read=is_read):
            return play(stored)
        if not (is_read or real.contained):  # a sandbox's command is run for its output
            return WRITE_RESULT
        if self._world.live_reads and _is_plain_read(real):
            result = await self._attempt(real, ctx, arguments)
            if result.outcome in ("tool_error", "raised"):
                raise ToolError(result.error)
            if result.outcome != "returned":
                raise TransientError(result.error)
            if not result.open_wait:
                return with_files(result.value, result.files)
        results.missing.append(call)
        raise ToolError(NO_RESULT)

    async def _attempt(
        self, real: Tool[..., Any], ctx: InternalToolContext, arguments: dict[str, Any]
    ) -> AttemptResult:
        own = ToolContext(**{each.name: getattr(ctx, each.name) for each in fields(ToolContext)})
        around = Around(partial(self._around_tool, own)) if self._around_tool else None
        max_bytes = ctx.run.limits.max_payload_bytes
        attempt = Attempt(real, arguments, own, ctx.scrubber, max_bytes, around)
        never = asyncio.get_running_loop().create_future()
        result = await attempt.result(real.rules.timeout_s, never)
        return result or AttemptResult("timed_out", error="The tool timed out.")


def _is_plain_read(tool: Tool[..., Any]) -> bool:
    """Whether it is a function of the user's own, which reads, and may run in any process."""
    is_built_in = tool.signature.context_type is InternalToolContext
    runs_elsewhere = isinstance(tool, TaskTool) or tool.rules.queue
    return tool.rules.effect == "read" and not (is_built_in or runs_elsewhere)


async def _here(ctx: InternalToolContext) -> None:
    return None


class _StandInToolset(LoadedToolset):
    def __init__(
        self,
        real: LoadedToolset,
        stand_in: Callable[[Tool[..., Any]], Tool[..., Any]],
        world: World,
    ) -> None:
        self._real, self._stand_in, self._world = real, stand_in, world
        self.tools = list(map(stand_in, real.tools))
        self.lists_as, self.secrets = real.lists_as, real.secrets

    async def list_tools(self, ctx: InternalToolContext) -> Json:
        stored, _ = self._world.stored(ctx.run.job.root_id)
        if listed := stored.listing(ctx.run.job.agent, str(self.lists_as)):
            return listed.tools
        raise ToolError("The stored run has no list of them, and an evaluation asks no server.")

    def tools_from(self, listing: Json) -> Sequence[Tool[..., Any]]:
        return list(map(self._stand_in, self._real.tools_from(listing)))


class TenantKeys(Credentials):
    """The real vault, only read. A refresh would use up a token that the fleet needs."""

    def __init__(self, store: Store, settings: Settings, *, allowed: bool) -> None:
        super().__init__(store, settings)
        self._allowed = allowed

    async def credential(
        self, tenant: str, server: str, *, refused: Credential | None = None
    ) -> Credential | None:
        if not self._allowed:
            raise ToolError("It needs the tenant's own key, which only --tenant-keys allows.")
        return await super().credential(tenant, server)

    async def _await_refresh(self, stored: StoredCredential, credential: Credential) -> None:
        raise ToolError("The tenant's OAuth token is due for a refresh, which only a worker makes.")
