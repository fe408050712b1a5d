"""The tools that a run can call, and how much of a request their definitions take."""

from collections.abc import Iterable
from typing import Any

from roundsman.core.values import as_text, digest
from roundsman.tools import Tool


class Toolbox:
    def __init__(self, tools: Iterable[Tool[..., Any]]) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.definitions = [tool.definition for tool in self.tools.values()]
        written = as_text([definition.model_dump() for definition in self.definitions])
        self.digest, self.chars, self.bytes = digest(written), len(written), len(written.encode())
