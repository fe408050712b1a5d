"""Harnesses, which propose each round's turn. Limits and verdicts apply to every one."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from roundsman.authoring.scripted import Call, Step
from roundsman.authoring.tools import Tool, tool
from roundsman.core.errors import SetupError
from roundsman.core.views.run_view import RunView


@dataclass(frozen=True, kw_only=True)
class Ask:
    """A proposal to have the model take the turn."""

    say: str | None = None
    """An instruction to add to the conversation first."""
    tools: Sequence[str] | None = None
    """The only tools that may run. The model is told if it calls another."""
    final: bool = True
    """False makes an answer a draft, which ends nothing and is not the run's `output`."""

    def __post_init__(self) -> None:
        if not isinstance(self.say, str | None):
            raise SetupError("Ask(say=) takes text.")
        if self.tools is not None:
            object.__setattr__(self, "tools", _names(self.tools, "Ask(tools=)"))


Proposal = Ask | Step


@runtime_checkable
class Harness(Protocol):
    """Proposes each turn of a run. It must keep no state: the next round may run elsewhere.

    If it has `tools`, they are added to the agent's, and the agent's policy does not judge them.
    """

    def propose(self, run: RunView) -> Proposal | Awaitable[Proposal]: ...


class Loop:
    """The default harness: the model takes every turn."""

    async def propose(self, run: RunView) -> Ask:
        return Ask()


@tool(effect="read", approval=True)
async def confirm_plan(plan: str) -> str:
    """Have a person confirm a plan, or amend it."""
    return f"This plan is confirmed. Carry it out now, using your tools:\n{plan}"


class PlanFirst:
    """The model writes a plan, and acts only once a person has confirmed or amended it."""

    def __init__(self, *, research: Sequence[str] = ()) -> None:
        """`research` names the tools that may run before the plan is confirmed."""
        self.tools: list[Tool[..., Any]] = [confirm_plan]
        self._research = [*_names(research, "PlanFirst(research=)"), confirm_plan.name]

    async def propose(self, run: RunView) -> Proposal:
        if run.successes(confirm_plan.name):
            return Ask()
        if run.draft is not None:
            return Call(confirm_plan.name, plan=run.draft)
        say = "Before you act, write a short numbered plan for this job, and nothing else."
        return Ask(say=say, tools=self._research, final=False)


def _names(tools: object, where: str) -> tuple[str, ...]:
    if isinstance(tools, list | tuple | set) and all(isinstance(name, str) for name in tools):
        return tuple(tools)
    raise SetupError(f"{where} takes a list of tools' names.")
