"""Runs a Pydantic AI agent as the harness of a Roundsman agent."""

from roundsman.runtime.extras import require

require("pydantic-ai", "The Pydantic AI harness")

from roundsman.harnesses.pydantic_ai.harness import PydanticAI  # noqa: E402

__all__ = ["PydanticAI"]
