"""Every patch of LangChain and LangGraph, and every use of their private names.

Outside a hosted run, each patch does what the original does. Inside one, a graph is run as a copy
whose agents call their models and tools through the run, so the user's own is never changed.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, partial, wraps
from itertools import count
from types import CellType, FunctionType
from typing import Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary

from langchain.agents import factory
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ShellToolMiddleware,
    ToolCallRequest,
)
from langchain_core.decisions import BaseDecisionModel
from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tools import base as tools_base
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER, CONFIG_KEY_SCRATCHPAD, PUSH
from langgraph._internal._runnable import RunnableCallable
from langgraph.constants import START
from langgraph.errors import GraphInterrupt
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel.main import _coerce_context
from pydantic import ValidationError, v1

from roundsman.authoring.port import PartlyDone, ToldModel, current_calls
from roundsman.authoring.tools import ToolError
from roundsman.core.errors import SetupError
from roundsman.core.values import Json
from roundsman.harnesses.langchain.model import call_for_agent, stand_in
from roundsman.harnesses.langchain.session import calls, entered, here, in_body, in_graph
from roundsman.harnesses.langchain.threads import in_own_thread, wait_for
from roundsman.harnesses.langchain.tools import call_own_tool, call_tool, is_flagged, is_own_tool

AnyGraph = Pregel[Any, Any, Any, Any]
Graph = TypeVar("Graph", bound=AnyGraph)

DEFAULT_RECURSION_LIMIT = 9_999
"""What `create_agent` sets. A run has limits of its own, so this one is lifted."""
MAX_TASKS = 999
"""A sync graph's default depends on the CPUs, so a replay could meet fewer calls at once."""

_copies: WeakKeyDictionary[AnyGraph, Any] = WeakKeyDictionary()
_returned: ContextVar[list[Any] | None] = ContextVar("langchain_returned", default=None)


# What a graph is made of


