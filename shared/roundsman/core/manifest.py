"""All that clients and dispatchers know of an agent."""

from roundsman.core.limits import Limits
from roundsman.core.sinks import Sink
from roundsman.core.values import FORMAT, Data, Json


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
