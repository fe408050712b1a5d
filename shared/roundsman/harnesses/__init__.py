"""Harnesses that run an agent of another framework. Each has a module and an extra of its own."""

from roundsman.authoring.port import tool_context

__all__ = ["tool_context"]
