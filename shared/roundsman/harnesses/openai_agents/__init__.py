"""Runs an agent of the OpenAI Agents SDK, unchanged."""

from importlib import metadata, util
from pathlib import Path

from roundsman.core.errors import SetupError
from roundsman.runtime.extras import require


def _refuse_namesake() -> None:
    """The SDK's package is `agents`, which is also what people call their own module."""
    found = util.find_spec("agents")
    installed = metadata.distribution("openai-agents").locate_file("agents/__init__.py")
    if found and found.origin and Path(found.origin).resolve() != Path(str(installed)).resolve():
        raise SetupError(
            f"{found.origin} hides the OpenAI Agents SDK, whose package is also named agents. "
            "Rename it, or import it as a part of a package."
        )


require("openai-agents", "OpenAIAgents")
_refuse_namesake()

from roundsman.harnesses.openai_agents.harness import OpenAIAgents  # noqa: E402

__all__ = ["OpenAIAgents"]
