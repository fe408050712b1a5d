"""One Claude Code, with its gateway, its tools and its conversations."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions

from roundsman.authoring.port import Calls
from roundsman.core.log.transcript import Message, Text, ToolCall, ToolDefinition
from roundsman.harnesses.claude_code import private
from roundsman.harnesses.claude_code.child import Child, start_child
from roundsman.harnesses.claude_code.conversation import Conversation
from roundsman.harnesses.claude_code.gateway import open_gateway
from roundsman.harnesses.claude_code.hooks import Hooks
from roundsman.harnesses.claude_code.options import for_the_child, sub_agents
from roundsman.harnesses.claude_code.tools import Toolbox


class Session:
    """`open_session` starts its child."""

    child: Child

    def __init__(
        self,
        calls: Calls,
        options: ClaudeAgentOptions,
        scope: str,
        own_tools: Sequence[ToolDefinition],
        history: Sequence[Message],
    ) -> None:
        self._calls = calls
        self._toolbox = toolbox = Toolbox(calls, options, own_tools, self.fail)
        self._sub_agents: dict[str, asyncio.Future[Conversation]] = defaultdict(asyncio.Future)
        self.conversation = Conversation(calls, toolbox, self._in_full, scope, history)
        self.hooks = Hooks(options, toolbox, self.fail)
        self.failure: Exception | None = None
        self.command = private.command(for_the_child(options, toolbox))
        self.client_options = ClaudeAgentOptions(
            system_prompt=options.system_prompt,
            mcp_servers=toolbox.servers,
            hooks=self.hooks.matchers,
            can_use_tool=self.hooks.can_use_tool,
            agents=sub_agents(options, toolbox),
            forward_subagent_text=True,  # or we hear of no denied call in a sub-agent's sub-agent
            verbatim_prompts=True,  # or "@/etc/passwd" in a prompt would read that file
        )
        """What the SDK's client tells the child once it has started."""

    def fail(self, error: Exception) -> None:
        """End the session with an error that the SDK or Claude Code would swallow."""
        self.failure = self.failure or error
        self.child.kill()

    async def respond(self, body: dict[str, Any], agent_id: str | None) -> list[Text | ToolCall]:
        conversation = await self._sub_agents[agent_id] if agent_id else self.conversation
        return await conversation.respond(body)

    def observe(self, message: dict[str, Any]) -> None:
        match message:
            case {"subtype": "task_started", "task_id": agent_id, "tool_use_id": call_id}:
                # The agent's id is random, but that of the call which started it is in the log.
                scope = f"{message.get('subagent_type', 'agent')}:{call_id}"
                conversation = Conversation(self._calls, self._toolbox, self._in_full, scope)
                self._sub_agents[agent_id].set_result(conversation)
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    self._toolbox.ended(block.get("tool_use_id", ""))

    def _in_full(self, text: str) -> str:
        return private.in_full(text, self.child.home)


@asynccontextmanager
async def open_session(
    calls: Calls,
    options: ClaudeAgentOptions,
    scope: str,
    own_tools: Sequence[ToolDefinition] = (),
    history: Sequence[Message] = (),
) -> AsyncIterator[Session]:
    session = Session(calls, options, scope, own_tools, history)
    try:
        async with (
            open_gateway(session.respond, session.fail) as (url, token),
            start_child(session.command, url, token, session.observe, options.stderr) as child,
        ):
            session.child = child
            yield session
    except Exception:
        if session.failure is None:
            raise
    if session.failure:
        raise session.failure
