"""The loop: one `ainvoke` of the graph for each prompt."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NoReturn

from langchain.agents.structured_output import StructuredOutputError
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from langsmith import tracing_context

from roundsman.authoring.framework import Framework
from roundsman.authoring.port import Port
from roundsman.core.errors import SetupError
from roundsman.core.log.transcript import UserText
from roundsman.harnesses.langchain import internals
from roundsman.harnesses.langchain.messages import from_transcript
from roundsman.harnesses.langchain.session import Place, Session, entered
from roundsman.toolsets.mcp import ToolRules

State = dict[str, Any]


class LangChain(Framework):
    """An agent from `create_agent`, or a `StateGraph` that hands off between such agents.

    `context` is given the run, and makes what tools and middleware see as `runtime.context`.
    """

    name = "LangChain"

    def __init__(
        self,
        graph: CompiledStateGraph[Any, Any, Any, Any],
        *,
        context: Callable[[Any], Any] | None = None,
        rules: Mapping[str, ToolRules] | None = None,
    ) -> None:
        super().__init__(rules=rules, dependencies=context)
        if not isinstance(graph, CompiledStateGraph):
            raise SetupError(
                "LangChain takes what create_agent() or StateGraph.compile() returns, "
                f"not a {type(graph).__name__}."
            )
        internals.check(graph)
        self.graph = graph
        self.guards_input = internals.has_input_hooks(graph)
        if context:
            self.dependencies = _typed(context, graph)

    def problem_with(self, tools: Sequence[object]) -> str | None:
        if tools and (hook := internals.hook_without_tools_node(self.graph)):
            return (
                f"{hook} would not see the calls of its tools, since the LangChain agent has none "
                "of its own. Give create_agent() a tool, or a wrap_tool_call middleware"
            )
        return None

    async def run(self, port: Port) -> NoReturn:
        internals.patch()
        # This checkpointer only carries the graph's state from one prompt to the next.
        saver = InMemorySaver(serde=_ByReference())
        graph = internals.hosted(self.graph).copy({"checkpointer": saver})
        config: RunnableConfig = {"configurable": {"thread_id": port.run_id}}
        context = await port.dependencies()
        session = Session(port.own_tools, self.rules)
        messages = [from_transcript(each) for each in (*port.history, port.prompt)]
        with tracing_context(enabled=False), entered(Place(session)):
            state: State = {}
            while True:
                session.ended_by, before = None, state
                try:
                    state = await graph.ainvoke(
                        {"messages": messages}, config, context=context, durability="exit"
                    )
                except StructuredOutputError as error:
                    prompt: UserText | None = await port.gave_up(error)
                else:
                    prompt = await _finish(port, session, state, before)
                messages = [from_transcript(prompt)] if prompt else []


async def _finish(port: Port, session: Session, state: State, before: State) -> UserText | None:
    """Report how the graph ended, and return the next prompt, or None if it must go on."""
    last, output = _last_message(state), state.get("structured_response")
    if session.ended_by and not session.transcript.is_answer(last):
        return await port.tripped(f"{session.ended_by} ended the agent: {last.text}")
    if isinstance(last, HumanMessage) and output is before.get("structured_response"):
        return await port.tripped("The graph ended with no answer in its messages.")
    # LangChain ends at typed output or a `return_direct` tool, even if a call of that turn failed.
    results = takewhile(
        lambda each: isinstance(each, ToolMessage), reversed(state.get("messages", ()))
    )
    if any(each.status == "error" for each in results):
        if last == _last_message(before):
            return await port.tripped(f"The graph ended at a call that failed: {last.text}")
        return None
    if output is None and "structured_response" in state:
        return await port.gave_up(
            StructuredOutputError(f"The answer does not follow response_format: {last.text}")
        )
    # The state may still have the typed output of an earlier prompt.
    return await port.answer(
        str(last.text) if output is before.get("structured_response") else output
    )


def _last_message(state: State) -> BaseMessage:
    return convert_to_messages((state.get("messages") or [""])[-1:])[0]


def _typed(context: Callable[[Any], Any], graph: internals.AnyGraph) -> Callable[[Any], Any]:
    """LangGraph would turn a dict into its `context_schema` itself, and hide tools' changes."""

    async def awaited(made: Awaitable[Any]) -> Any:
        return internals.as_context(graph, await made)

    def make(run: Any) -> Any:
        made = context(run)
        return awaited(made) if inspect.isawaitable(made) else internals.as_context(graph, made)

    return make


class _ByReference:
    """A checkpoint serializer that keeps each value as it is, so any state will do."""

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "reference", obj

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return data[1]
