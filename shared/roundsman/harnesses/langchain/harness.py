"""The loop: one `ainvoke` of the graph for each prompt."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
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
            while True:
                session.ended_by = None
                state = await graph.ainvoke(
                    {"messages": messages}, config, context=context, durability="exit"
                )
                prompt = await _finish(port, state, session)
                messages = [from_transcript(prompt)] if prompt else []


async def _finish(port: Port, state: dict[str, Any], session: Session) -> UserText | None:
    """Report how the graph ended, and return the next prompt, or None if it must go on."""
    last: BaseMessage = (state.get("messages") or [AIMessage("")])[-1]
    if session.ended_by and not session.transcript.is_answer(last):
        return await port.tripped(f"{session.ended_by} ended the agent: {last.text}")
    if state.get("structured_response") is not None:
        return await port.answer(state["structured_response"])
    if isinstance(last, ToolMessage):
        # LangChain ends at a `return_direct` tool even if its call failed or was rejected.
        return None if last.status == "error" else await port.answer(str(last.text))
    if "structured_response" in state:
        return await port.tripped(f"The answer does not follow response_format: {last.text}")
    return await port.answer(str(last.text))


class _ByReference:
    """A checkpoint serializer that keeps each value as it is, so any state will do."""

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "reference", obj

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return data[1]
