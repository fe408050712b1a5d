"""Runs a LangChain agent as the harness of a Roundsman agent."""

from roundsman.runtime.extras import require

require("langchain", "The LangChain harness")

from roundsman.harnesses.langchain.harness import LangChain  # noqa: E402

__all__ = ["LangChain"]
