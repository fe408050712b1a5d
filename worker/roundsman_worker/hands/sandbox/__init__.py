"""The tools of `Sandbox()`."""

from roundsman.agent import Agent
from roundsman.settings import Settings
from roundsman.toolsets import Sandbox
from roundsman_worker.hands.contract import Hands


class SandboxHands(Hands):
    def __init__(self, declared: Sandbox, agent: Agent, settings: Settings) -> None:
        raise NotImplementedError
