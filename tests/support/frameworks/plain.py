"""A framework that is no more than a loop, for tests of what hosts one."""

import asyncio
import inspect
from functools import cache

from roundsman.authoring.framework import Framework
from roundsman.authoring.port import ModelRequest, current_calls
from roundsman.authoring.tools import tool
from roundsman.core.log.transcript import MAIN, ToolResult, UserText


class Plain(Framework):
    """`check` is its input guardrail, and `edit` may change each request's messages."""

    name = "Plain"

    def __init__(self, functions, *, rules=None, flagged=(), deps=None, check=None, edit=list):
        super().__init__(rules=rules, dependencies=deps)
        self.functions = {function.__name__: function for function in functions}
        self.flagged, self.check, self.edit = flagged, check, edit
        self.guards_input = check is not None
        self.starts, self.deps = 0, None

    async def run(self, port):
        self.starts += 1
        self.deps = await port.dependencies()
        messages, prompt = list(port.history), port.prompt
        while True:
            if self.check and (why := await self.check(prompt.text)):
                prompt = await port.tripped(why)
            else:
                messages.append(prompt)
                prompt = await port.answer(await self.converse(port, messages, port.own_tools))

    async def converse(self, calls, messages, own_tools=(), scope=MAIN):
        tools = [*map(_definition, self.functions.values()), *own_tools]
        while True:
            request = ModelRequest(messages=self.edit(messages), tools=tools, scope=scope)
            turn = (await calls.model(request)).turn
            messages.append(turn)
            if not turn.calls:
                return turn.answer
            names = {each.name for each in tools}
            messages += await asyncio.gather(*(self.call(calls, c, names) for c in turn.calls))

    async def call(self, calls, call, names):
        async def body(arguments):
            if inspect.iscoroutinefunction(function):
                return await function(**arguments)
            return await asyncio.to_thread(function, **arguments)

        if call.name not in names:
            return ToolResult(call_id=call.id, text="No such tool.", is_error=True)
        function = self.functions.get(call.name)
        outcome = await calls.tool(
            call, function and body, needs_approval=call.name in self.flagged
        )
        return ToolResult(call_id=call.id, text=outcome.text, is_error=outcome.error is not None)


@cache
def _definition(function):
    return tool("read")(function).definition


def harness(functions, *, rules=None, flagged=()):
    return Plain(functions, rules=rules, flagged=flagged)


def shown(name):
    return name


async def ask_nested(prompt, *functions):
    messages = [UserText(text=prompt)]
    return await Plain(functions).converse(current_calls.get(), messages, scope="nested")
