"""Runs an agent of the Claude Agent SDK, whose loop is a child process: Claude Code."""

from roundsman.runtime.extras import require

require("claude-code", "The ClaudeCode harness")

from roundsman.harnesses.claude_code.harness import ClaudeCode  # noqa: E402

__all__ = ["ClaudeCode"]
