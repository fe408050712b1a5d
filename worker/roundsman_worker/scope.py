"""A run together with the code that serves it. Hooks can be asked with this alone."""

from collections.abc import Iterable, Mapping
from typing import Any

from roundsman.authoring.tools import Tool
from roundsman.core.state.run import Run
from roundsman.core.views.run_view import RunView
from roundsman.runtime.scrubbing import Scrubber, texts_of
from roundsman_worker.agents import LoadedAgent
from roundsman_worker.sealing import Hidden, Sealer
from roundsman_worker.tools.toolset import Toolbox


class RunScope:
    def __init__(self, run: Run, agent: LoadedAgent, sealer: Sealer, scrubber: Scrubber) -> None:
        self.run, self.agent, self.sealer = run, agent, sealer
        self.scrubber = scrubber
        """Masks the worker's secrets, and the run's own secret arguments."""
        self.learn_secrets(map(sealer.open, run.ledger.sealed))

    @property
    def tools(self) -> Mapping[str, Tool[..., Any]]:
        return self.toolbox(with_recall=True).tools

    def toolbox(self, *, with_recall: bool) -> Toolbox:
        return self.agent.toolbox(self.run.conversation.listings, with_recall=with_recall)

    def view(self) -> RunView:
        return RunView(self.run)

    def learn_secrets(self, arguments: Iterable[Hidden]) -> None:
        if values := [value for hidden in arguments for value in hidden.values()]:
            self.scrubber = self.scrubber.knowing(texts_of(values))
