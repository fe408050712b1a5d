"""Loads each item of an agent's `tools`: a function, a toolset or a sub-agent."""

from typing import Annotated, Any

from pydantic import StringConstraints

from roundsman.authoring.agent import Agent
from roundsman.authoring.tasks import TaskTool
from roundsman.authoring.tools import Tool, tool
from roundsman.core.values import one_line
from roundsman.runtime.extras import require
from roundsman.runtime.settings import Settings
from roundsman.toolsets import MCP, Memory, Sandbox, Toolset
from roundsman_worker.tools.memory import memory_tools
from roundsman_worker.tools.sandbox import LoadedSandbox
from roundsman_worker.tools.toolset import LoadedToolset

MAX_DESCRIPTION_CHARS = 300


class _FixedTools(LoadedToolset):
    def __init__(self, *tools: Tool[..., Any]) -> None:
        self.tools = tools


def load_toolset(
    declared: Tool[..., Any] | Toolset | Agent, agent: Agent, settings: Settings
) -> LoadedToolset:
    match declared:
        case Agent():
            return _FixedTools(_sub_agent_tool(declared))
        case Memory():
            return _FixedTools(*memory_tools(declared, agent.name))
        case MCP():
            require("mcp", "An MCP server")
            from roundsman_worker.tools.mcp import LoadedMcp  # the SDK is slow to import

            return LoadedMcp(declared, agent, settings)
        case Sandbox():
            return LoadedSandbox(declared, agent, settings)
        case TaskTool():
            declared.load()
            return _FixedTools(declared)
        case Tool():
            return _FixedTools(declared)


def _sub_agent_tool(child: Agent) -> Tool[..., Any]:
    def delegate(task: Annotated[str, StringConstraints(pattern=r"\S")]) -> None:
        """The round starts a child run in place of calling this."""

    instructions = child.instructions if isinstance(child.instructions, str) else ""
    about = child.description or one_line(instructions, MAX_DESCRIPTION_CHARS)
    delegate.__doc__ = f"Hand a task to the agent {child.name}, which sees nothing else. {about}"
    declared = tool(effect="idempotent", name=child.name)(delegate)
    declared.delegates = True
    return declared
