"""A model provider that follows each job's plan, bills for its work, and has bad days."""

import asyncio
from collections import Counter

from roundsman.core.log.transcript import Text, ToolCall, ToolResult, Turn, Usage
from roundsman_worker.models.interface import ModelError, Reply
from tests.simulation.agents import NEW_TOOL
from tests.simulation.timeline import here
from tests.simulation.world import SECRET

PREAMBLE_TOKENS = 200
TOKENS_PER_MESSAGE = 20
TOKENS_PER_REPLY = 30


class Provider:
    def __init__(self, world, faults, jobs):
        self.requests = Counter()
        self.answered = set()
        """The jobs to which it gave a whole final answer."""
        self.heard = []
        self.first_asked_ms = {}
        """By job."""
        self.first_proposed_ms = {}
        """By item."""
        self._world, self._faults = world, faults
        self._jobs = {job.name: job for root in jobs for job in root.tree}
        self._down_until_s = Counter()

    async def ask(self, request, on_delta):
        faults, job = self._faults, self._jobs[request.messages[0].text]
        self.requests[job.name] += 1
        self.first_asked_ms.setdefault(job.name, here().timeline.now_ms())
        self.heard.append(request.messages)
        here().timeline.note(f"asks {request.model.name} about {job.name}")
        self._turn_away(request.model.name)
        usage = self._bill(job, request)

        for piece in ("I was given ", SECRET[:9]):
            on_delta("text_delta", piece)
        slow = faults.pick("model is slow")
        await asyncio.sleep(faults.seconds(10, 40) if slow else faults.seconds(0, 0.5))
        if faults.pick("model breaks its stream"):
            raise ModelError("unavailable", "the stream broke", billed=True)
        on_delta("text_delta", SECRET[9:])
        if faults.pick("model fails after counting"):
            raise ModelError("unavailable", "overloaded", billed=True, usage=usage)

        calls = _next_calls(job, request.messages, any(t.name == NEW_TOOL for t in request.tools))
        for call in calls:
            self.first_proposed_ms.setdefault(call.arguments.get("item"), here().timeline.now_ms())
        if not calls:
            self.answered.add(job.name)
        turn = Turn(parts=(Text(text=f"I was given {SECRET}"), *calls), origin=request.model.origin)
        return Reply(turn, None if faults.pick("model reports no usage") else usage)

    def _turn_away(self, model):
        faults, now_s = self._faults, here().time()
        if faults.pick("model goes down"):
            self._down_until_s[model] = now_s + faults.seconds(5, 150)
        if now_s < self._down_until_s[model]:
            raise ModelError("unavailable", "503")
        if faults.pick("model is rate limited"):
            raise ModelError("rate_limit", "429", retry_after_s=faults.dice.choice((None, 4)))
        if faults.pick("model refuses the key"):
            raise ModelError("auth", f"401: {SECRET} is not valid")

    def _bill(self, job, request):
        """In full and at once: a caller who hangs up, or dies, pays all the same."""
        wordy, price = self._faults.pick("model uses its whole cap"), request.model.price
        usage = Usage(
            input_tokens=PREAMBLE_TOKENS + TOKENS_PER_MESSAGE * len(request.messages),
            output_tokens=request.max_output_tokens if wordy else TOKENS_PER_REPLY,
        )
        micros = usage.input_tokens * price.input + usage.output_tokens * price.output
        self._world.billed_micros[job.name] += round(micros)
        return usage


def _next_calls(job, messages, sees_new_tool):
    """The plan, then once more each tool that it was told had failed, then a claim to be done."""
    turns = [message for message in messages if isinstance(message, Turn)]
    if len(turns) < len(job.plan):
        wanted = [
            (NEW_TOOL if sees_new_tool and order.prefers_new_tool else order.tool, order.arguments)
            for order in job.plan[len(turns)]
        ]
    elif len(turns) == len(job.plan):
        errors = (m for m in messages if isinstance(m, ToolResult) and m.is_error)
        failed = {error.call_id for error in errors if "do not make it again" not in error.text}
        calls = (call for turn in turns for call in turn.calls if "task" not in call.arguments)
        wanted = [(call.name, call.arguments) for call in calls if call.id in failed]
    else:
        wanted = []
    return [
        ToolCall(id=f"call_{len(turns)}_{position}", name=tool, arguments=arguments)
        for position, (tool, arguments) in enumerate(wanted)
    ]
