"""Runs tools and hooks: users' functions, and the MCP, sandbox and memory toolsets."""
