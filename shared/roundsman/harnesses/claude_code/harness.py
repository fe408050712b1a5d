"""The harness, which gives Claude Code each prompt and passes on its answer."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, NoReturn

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage

from roundsman.authoring.framework import Framework
from roundsman.authoring.port import Port, current_calls
from roundsman.core.errors import SetupError
from roundsman.core.log.transcript import MAIN, UserText
from roundsman.harnesses.claude_code import private
from roundsman.harnesses.claude_code.child import ClaudeCodeError
from roundsman.harnesses.claude_code.hooks import nested_scope
from roundsman.harnesses.claude_code.options import check_options, why_a_sandbox
from roundsman.harnesses.claude_code.session import Session, open_session
from roundsman.harnesses.claude_code.tools import full_name, users_tools
from roundsman.toolsets.mcp import ToolRules
from roundsman.toolsets.sandbox import Sandbox

FINISHED = ("completed", "stop_hook_prevented")
GAVE_UP = ("error_max_turns", "error_max_structured_output_retries")


class ClaudeCode(Framework):
    """Runs the agent that `options` describe.

    `rules` go by a tool's full name (`mcp__shop__refund`) or its short one (`refund`).
    """

    name = "Claude Agent SDK"
    kept_bytes = 40_000_000  # what a child does not share with the others

    def __init__(
        self, options: ClaudeAgentOptions, *, rules: Mapping[str, ToolRules] | None = None
    ) -> None:
        super().__init__(rules=rules)
        check_options(options)
        tools = users_tools(options)
        named = {full_name(name, tools): each for name, each in self.rules.items()}
        if len(named) < len(self.rules):
            raise SetupError("ClaudeCode: rules names a tool by both its full and its short name.")
        self.options, self.rules = options, named
        self.guards_input = bool((options.hooks or {}).get("UserPromptSubmit"))

    def problem_with(self, tools: Sequence[object]) -> str | None:
        if (why := why_a_sandbox(self.options)) and not any(isinstance(t, Sandbox) for t in tools):
            return f"{why}. Add Sandbox() to its tools, or take them out of the options"
        return None

    def load(self) -> None:
        private.find_cli(self.options)
        private.intercept_queries(_nested_query)

    async def run(self, port: Port) -> NoReturn:
        async with open_session(port, self.options, MAIN, port.own_tools, port.history) as session:
            client = ClaudeSDKClient(session.client_options, session.child)
            try:
                await client.connect()
                prompt = port.prompt
                while True:
                    prompt = await self._answer(port, session, client, prompt)
            finally:
                await client.disconnect()

    async def _answer(
        self, port: Port, session: Session, client: ClaudeSDKClient, prompt: UserText
    ) -> UserText:
        """Answer one prompt, and return the next."""
        conversation, hooks = session.conversation, session.hooks
        turns_before, hooks.stop_reason = conversation.turns, None
        result = await _result(client, conversation.without_files(prompt))
        was_asked = conversation.turns > turns_before
        if hooks.stop_reason and not (was_asked and result.terminal_reason == "completed"):
            return await port.tripped(hooks.stop_reason)
        if result.is_error or not was_asked or result.terminal_reason not in FINISHED:
            why = "; ".join(result.errors or ()) or result.result or result.terminal_reason
            error = ClaudeCodeError(f"Claude Code stopped with no answer: {why}")
            if result.subtype in GAVE_UP:
                return await port.gave_up(error)
            raise error
        if self.options.output_format is None:
            return await port.answer(conversation.answer)
        if result.structured_output is None:
            return await port.gave_up(
                ClaudeCodeError("The model gave no answer in the output_format.")
            )
        return await port.answer(result.structured_output)


async def _result(client: ClaudeSDKClient, prompt: str) -> ResultMessage:
    await client.query(prompt)
    async for message in client.receive_response():
        if isinstance(message, ResultMessage):
            return message
    raise ClaudeCodeError("Claude Code exited with no answer.")


async def _nested_query(run: private.RunQuery, options: ClaudeAgentOptions) -> AsyncGenerator[Any]:
    """A `query()` in a tool or a hook, with a session of its own on the run's model."""
    calls = current_calls.get()
    assert calls
    try:
        check_options(options)
        if why := why_a_sandbox(options):
            raise SetupError(f"{why}. Leave them to the outer agent.")
        async with (
            open_session(calls, options, nested_scope()) as session,
            aclosing(run(session.client_options, session.child)) as messages,
        ):
            async for message in messages:
                yield message
    except SetupError as error:
        raise calls.refuse(f"In a nested query(): {error}") from None
