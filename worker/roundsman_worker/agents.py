"""The agents that a worker serves, checked and loaded once."""

import asyncio
import inspect
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence, Set
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from roundsman.authoring.agent import Agent
from roundsman.authoring.framework import Framework
from roundsman.authoring.functions import innermost
from roundsman.authoring.harness import Harness
from roundsman.authoring.scripted import Scripted
from roundsman.authoring.tools import Tool, tool
from roundsman.core.errors import SetupError
from roundsman.core.log import JobSubmitted, RunStarted, ToolsListed
from roundsman.core.manifest import Manifest, ModelChoice, Release, Versions
from roundsman.core.model import SCRIPT, SCRIPTED, Model
from roundsman.core.state.conversation import FIRST_CHARS_PER_TOKEN
from roundsman.core.state.run import Run
from roundsman.core.values import digest, encodable
from roundsman.runtime.scrubbing import Scrubber, key_digests
from roundsman.runtime.settings import Settings
from roundsman.runtime.tracing import traceparent
from roundsman.store.store import Store
from roundsman_worker.context.answers import AnswerForm
from roundsman_worker.context.recall import recall
from roundsman_worker.loops.listing import LOOP, LoadedFramework
from roundsman_worker.models import pricing
from roundsman_worker.models.config import UNSTORED_OPTIONS, as_stored, secrets_of
from roundsman_worker.schedules import spec_of
from roundsman_worker.tools.credentials import Credentials
from roundsman_worker.tools.failures import describe
from roundsman_worker.tools.loading import load_toolset
from roundsman_worker.tools.toolset import LoadedToolset, Toolbox

TOOLBOXES_KEPT = 64
LOOP_EXIT_S = 2
PROMPT_SHARE_OF_INPUT = 0.6


