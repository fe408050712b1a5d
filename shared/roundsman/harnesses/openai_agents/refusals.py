"""Finds what, in an agent, could pass neither the meter nor the ledger."""

from collections.abc import Iterable
from typing import Any

from agents import Agent, FunctionTool, Handoff, Tool
from agents.sandbox import SandboxAgent

from roundsman.harnesses.openai_agents import private


def reachable(first: Agent[Any]) -> list[Agent[Any]]:
    """An agent, and all that it is known to hand off to or to use as tools."""
    found = [first]
    for agent in found:
        targets = [private.target(to) if isinstance(to, Handoff) else to for to in agent.handoffs]
        for other in (*targets, *map(private.agent_of, agent.tools)):
            if other is not None and not any(other is each for each in found):
                found.append(other)
    return found


def why_refused(agent: Agent[Any], tools: Iterable[Tool]) -> str | None:
    if isinstance(agent, SandboxAgent):
        return (
            f"{agent.name} is a SandboxAgent, whose workspace cannot be replayed. "
            "Use a plain Agent, and give the Roundsman agent a Sandbox()."
        )
    if agent.prompt is not None:
        return f"{agent.name} has a prompt that is stored at OpenAI. Put its text in instructions."
    for tool in tools:
        if not isinstance(tool, FunctionTool):
            return (
                f"{agent.name} has a {type(tool).__name__}, whose calls cannot pass the ledger. "
                "Use a function tool, or give the Roundsman agent an MCP() or a Sandbox()."
            )
        if private.is_codex(tool):
            return f"{agent.name} has a Codex tool, whose model calls cannot be metered."
    for server in agent.mcp_servers:
        if getattr(server, "max_retry_attempts", 0):
            return (
                f"{agent.name} has an MCP server with max_retry_attempts, which could repeat a "
                "write. Remove it: rules say which calls may be retried."
            )
    return None
