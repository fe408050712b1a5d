"""All that clients, dispatchers and other workers know of an agent."""

import re
from collections.abc import Sequence
from typing import Self

from roundsman.core.limits import Limits
from roundsman.core.sinks import Sink
from roundsman.core.values import FORMAT, Data, Json, digest

NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
"""An agent's, or a queue's."""
HOST_QUEUE = "host."
"""Begins the name of a queue that lasts only as long as certain workers do."""


class Versions(Data):
    agent: str
    tools: dict[str, str]
    model: str


class Manifest(Data):
    format: int = FORMAT
    name: str
    queue: str
    limits: Limits
    versions: Versions
    tool_schemas: dict[str, dict[str, Json]]
    tool_servers: tuple[str, ...] = ()
    """Those that list their own tools."""
    max_prompt_chars: int | None = None
    on_end: list[Sink]
    key_digests: list[str]
    """Of the agent's API keys, so that a client can mask one that it is handed by mistake."""


class Build(Data):
    """One agent, as a release has it."""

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
        name = digest([serves, {agent: build.model_dump() for agent, build in agents.items()}])
        return cls(queue=f"{HOST_QUEUE}release-{name[:12]}", serves=serves, agents=agents)