class LoadedAgent:
    """An agent, ready to serve. Raises `SetupError` if it has no price, no window or no key.

    If `queues` leave out the agent's own, it runs just the tools bound to them, and needs no key.
    """

    def __init__(
        self, agent: Agent, settings: Settings | None = None, *, queues: Set[str] | None = None
    ) -> None:
        self.declared, self.name, self.queue = agent, agent.name, agent.queue
        self.sub_agents: dict[str, LoadedAgent] = {}
        self.tools_only = queues is not None and agent.queue not in queues
        self.has_work = queues is None or not queues.isdisjoint(queues_of(agent))
        self.framework = agent.harness if isinstance(agent.harness, Framework) else None
        self.loops: set[asyncio.Task[None]] = set()
        """The framework's loops that are running in this worker."""
        self.deps: Any = None
        self._settings = settings or Settings.load()
        try:
            self.toolsets, self.harness_tools = self._load_tools()
            self.choices = {
                name: [pricing.complete(model) for model in agent.models_to_ask(name)]
                for name in (None, *agent.models)
            }
            self.models = [model for models in self.choices.values() for model in models]
            asked = [] if self.tools_only else self.models
            keys = [key for each in asked for key in secrets_of(each)]
            self.answer_form = AnswerForm(agent.output)
            self._gather_tools()
        except SetupError as error:
            raise SetupError(f"Agent {agent.name}: {error}") from None
        self.secrets = [*keys, *(secret for toolset in self.toolsets for secret in toolset.secrets)]
        written = agent.instructions
        source = self._with_answer_form(written if isinstance(written, str) else _code(written))
        self.manifest = manifest_of(
            agent, source, self.choices, self.tools, keys, list(self.servers)
        )
        if agent.schedules:
            scrubber = self._settings.scrubber.knowing(self.secrets)
            specs = tuple(spec_of(each, self.manifest, scrubber) for each in agent.schedules)
            self.manifest = self.manifest.model_copy(update={"schedules": specs})

    def _with_answer_form(self, instructions: str) -> str:
        return "\n\n".join(filter(None, (encodable(instructions), self.answer_form.instructions)))

    def _load_tools(self) -> tuple[list[LoadedToolset], list[Tool[..., Any]]]:
        """The agent's toolsets, and its harness's tools. All tools but `recall` come from here."""
        agent = self.declared
        toolsets = [load_toolset(each, agent, self._settings) for each in agent.tools]
        if self.framework:
            if not self.tools_only:
                self.framework.load()
            return [*toolsets, LoadedFramework(self.framework)], []
        return toolsets, list(getattr(agent.harness, "tools", ()))

    def _gather_tools(self) -> None:
        self.tools = [
            *self.harness_tools,
            *(each for toolset in self.toolsets for each in toolset.tools),
        ]
        self.servers = {toolset.lists_as: toolset for toolset in self.toolsets if toolset.lists_as}
        names = Counter(each.name for each in self.tools)
        names.update(f"{toolset.lists_as}_*" for toolset in self.toolsets if toolset.lists_as)
        if doubled := [name for name, count in names.items() if count > 1]:
            raise SetupError(f"two tools are named {doubled[0]}.")
        self.recall = tool("read", name="recall_log" if names["recall"] else "recall")(recall)
        declared = any(each.signature.has_secrets for each in self.tools)
        # A server may yet list some.
        self.has_secret_arguments = declared or bool(self.servers.keys() - {LOOP})
        self._own_toolboxes = Toolbox(self.tools), Toolbox([*self.tools, self.recall])
        self._toolboxes: dict[tuple[object, ...], Toolbox] = {}

    def toolbox(self, listings: Mapping[str, ToolsListed], *, with_recall: bool) -> Toolbox:
        with_recall &= self.framework is None  # a framework lays out its own conversation
        if not listings:
            return self._own_toolboxes[with_recall]
        stored = {name: listed for name, listed in listings.items() if name in self.servers}
        key = (with_recall, *(listed.fingerprint for listed in stored.values()))
        if key not in self._toolboxes:
            if len(self._toolboxes) >= TOOLBOXES_KEPT:
                self._toolboxes.clear()
            found = (
                t
                for name, each in stored.items()
                for t in self.servers[name].tools_from(each.tools)
            )
            self._toolboxes[key] = Toolbox([*self.tools, *[self.recall] * with_recall, *found])
        return self._toolboxes[key]

    def start_entry(
        self, job: JobSubmitted, scrubber: Scrubber, worked_out: str = ""
    ) -> RunStarted:
        """`worked_out` is what the agent's instructions returned, if they are a function."""
        declared = self.declared.instructions
        instructions = declared if isinstance(declared, str) else worked_out
        return RunStarted(
            instructions=scrubber.text(self._with_answer_form(instructions)),
            models=tuple(map(as_stored, self.choices[job.model])),
            limits=self.declared.limits.tightest(job.asked_limits),
            versions=self.manifest.choosing(job.model).versions,
            traceparent=traceparent(),
        )

    def models_for(self, run: Run) -> list[Model]:
        """The models that the run started with, each with today's credentials and rate limits."""
        assert run.start is not None
        if not run.start.models and isinstance(self.declared.model_named(run.job.model), Scripted):
            return [SCRIPT]
        return [self._with_current_settings(model) for model in run.start.models]

    def _with_current_settings(self, stored: Model) -> Model:
        same = (stored.origin, stored.vault)
        alike = [model for model in self.models if (model.origin, model.vault) == same] or [stored]
        current = next(
            (model for model in alike if model.api_key_env == stored.api_key_env), alike[0]
        )
        extras = {key: current.options[key] for key in UNSTORED_OPTIONS if key in current.options}
        names = ("api_key_env", "requests_per_minute", "tokens_per_minute")
        settings = {name: getattr(current, name) for name in names}
        return stored.model_copy(update={"options": stored.options | extras, **settings})

    @asynccontextmanager
    async def running(
        self, store: Store, scrubber: Scrubber, deps: Any = None
    ) -> AsyncIterator[None]:
        """Holds the agent's toolsets open, and its lifespan unless `deps` stands in for it."""
        lifespan, self.deps = self.declared.lifespan, deps
        self.credentials = Credentials(store, self._settings)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.credentials.close)
            for toolset in [] if self.tools_only else self.toolsets:
                await stack.enter_async_context(toolset.running(store))
            try:
                if lifespan is not None and deps is None and self.has_work:
                    ready = isinstance(lifespan, AbstractAsyncContextManager)
                    manager: Any = lifespan if ready else lifespan()  # type: ignore[operator]
                    self.deps = await stack.enter_async_context(manager)
            except Exception as error:
                why = describe(error, scrubber)
                raise SetupError(f"Agent {self.name}: its lifespan raised {why}") from None
            stack.push_async_callback(self._end_loops)
            yield

    async def _end_loops(self) -> None:
        for task in self.loops:
            if not task.cancelling():
                task.cancel()
        if self.loops:
            await asyncio.wait(self.loops, timeout=LOOP_EXIT_S)