def check(graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
    """Raise `SetupError` for what can be seen not to work. The rest is refused as it happens."""
    graphs = _graphs_in(graph)
    if not any(map(_is_agent, graphs)):
        raise SetupError(
            "LangChain: this graph has no agent from create_agent(), as a node or as a variable "
            "that a node's function names. Only the tool calls of such agents can be logged."
        )
    inputs = graph.builder.schemas[graph.builder.input_schema]
    if not all("messages" in keys for keys in (inputs, graph.output_channels)):
        raise SetupError(
            "LangChain: the graph takes each prompt, and gives its answer, in the key messages. "
            "Add that to its state, as MessagesState does."
        )
    for each in graphs:
        if problem := _problem(each):
            raise SetupError(f"LangChain: {problem}")


def has_input_hooks(graph: AnyGraph) -> bool:
    """Whether a node sees each prompt before the model does."""
    hooks = (".before_agent", ".before_model")
    return not _is_agent(graph) or any(name.endswith(hooks) for name in graph.nodes)


def hook_without_tools_node(graph: AnyGraph) -> str | None:
    """A hook between turns that `call_for_agent` would pass by, if it had to run tools itself."""
    bare = [each for each in _graphs_in(graph) if _is_agent(each) and "tools" not in each.nodes]
    hooks = (".before_model", ".after_model")
    return next((name for each in bare for name in each.nodes if name.endswith(hooks)), None)


def as_context(graph: AnyGraph, given: Any) -> Any:
    return _coerce_context(graph.context_schema, given)


def _problem(graph: AnyGraph) -> str | None:
    if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        return "interrupt_before and interrupt_after are not supported. Use an approval rule."
    for name, node in graph.nodes.items():
        if isinstance(node.bound, ToolNode) and not _is_agent(graph) and not in_body():
            return f"the node {name!r} runs tools outside an agent. Give them to create_agent()."
        owner = getattr(getattr(node.bound, "func", None), "__self__", None)
        if isinstance(owner, ShellToolMiddleware) and not in_body():
            return "the shell of ShellToolMiddleware would be lost with its worker. Use a Sandbox."
    return None


def _graphs_in(graph: AnyGraph) -> list[AnyGraph]:
    inner = graph.get_subgraphs(recurse=True)
    return [graph, *(each for _, each in inner if isinstance(each, Pregel))]


def _is_agent(graph: AnyGraph) -> bool:
    function = getattr(getattr(graph.nodes.get("model"), "bound", None), "afunc", None)
    return getattr(function, "__module__", None) == factory.__name__


def _closure(function: Any) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _with_variable(function: Any, name: str, value: Any) -> FunctionType:
    """A copy of a closure, with one of its variables replaced."""
    cells = _closure(function)
    cells[name] = CellType(value)
    copy = FunctionType(function.__code__, function.__globals__, closure=tuple(cells.values()))
    return wraps(function)(copy)  # type: ignore[return-value]


def _has_sync_only_link(chain: Any) -> bool:
    """Whether a chain of `awrap_*` hooks has one that its middleware does not implement."""
    if hook := getattr(getattr(chain, "__wrapped__", None), "__func__", None):
        return hook in (AgentMiddleware.awrap_model_call, AgentMiddleware.awrap_tool_call)
    links = _closure(chain).values() if isinstance(chain, FunctionType) else ()
    return any(_has_sync_only_link(link.cell_contents) for link in links)


# The copy that is run


def hosted(graph: Graph) -> Graph:
    if any(isinstance(node.bound, _Node) for node in graph.nodes.values()):
        return graph
    if (copy := _copies.get(graph)) is None:
        if problem := _problem(graph):
            raise calls().refuse(f"In the graph {graph.name}, {problem}")
        copy = _copies[graph] = _copy(graph)
    return copy


def _copy(graph: Graph) -> Graph:
    # A replay would not meet a cache's hits or a time-out again.
    nodes = {
        name: node.copy({"bound": _Node(graph, name), "timeout": None, "cache_policy": None})
        for name, node in graph.nodes.items()
        if name != START
    }
    config: dict[str, Any] = dict(graph.config or {})
    if config.get("recursion_limit", DEFAULT_RECURSION_LIMIT) == DEFAULT_RECURSION_LIMIT:
        config["recursion_limit"] = sys.maxsize
    nodes = {**graph.nodes, **nodes}
    return graph.copy(
        {"nodes": nodes, "config": config, "checkpointer": None, "step_timeout": None}
    )


class _Node(Runnable[Any, Any]):
    """Runs a node in its `Place`, and in a thread of its own if it has sync code."""

    def __init__(self, graph: AnyGraph, name: str) -> None:
        self.name: str = name
        self._of_agent = _is_agent(graph)
        node: Any = graph.nodes[name].bound
        if self._of_agent and name == "model":
            variables = {key: cell.cell_contents for key, cell in _closure(node.afunc).items()}
            call = partial(
                call_for_agent, variables["_execute_model_async"], "tools" in graph.nodes
            )
            self._is_sync = _has_sync_only_link(variables["awrap_model_call_handler"])
            node = RunnableCallable(
                _with_variable(node.func, "_execute_model_sync", lambda it: wait_for(call(it))),
                _with_variable(node.afunc, "_execute_model_async", call),
                trace=False,
            )
        elif self._of_agent and name == "tools":
            self._is_sync = _has_sync_only_link(node._awrap_tool_call)
            node = _Tools(
                list(node.tools_by_name.values()),
                wrap_tool_call=node._wrap_tool_call,
                awrap_tool_call=node._awrap_tool_call,
            )
        else:  # LangGraph gives a sync function a `partial` that runs it in the shared pool
            self._is_sync = isinstance(node, RunnableCallable) and (
                node.func is not None and isinstance(node.afunc, partial | None)
            )
        self._node: Runnable[Any, Any] = node

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._entered(config or {}):
            return self._noted(self._node.invoke(input, config, **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if self._is_sync:
            return await in_own_thread(partial(self.invoke, input, config, **kwargs))
        with self._entered(config or {}):
            return self._noted(await self._node.ainvoke(input, config, **kwargs))

    @contextmanager
    def _entered(self, config: RunnableConfig) -> Iterator[None]:
        task = config["metadata"]
        kind, index, *_ = task["langgraph_path"]
        node = f"{self.name}[{index}]" if kind == PUSH else self.name
        place = here().inside(node, task["langgraph_step"], self._of_agent)
        if place.is_main and self._of_agent:
            place.claim_main()
        # Replies are replayed in order, so a `batch()` must not ask from threads that race.
        token = var_child_runnable_config.set({**config, "max_concurrency": 1})
        try:
            with entered(place):
                yield
        except GraphInterrupt:
            raise calls().refuse(
                f"{place.scope} called interrupt(), which only the top agent's tools may do. "
                "Move it into one, or use HumanInTheLoopMiddleware or an approval rule."
            ) from None
        finally:
            var_child_runnable_config.reset(token)

    def _noted(self, update: Any) -> Any:
        fields = getattr(update, "update", None) if not isinstance(update, dict) else update
        if isinstance(fields, dict) and fields.get("jump_to") == "end" and here().is_main:
            here().session.ended_by = self.name
        return update


class _Tools(ToolNode):
    """An agent's tools node. These methods come after all of its middleware."""

    def _execute_tool_sync(self, request: ToolCallRequest, input_type: Any, config: Any) -> Any:
        return wait_for(self._execute_tool_async(request, input_type, config))

    async def _execute_tool_async(
        self, request: ToolCallRequest, input_type: Any, config: Any
    ) -> Any:
        if request.tool is not None:
            return await call_tool(request, partial(self._invoke, request, input_type, config))
        if is_own_tool(request.tool_call["name"]):
            return await call_own_tool(request.tool_call, is_flagged(request))
        return await super()._execute_tool_async(request, input_type, config)  # says "no such tool"

    async def _invoke(
        self,
        request: ToolCallRequest,
        input_type: Any,
        config: RunnableConfig,
        arguments: dict[str, Json],
        answers: Sequence[Json],
    ) -> tuple[Any, Any]:
        tool, call = request.tool, request.tool_call
        assert tool is not None
        call = {**call, "args": arguments, "type": "tool_call"}
        call = self._inject_tool_args(call, request.runtime, tool)
        # Done apart, since LangChain also blames the model for a function's own ValidationError.
        try:
            tool._to_args_and_kwargs(dict(call["args"]), call["id"])
        except (ValidationError, v1.ValidationError) as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ToolError(f"Invalid arguments. {'; '.join(faults)}") from None
        values: list[Any] = []
        token = _returned.set(values)
        try:
            output = await _raising(tool).ainvoke(call, _for_body(config, answers))
        except ToolException as error:
            raise _meaning(error, tool) from None
        finally:
            _returned.reset(token)
        return values[-1], self._normalize_tool_response(output, request.tool_call, input_type)


def _raising(tool: BaseTool) -> BaseTool:
    if not (tool.handle_tool_error or tool.handle_validation_error):
        return tool
    return tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})


def _meaning(error: ToolException, tool: BaseTool) -> BaseException:
    """The error for the model, unless it stands for an MCP call that may have had its effect."""
    content: Any = tools_base._handle_tool_error(error, flag=tool.handle_tool_error or True)
    text = str(ToolMessage(content, tool_call_id="").text)
    if type(error).__module__ == "langchain.mcp.tools":
        return error.__cause__ or PartlyDone(text)
    return ToldModel(text, error)


def _for_body(config: RunnableConfig, answers: Sequence[Json]) -> RunnableConfig:
    """A config in which `interrupt()` returns these answers, and nested graphs save nothing."""
    given = config["configurable"]
    scratchpad = replace(
        given[CONFIG_KEY_SCRATCHPAD], resume=list(answers), interrupt_counter=count().__next__
    )
    changed = {CONFIG_KEY_SCRATCHPAD: scratchpad, CONFIG_KEY_CHECKPOINTER: None}
    return {**config, "configurable": {**given, **changed}, "max_concurrency": None}


# The patches. Each is given the original, and then its arguments.


@cache
def patch() -> None:
    _patch(Pregel, "stream astream", _run_copy)
    _patch(BaseChatModel, "generate agenerate stream astream", _use_stand_in)
    _patch(BaseChatModel, "_chat_model_stream_v3 _achat_model_stream_v3", _use_stand_in)
    _patch(BaseLLM, "generate agenerate stream astream", _refuse_model)
    _patch(BaseDecisionModel, "invoke ainvoke", _refuse_model)
    _patch(BaseTool, "run arun", _refuse_outside_body)
    _patch(tools_base, "_format_output", _keep_value)
    _patch(HumanInTheLoopMiddleware, "_should_interrupt", _flag_batched)
    _patch(HumanInTheLoopMiddleware, "_resolve_per_call", _flag_per_call)


def _patch(owner: Any, names: str, instead: Callable[..., Any]) -> None:
    def patched(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            if current_calls.get() is None:
                return original(*args, **kwargs)
            return instead(original, *args, **kwargs)

        return call

    for name in names.split():
        setattr(owner, name, patched(getattr(owner, name)))


def _run_copy(original: Any, graph: AnyGraph, input: Any, config: Any = None, **kwargs: Any) -> Any:
    if not (in_graph() or in_body()):
        raise calls().refuse("In another framework's agent, only a tool may run a LangGraph graph.")
    config = {**(config or {}), "max_concurrency": MAX_TASKS}
    return original(hosted(graph), input, config, **kwargs)


def _use_stand_in(original: Any, model: BaseChatModel, /, *args: Any, **kwargs: Any) -> Any:
    return original(stand_in(model, kwargs), *args, **kwargs)


def _refuse_model(_: Any, model: object, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise calls().refuse(f"{type(model).__name__} cannot be metered. Use a chat model.")


def _refuse_outside_body(original: Any, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    if not in_body():
        raise calls().refuse(
            f"{here().scope} runs the tool {tool.name} itself, so the call would not be logged. "
            "Give it to create_agent(), or call handler(request.override(tool=...)) in middleware."
        )
    return original(tool, *args, **kwargs)


def _keep_value(original: Any, value: Any, /, *args: Any) -> Any:
    """LangChain turns a value into text here, and a wait or a file must reach the run as it is."""
    if (values := _returned.get()) is not None:
        values.append(value)
    return original(value, *args)


def _flag_batched(original: Any, middleware: Any, call: Any, config: Any, *args: Any) -> bool:
    if original(middleware, call, config, *args):
        _flag(call, config)
    return False


def _flag_per_call(_: Any, middleware: Any, request: ToolCallRequest) -> Any:
    config = middleware.interrupt_on.get(request.tool_call["name"])
    if config and (config.get("when") is None or config["when"](request)):
        _flag(request.tool_call, config)
    return request, None


def _flag(call: Any, config: Any) -> None:
    if in_body():
        raise calls().refuse(
            f"{call['name']} needs approval, and its agent runs inside a tool, which cannot wait. "
            "Ask for approval of that tool instead."
        )
    if not {"approve", "edit"} & set(config["allowed_decisions"]):
        raise calls().refuse(
            f"allowed_decisions never lets {call['name']} run. To have a person answer in its "
            "place, give the Roundsman agent tools=[ask_user]."
        )
    here().session.flagged.add(call["id"])
