"""A stream read with no engine: a one-line history, and nothing stored."""

from collections.abc import AsyncIterator, Callable

import aiohttp
import msgspec
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI

from tests.support.provider import PATHS

HISTORY = [{"role": "user", "content": "Work."}]
HISTORY_IN_BLOCKS = [{"role": "user", "content": [{"type": "text", "text": "Work."}]}]


async def least_read(session: aiohttp.ClientSession, protocol: str) -> int:
    """The floor for any reader on aiohttp: it only parses each event. Returns how many it did."""
    (path,) = (path for path, each in PATHS.items() if each == protocol)
    request = {"model": "long", "messages": HISTORY, "stream": True}
    async with session.post(path, json=request) as response:
        lines = (await response.read()).split(b"\n")
    return len([msgspec.json.decode(line[5:]) for line in lines if line.startswith(b"data: {")])


class BareSdks:
    """Each SDK as its manual shows it, with typed events."""

    def __init__(self, url: str) -> None:
        self._openai = AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        self._anthropic = AsyncAnthropic(base_url=url, api_key="none", max_retries=0)
        self.streams: dict[str, Callable[[], AsyncIterator[str]]] = {
            "openai": self._responses,
            "openai-chat": self._chat,
            "anthropic": self._messages,
        }

    async def aclose(self) -> None:
        await self._openai.close()
        await self._anthropic.close()

    async def _responses(self) -> AsyncIterator[str]:
        create = self._openai.responses.create
        async for event in await create(model="long", input=HISTORY, stream=True):
            if event.type == "response.output_text.delta":
                yield event.delta

    async def _chat(self) -> AsyncIterator[str]:
        create = self._openai.chat.completions.create
        async for chunk in await create(model="long", messages=HISTORY, stream=True):
            if chunk.choices and (text := chunk.choices[0].delta.content):
                yield text

    async def _messages(self) -> AsyncIterator[str]:
        create = self._anthropic.messages.create
        async for event in await create(
            model="long", messages=HISTORY_IN_BLOCKS, max_tokens=4096, stream=True
        ):
            if event.type == "content_block_delta" and event.delta.type == "text_delta":
                yield event.delta.text
