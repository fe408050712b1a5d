"""The tools of an MCP server."""


class MCP:
    pass
