"""The agents that a worker serves, checked and made ready once."""

import inspect
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from roundsman.agent import Agent
from roundsman.core.errors import SetupError
from roundsman.core.estimates import FIRST_CHARS_PER_TOKEN
from roundsman.core.log import Started, Submitted
from roundsman.core.manifest import Manifest, Versions
from roundsman.core.model import Model
from roundsman.core.values import digest, encodable
from roundsman.scrubbing import SHORTEST_SECRET, Scrubber, key_digests
from roundsman.tools import Tool, tool
from roundsman.toolsets import Memory, Toolset
from roundsman.tracing import traceparent
from roundsman_worker.context.answers import AnswerForm
from roundsman_worker.context.recall import recall
from roundsman_worker.hands.memory import memory_tools
from roundsman_worker.hands.results import describe
from roundsman_worker.hands.toolbox import Toolbox
from roundsman_worker.models import pricing
from roundsman_worker.models.keys import api_key
from roundsman_worker.models.sources import SCRIPTED

PROMPT_SHARE_OF_WINDOW = 0.6
UNSTORED_OPTIONS = ("extra_headers", "extra_query")
"""They may hold credentials, so a run takes them from today's code instead of keeping them."""
_CREDENTIAL = re.compile(r"auth|key|token|secret|password|cookie", re.IGNORECASE)


class Served:
    """Raises `SetupError` for an agent that could not run: no price, no window, no key."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.deps: Any = None
        self.harness_tools = list(getattr(agent.harness, "tools", ()))
        tools = [
            *self.harness_tools,
            *(tool for each in agent.tools for tool in self._tools_of(each)),
        ]
        names = Counter(tool.name for tool in tools)
        if doubled := [name for name, count in names.items() if count > 1]:
            raise SetupError(f"Agent {agent.name}: two tools are named {doubled[0]}.")
        self.recall = tool(effect="read", name="recall_log" if names["recall"] else "recall")(
            recall
        )
        self.toolbox, self.with_recall = Toolbox(tools), Toolbox([*tools, self.recall])
        try:
            self.models = [pricing.complete(model) for model in agent.models]
            self.secrets = [secret for model in self.models for secret in _secrets_of(model)]
            self.answer_form = AnswerForm(agent.output)
        except SetupError as error:
            raise SetupError(f"Agent {agent.name}: {error}") from None
        parts = (encodable(agent.instructions), self.answer_form.instructions)
        self.instructions = "\n\n".join(part for part in parts if part)
        self.has_secret_arguments = any(tool.signature.has_secrets for tool in tools)
        self.manifest = self._manifest()

    def terms(self, job: Submitted, scrubber: Scrubber) -> Started:
        return Started(
            instructions=scrubber.text(self.instructions),
            models=tuple(map(_as_stored, self.models)),
            limits=self.agent.limits.tightest(job.asked_limits),
            versions=self.manifest.versions,
            traceparent=traceparent(),
        )

    def with_todays_headers(self, kept: Model) -> Model:
        for model in self.models:
            extras = {key: model.options[key] for key in UNSTORED_OPTIONS if key in model.options}
            if extras and model.origin == kept.origin:
                return kept.model_copy(update={"options": kept.options | extras})
        return kept

    @asynccontextmanager
    async def alive(self, scrubber: Scrubber) -> AsyncIterator[None]:
        """Holds the agent's lifespan open."""
        lifespan = self.agent.lifespan
        async with AsyncExitStack() as stack:
            try:
                if lifespan is not None:
                    ready = isinstance(lifespan, AbstractAsyncContextManager)
                    manager: Any = lifespan if ready else lifespan()  # type: ignore[operator]
                    self.deps = await stack.enter_async_context(manager)
            except Exception as error:
                why = describe(error, scrubber)
                raise SetupError(f"Agent {self.agent.name}: its lifespan raised {why}") from None
            yield

    def _tools_of(self, declared: Tool[..., Any] | Toolset) -> list[Tool[..., Any]]:
        if isinstance(declared, Memory):
            return memory_tools(declared, self.agent.name)
        return [declared]

    def _manifest(self) -> Manifest:
        agent = self.agent
        tools = {
            name: _version(tool.definition.model_dump(), tool.rules.effect, _code(tool.function))
            for name, tool in self.toolbox.tools.items()
        }
        model = self.models[0].spec if self.models else SCRIPTED
        hooks = _code(agent.done_when), _code(agent.policy)
        version = _version(self.instructions, model, agent.limits.model_dump(), tools, *hooks)
        return Manifest(
            name=agent.name,
            queue=agent.queue,
            limits=agent.limits,
            versions=Versions(agent=version, tools=tools, model=model),
            tool_schemas={tool.name: tool.parameters for tool in self.toolbox.definitions},
            on_end=list(agent.on_end),
            key_digests=key_digests(self.secrets),
            max_prompt_chars=_max_prompt_chars(self.models[0]) if self.models else None,
        )


def _max_prompt_chars(model: Model) -> int:
    assert model.context_window and model.max_output_tokens
    input_budget = model.context_window - model.max_output_tokens
    return int(input_budget * PROMPT_SHARE_OF_WINDOW * FIRST_CHARS_PER_TOKEN)


def _as_stored(model: Model) -> Model:
    options = {key: value for key, value in model.options.items() if key not in UNSTORED_OPTIONS}
    return model.model_copy(update={"options": options})


def _secrets_of(model: Model) -> Iterator[str]:
    candidates = [api_key(model) or ""]
    for option in UNSTORED_OPTIONS:
        if isinstance(extras := model.options.get(option), dict):
            named = (str(value) for name, value in extras.items() if _CREDENTIAL.search(name))
            candidates += [value.removeprefix("Bearer ") for value in named]
    return (secret for secret in candidates if len(secret) >= SHORTEST_SECRET)


def _version(*parts: object) -> str:
    return digest(parts)[:10]


def _code(function: Callable[..., Any] | None) -> str:
    try:
        return inspect.getsource(function) if function else ""
    except (OSError, TypeError):
        return getattr(function, "__qualname__", "")
