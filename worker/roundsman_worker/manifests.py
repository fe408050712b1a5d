"""What a worker publishes of an agent, with versions that change whenever its code does."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from roundsman.agent import Agent
from roundsman.core.estimates import FIRST_CHARS_PER_TOKEN
from roundsman.core.manifest import Manifest, Versions
from roundsman.core.model import SCRIPTED, Model
from roundsman.core.values import digest
from roundsman.scrubbing import key_digests
from roundsman.tools import Tool

PROMPT_SHARE_OF_INPUT = 0.6


def manifest_of(
    agent: Agent,
    instructions: str,
    models: Sequence[Model],
    tools: Sequence[Tool[..., Any]],
    keys: Sequence[str],
    tool_servers: Sequence[str],
) -> Manifest:
    tool_versions = {
        tool.name: _version(tool.definition.model_dump(), tool.rules.effect, _code(tool.function))
        for tool in tools
    }
    model = models[0].spec if models else SCRIPTED
    hooks = map(_code, (agent.done_when, agent.policy, agent.harness.propose))
    version = _version(instructions, model, agent.limits.model_dump(), tool_versions, *hooks)
    return Manifest(
        name=agent.name,
        queue=agent.queue,
        limits=agent.limits,
        versions=Versions(agent=version, tools=tool_versions, model=model),
        tool_schemas={tool.name: tool.definition.parameters for tool in tools},
        tool_servers=tuple(tool_servers),
        on_end=list(agent.on_end),
        key_digests=key_digests(keys),
        max_prompt_chars=_max_prompt_chars(models[0]) if models else None,
    )


def _max_prompt_chars(model: Model) -> int:
    assert model.context_window and model.max_output_tokens
    input_budget = model.context_window - model.max_output_tokens
    return int(input_budget * PROMPT_SHARE_OF_INPUT * FIRST_CHARS_PER_TOKEN)


def _version(*parts: object) -> str:
    return digest(parts)[:10]


def _code(function: Callable[..., Any] | None) -> str:
    try:
        return inspect.getsource(function) if function else ""
    except (OSError, TypeError):
        return getattr(function, "__qualname__", "")
