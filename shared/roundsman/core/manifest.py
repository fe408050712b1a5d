"""What workers publish about their agents, for clients, dispatchers and other workers."""

import re
from collections.abc import Sequence
from typing import Self

from pydantic import Field

from roundsman.core.errors import Rejected
from roundsman.core.limits import Limits
from roundsman.core.schedules import ScheduleSpec
from roundsman.core.sinks import Sink
from roundsman.core.values import FORMAT, Data, Json, digest

NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
"""The pattern for the name of an agent or a queue."""
HOST_QUEUE = "host."
"""The prefix of a queue that lasts only as long as certain workers do."""


class Versions(Data):
    """Digests of an agent's code, and the name of its model."""

    agent: str
    tools: dict[str, str]
    model: str


class ModelChoice(Data):
    """One of the models that a job may choose."""

    spec: str
    max_prompt_chars: int | None = None


class Manifest(Data):
    """An agent as other processes know it, without importing its code."""

    format: int = FORMAT
    name: str
    queue: str
    limits: Limits
    versions: Versions
    tool_schemas: dict[str, dict[str, Json]]
    tool_servers: tuple[str, ...] = ()
    """The MCP servers, which list their own tools."""
    max_prompt_chars: int | None = None
    models: dict[str, ModelChoice] = Field(default_factory=dict)
    schedules: tuple[ScheduleSpec, ...] = ()
    on_end: list[Sink]
    on_wait: tuple[Sink, ...] = ()
    key_digests: list[str]
    """Digests of the agent's API keys, so that a client can mask one that it is given."""

    def choosing(self, model: object) -> Self:
        """The agent as it is for a job that names one of its `models`, or none."""
        if model is None:
            return self
        if not (isinstance(model, str) and (choice := self.models.get(model))):
            known = ", ".join(self.models) or "none"
            message = f"The model must be one that the agent {self.name} names. It names: {known}."
            raise Rejected("no_such_model", message)
        versions = self.versions.model_copy(update={"model": choice.spec})
        changes = {"versions": versions, "max_prompt_chars": choice.max_prompt_chars}
        return self.model_copy(update=changes)


class Build(Data):
    """The version of one agent in a release."""

    version: str
    tools: list[str]
    tool_servers: tuple[str, ...]


class Release(Data):
    """The code that some workers run. While a deploy rolls, a fleet has more than one."""

    format: int = FORMAT
    queue: str
    """Only these workers take runs from it."""
    serves: list[str]
    """The queues that they share with other releases."""
    agents: dict[str, Build]

    @classmethod
    def of(cls, manifests: Sequence[Manifest], queues: Sequence[str]) -> Self:
        serves = sorted(queue for queue in queues if not queue.startswith(HOST_QUEUE))
        agents = {
            each.name: Build(
                version=each.versions.agent,
                tools=sorted(each.versions.tools),
                tool_servers=each.tool_servers,
            )
            for each in manifests
        }
        builds = {agent: build.model_dump() for agent, build in agents.items()}
        schedules = [[each.name, s.model_dump()] for each in manifests for s in each.schedules]
        name = digest([serves, builds, *schedules])
        return cls(queue=f"{HOST_QUEUE}release-{name[:12]}", serves=serves, agents=agents)
