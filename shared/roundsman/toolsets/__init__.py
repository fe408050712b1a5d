"""What may stand in an agent's `tools` for several tools. Each is only a declaration."""

from roundsman.toolsets.mcp import MCP
from roundsman.toolsets.memory import Memory
from roundsman.toolsets.sandbox import Repository, Resources, Sandbox

Toolset = Memory | MCP | Sandbox

__all__ = ["MCP", "Memory", "Repository", "Resources", "Sandbox", "Toolset"]
