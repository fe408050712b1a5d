"""All that clients and dispatchers know of an agent."""

import re

from roundsman.core.limits import Limits
from roundsman.core.sinks import Sink
from roundsman.core.values import FORMAT, Data, Json

NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
"""An agent's, or a queue's."""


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
    max_prompt_chars: int | None = None
    on_end: list[Sink]
    key_digests: list[str]
    """Of the agent's API keys, so that a client can mask one that it is handed by mistake."""
