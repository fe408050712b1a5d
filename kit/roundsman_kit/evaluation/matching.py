"""Whether two calls are the same call."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from roundsman.authoring.harness import confirm_plan
from roundsman.authoring.tools import Tool
from roundsman.authoring.waits import sleep
from roundsman.core.errors import SetupError
from roundsman.core.values import Json, digest
from roundsman_kit.evaluation.recording import RecordedCall, Recording
from roundsman_worker.agents import LoadedAgent

Ignored = frozenset[tuple[str, str]]
"""The arguments that may differ, as a tool's name and a parameter's."""


def read_ignored(names: Iterable[str], agents: Mapping[str, LoadedAgent]) -> Ignored:
    """Check each `TOOL.ARGUMENT`. With them comes what a model words anew each time."""
    tools = [tool for agent in agents.values() for tool in agent.tools]
    known = {(t.name, name) for t in tools for name in t.signature.schema.get("properties", ())}
    ignored = {(tool.name, "task") for tool in tools if tool.delegates}
    ignored |= {(confirm_plan.name, "plan"), (sleep.name, "seconds")}
    has_servers = any(agent.servers for agent in agents.values())
    for name in names:
        tool, _, argument = name.partition(".")
        may_be_listed = has_servers and argument and tool not in {each.name for each in tools}
        if (tool, argument) not in known and not may_be_listed:
            choices = ", ".join(sorted(map(".".join, known))) or "none"
            raise SetupError(f"Cannot ignore {name!r}: write TOOL.ARGUMENT. There are: {choices}.")
        ignored.add((tool, argument))
    return frozenset(ignored)


class Matcher:
    """Matches calls that are written alike, or that mean the same to today's tool.

    It sees only masked arguments, so no secret is ever decrypted, and any two are alike.
    """

    def __init__(
        self, stored: Recording, agents: Mapping[str, LoadedAgent], ignored: Ignored
    ) -> None:
        self._stored, self._agents, self._ignored = stored, agents, ignored
        self._forms: dict[tuple[RecordedCall, bool], set[str]] = {}

    def tool(self, call: RecordedCall) -> Tool[..., Any] | None:
        """Today's tool of that name, if there still is one."""
        if (agent := self._agents.get(call.agent)) is None:
            return None
        found = (self._stored.listing(agent.name, server) for server in agent.servers)
        listings = {listed.source: listed for listed in found if listed}
        return agent.toolbox(listings, with_recall=True).tools.get(call.action.tool)

    def same(self, one: RecordedCall, other: RecordedCall, *, as_proposed: bool = False) -> bool:
        """`as_proposed` leaves out any reviewer's edit."""
        if (one.agent, one.action.tool) != (other.agent, other.action.tool):
            return False
        return not self._forms_of(one, as_proposed).isdisjoint(self._forms_of(other, as_proposed))

    def same_for_review(self, one: RecordedCall, other: RecordedCall) -> bool:
        """Whether a review of one is a review of the other: before its edit, or after."""
        return self.same(one, other, as_proposed=True) or self.same(one, other)

    def _forms_of(self, call: RecordedCall, as_proposed: bool) -> set[str]:
        if (call, as_proposed) not in self._forms:
            written = call.action.call.arguments if as_proposed else call.arguments
            forms = [written]
            if tool := self.tool(call):
                with suppress(Exception):  # they no longer fit, or a validator has raised
                    forms.append(tool.signature.read(written).canonical)
            self._forms[call, as_proposed] = {self._digest(call, form) for form in forms}
        return self._forms[call, as_proposed]

    def _digest(self, call: RecordedCall, arguments: dict[str, Json]) -> str:
        tool = call.action.tool
        return digest({n: v for n, v in arguments.items() if (tool, n) not in self._ignored})
