"""The Pydantic AI agent that every side runs. It imports none of the sides."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import pydantic_ai
from pydantic_ai import Agent, ModelResponse, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.peers.model import client
from benchmarks.work import Transcript, random_text

STREAM = "short"
NO_LIMIT = UsageLimits(request_limit=None)

pydantic_ai.BANNER_ENABLED = False  # it would look for a new version on the internet


async def act(turn: int, at: float) -> str:
    """Do one thing."""
    return random_text()


def new_agent(tool: Callable[..., Any] = act, **more: Any) -> Agent:
    model = OpenAIChatModel(STREAM, provider=OpenAIProvider(openai_client=client()))
    return Agent(model, name="worker", instructions="Work.", tools=[tool], **more)


def transcript(responses: Sequence[ModelResponse], results: Sequence[str]) -> Transcript:
    calls = [call for response in responses for call in response.tool_calls]
    return [(json.loads(call.args), result) for call, result in zip(calls, results, strict=True)]
