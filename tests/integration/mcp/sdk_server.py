"""A shop on the official SDK. Arguments: a world's folder; a port, unless it is to use stdio."""

import os
import sys
import time
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

from tests.support.world import World

world = World(sys.argv[1])
shop = MCPServer("shop", log_level="WARNING")


class Order(BaseModel):
    id: str
    usd: float


@shop.tool(annotations=ToolAnnotations(read_only_hint=True))
def find(id: str) -> Order:
    """Look up an order."""
    if id == "none":
        raise ToolError("No such order.")
    return Order(id=id, usd=12.5)


@shop.tool()
def stock(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> int:
    return len(region)


@shop.tool()
def refund(id: str, then: str = "answer") -> str:
    world.record("refund", id)
    if then == "exit":
        os._exit(1)
    while then == "hang":
        time.sleep(1)
    return "refunded"


if len(sys.argv) > 2:
    shop.run("streamable-http", port=int(sys.argv[2]))
else:
    shop.run()
