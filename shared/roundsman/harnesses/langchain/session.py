"""What a hosted graph's nodes share, and where in the graph the current code is."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from roundsman.authoring.port import CallOutcome, Calls, current_calls, current_tool
from roundsman.core.log.transcript import ToolDefinition
from roundsman.harnesses.langchain.messages import Transcript
from roundsman.toolsets.mcp import ToolRules


@dataclass
class Session:
    """The adapter's state for one loop. A replay builds it again."""

    own_tools: Sequence[ToolDefinition] = ()
    rules: Mapping[str, ToolRules] = field(default_factory=dict)
    transcript: Transcript = field(default_factory=Transcript)
    flagged: set[str | None] = field(default_factory=set)
    """The ids of the calls that `HumanInTheLoopMiddleware` would have interrupted."""
    ended_by: str | None = None
    """The hook that jumped to the end, if one did."""
    speakers: dict[tuple[int, ...], str] = field(default_factory=dict)
    """For each step of the graphs around the main agents, the node in which one ran."""


@dataclass(frozen=True)
class Place:
    """The node that is running, or the tool's body."""

    session: Session = field(default_factory=Session)
    path: tuple[str, ...] = ()
    """The nodes that lead to it, from the outermost graph in."""
    steps: tuple[int, ...] = ()
    """The step that each of those graphs is at."""
    agents: int = 0
    """How many of those graphs are agents."""
    outcomes: dict[str, CallOutcome] = field(default_factory=dict)
    """Of the tool calls that this node has made, by their digests."""

    @property
    def is_main(self) -> bool:
        """Whether this is the agent that people talk to, and not one that it has started."""
        return self.agents == 1 and not in_body()

    @property
    def scope(self) -> str:
        return "/" + "/".join(self.path)

    def inside(self, node: str, step: int, of_agent: bool) -> "Place":
        return Place(self.session, (*self.path, node), (*self.steps, step), self.agents + of_agent)

    def claim_main(self) -> None:
        """A run has one main conversation, so no two agents may speak in it in one step."""
        for depth, node in enumerate(self.path[:-1], 1):
            if (other := self.session.speakers.setdefault(self.steps[:depth], node)) != node:
                raise calls().refuse(
                    f"The agents of {other} and {node} run at the same time. "
                    "Run them in turn, or call them from tools."
                )


_place: ContextVar[Place | None] = ContextVar("langchain_place", default=None)


def here() -> Place:
    return _place.get() or Place()


@contextmanager
def entered(place: Place) -> Iterator[None]:
    token = _place.set(place)
    try:
        yield
    finally:
        _place.reset(token)


def in_graph() -> bool:
    return _place.get() is not None


def in_body() -> bool:
    return current_tool.get() is not None


def calls() -> Calls:
    """The hosted run's calls, for code that is reached only inside one."""
    found = current_calls.get()
    assert found is not None
    return found
