"""The tools of `MCP()`."""

from roundsman.agent import Agent
from roundsman.settings import Settings
from roundsman.toolsets import MCP
from roundsman_worker.hands.contract import Hands


class McpHands(Hands):
    def __init__(self, declared: MCP, agent: Agent, settings: Settings) -> None:
        raise NotImplementedError
