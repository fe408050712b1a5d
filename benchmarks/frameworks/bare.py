"""The agent with no durability."""

import asyncio
from collections.abc import Sequence

from pydantic_ai import ToolReturnPart

from benchmarks.frameworks.agent import NO_LIMIT, new_agent, transcript
from benchmarks.work import Load, Transcript, prompt


class Runner:
    def __init__(self) -> None:
        self._agent, self._loop, self._messages = new_agent(), asyncio.Runner(), {}

    def play(self, load: Load, run_ids: Sequence[str]) -> None:
        async def call(run_id: str) -> None:
            result = await self._agent.run(prompt(load.rounds), usage_limits=NO_LIMIT)
            self._messages[run_id] = result.all_messages()

        async def call_all() -> None:
            await asyncio.gather(*map(call, run_ids))

        self._messages.clear()
        self._loop.run(call_all())

    def transcript(self, run_id: str) -> Transcript:
        messages = self._messages[run_id]
        parts = [part for message in messages for part in message.parts]
        results = [part.content for part in parts if isinstance(part, ToolReturnPart)]
        return transcript(messages[1::2], results)
