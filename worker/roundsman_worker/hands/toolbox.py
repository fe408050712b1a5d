"""The tools that a run can call, whatever serves them, behind one `execute`."""

from collections.abc import Iterable
from typing import Any

from roundsman.core.values import as_text, digest
from roundsman.scrubbing import Scrubber
from roundsman.tools import Tool, ToolContext
from roundsman_worker.hands.tools import Attempt


class Toolbox:
    def __init__(self, tools: Iterable[Tool[..., Any]]) -> None:
        self.tools: dict[str, Tool[..., Any]] = {}
        for tool in tools:
            self.tools.setdefault(tool.name, tool)  # so a server cannot shadow the agent's own
        self.definitions = [tool.definition for tool in self.tools.values()]
        written = as_text([definition.model_dump() for definition in self.definitions])
        self.digest, self.chars, self.bytes = digest(written), len(written), len(written.encode())

    def execute(
        self,
        name: str,
        input: dict[str, Any],
        context: ToolContext,
        scrubber: Scrubber,
        max_result_bytes: int,
    ) -> Attempt:
        return Attempt(self.tools[name], input, context, scrubber, max_result_bytes)
