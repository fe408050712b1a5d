"""Toolsets: declarations that each add several tools to an agent. The worker implements them."""

from roundsman.toolsets.mcp import MCP
from roundsman.toolsets.memory import Memory
from roundsman.toolsets.sandbox import Repository, Resources, Sandbox

Toolset = Memory | MCP | Sandbox

__all__ = ["MCP", "Memory", "Repository", "Resources", "Sandbox", "Toolset"]