class AgentRegistry(dict[str, LoadedAgent]):
    """The given agents and their sub-agents, by name, and the queues to serve them on."""

    def __init__(
        self,
        agents: Iterable[Agent],
        settings: Settings,
        queues: Sequence[str] | None = (),
        load: Callable[..., LoadedAgent] = LoadedAgent,
    ) -> None:
        """By default the agents' own queues. `*` adds those of their tools, and None has none."""
        every = with_sub_agents(agents)
        wanted = set() if queues is None else set(queues) or {agent.queue for agent in every}
        known = {queue for agent in every for queue in queues_of(agent)}
        if "*" in wanted:
            wanted = known
        elif queues and wanted.isdisjoint(known):
            asked, choice = (", ".join(sorted(names)) for names in (wanted, known))
            raise SetupError(f"No agent or tool uses the queue {asked}. They use: {choice}.")
        for agent in every:
            self[agent.name] = load(agent, settings, queues=wanted)
        for agent in every:
            below = (each.name for each in agent.tools if isinstance(each, Agent))
            self[agent.name].sub_agents = {name: self[name] for name in below}
        whole = [each for each in self.values() if not each.tools_only]
        self.manifests = [each.manifest for each in self.values()]
        of_toolsets = {
            queue for each in whole for toolset in each.toolsets for queue in toolset.queues
        }
        shared = sorted(wanted | of_toolsets)
        self.queues = [*shared, Release.of(self.manifests, shared).queue]
        self.scrubber = settings.scrubber.knowing(s for each in self.values() for s in each.secrets)


def queues_of(agent: Agent) -> set[str]:
    """Its own, and those that its tools are bound to."""
    bound = (each.rules.queue for each in agent.tools if isinstance(each, Tool))
    return {agent.queue, *filter(None, bound)}


def with_sub_agents(agents: Iterable[Agent]) -> list[Agent]:
    found: dict[str, Agent] = {}
    waiting = list(agents)
    while waiting:
        agent = waiting.pop(0)
        if agent.name not in found:
            found[agent.name] = agent
            waiting += [each for each in agent.tools if isinstance(each, Agent)]
        elif not _same_but_for_models(found[agent.name], agent):
            raise SetupError(f"Two agents are named {agent.name}.")
    return list(found.values())


def _same_but_for_models(one: Agent, other: Agent) -> bool:
    """`TestFleet` serves such a copy, and a circle of sub-agents leads back to the original."""
    names = vars(one).keys() - {"model", "models", "fallback"}
    return all(getattr(one, name) is getattr(other, name) for name in names)


def manifest_of(
    agent: Agent,
    instructions: str,
    choices: Mapping[str | None, Sequence[Model]],
    tools: Sequence[Tool[..., Any]],
    keys: Sequence[str],
    tool_servers: Sequence[str],
) -> Manifest:
    """What a worker publishes of an agent. Its versions change whenever the code does."""
    tool_versions = {
        tool.name: _version(tool.definition.model_dump(), tool.rules.effect, _code(tool.function))
        for tool in tools
    }
    usual = _choice_of(choices[None])
    named = {name: _choice_of(models) for name, models in choices.items() if name}
    hooks = _code(agent.done_when), _code(agent.policy), _harness_code(agent.harness)
    specs = [usual.spec, *(f"{name}={choice.spec}" for name, choice in sorted(named.items()))]
    version = _version(instructions, *specs, agent.limits.model_dump(), tool_versions, *hooks)
    return Manifest(
        name=agent.name,
        queue=agent.queue,
        limits=agent.limits,
        versions=Versions(agent=version, tools=tool_versions, model=usual.spec),
        tool_schemas={tool.name: tool.definition.parameters for tool in tools},
        tool_servers=tuple(tool_servers),
        on_end=list(agent.on_end),
        on_wait=tuple(agent.on_wait),
        key_digests=key_digests(keys),
        max_prompt_chars=usual.max_prompt_chars,
        models=named,
    )


def _choice_of(models: Sequence[Model]) -> ModelChoice:
    if not models:
        return ModelChoice(spec=SCRIPTED)
    return ModelChoice(spec=models[0].spec, max_prompt_chars=_max_prompt_chars(models[0]))


def _max_prompt_chars(model: Model) -> int:
    assert model.context_window and model.max_output_tokens
    input_budget = model.context_window - model.max_output_tokens
    return int(input_budget * PROMPT_SHARE_OF_INPUT * FIRST_CHARS_PER_TOKEN)


def _version(*parts: object) -> str:
    return digest(parts)[:10]


def _harness_code(harness: Harness | Framework) -> str:
    if not isinstance(harness, Framework):
        return _code(harness.propose)
    rules = {
        tool: {name: _code(rule) if callable(rule) else rule for name, rule in given.items()}
        for tool, given in harness.rules.items()
    }
    return _version(harness.name, rules, _code(harness.dependencies))


def _code(function: Callable[..., Any] | None) -> str:
    try:
        return inspect.getsource(innermost(function)) if function else ""
    except (OSError, TypeError):
        return getattr(function, "__qualname__", "")
