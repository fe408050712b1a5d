"""Builds an agent of the Claude Agent SDK from plain functions, for the conformance suite."""

import asyncio
import inspect
import json

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, create_sdk_mcp_server, query, tool
from pydantic import TypeAdapter

from roundsman.harnesses.claude_code import ClaudeCode


def shown(name):
    return f"mcp__shop__{name}"


def sdk_tool(function):
    schema = TypeAdapter(function).json_schema()

    @tool(function.__name__, inspect.getdoc(function) or "", {"properties": {}, **schema})
    async def handler(arguments):
        if inspect.iscoroutinefunction(function):
            result = await function(**arguments)
        else:
            result = await asyncio.to_thread(function, **arguments)
        if not isinstance(result, str | int | float | list | dict | None):
            return result  # a wait, a question or an attachment
        text = result if isinstance(result, str) else json.dumps(result)
        return {"content": [{"type": "text", "text": text}]}

    return handler


def options(functions=(), *, flagged=(), **more):
    """The SDK asks for permission to call a tool that is not in `allowed_tools`."""
    server = create_sdk_mcp_server("shop", tools=[sdk_tool(each) for each in functions])
    allowed = [shown(each.__name__) for each in functions if each.__name__ not in flagged]
    usual = {"system_prompt": "You run a shop.", "allowed_tools": allowed}
    return ClaudeAgentOptions(mcp_servers={"shop": server}, **usual | more)


def harness(functions, *, rules=None, flagged=()):
    return ClaudeCode(options(functions, flagged=flagged), rules=rules)


async def ask_nested(prompt):
    nested = ClaudeAgentOptions(model="claude-haiku-5-5", system_prompt="Answer briefly.")
    messages = [message async for message in query(prompt=prompt, options=nested)]
    return next(each.result for each in messages if isinstance(each, ResultMessage))
