"""A peer's model call: the OpenAI SDK's typed stream, on its aiohttp transport."""

import asyncio
import json
import os
from functools import cache
from typing import Any

from benchmarks.work import MODEL_URL, Decision, Transcript, decision

FIELDS = {"turn": {"type": "integer"}, "at": {"type": "number"}}
SCHEMA = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}
ACT = {"name": "act", "description": "Do one thing.", "parameters": SCHEMA}


@cache
def client() -> Any:
    # Imported here, so that the SDK does not count against a peer's memory with a scripted model.
    import httpx2
    from openai import AsyncOpenAI, DefaultAioHttpClient

    http = DefaultAioHttpClient(limits=httpx2.Limits(max_connections=10_000))
    return AsyncOpenAI(base_url=f"{os.environ[MODEL_URL]}/v1", api_key="none", http_client=http)


async def decide(history: Transcript, stream: str | None, model_s: float) -> Decision:
    if stream is None:
        if model_s:
            await asyncio.sleep(model_s)
        return decision(len(history))
    text, arguments, call_id = [], [], ""
    async for chunk in await client().chat.completions.create(
        model=stream,
        messages=_messages(history),
        tools=[{"type": "function", "function": ACT}],
        stream=True,
        stream_options={"include_usage": True},
    ):
        for choice in chunk.choices:
            text.append(choice.delta.content or "")
            for call in choice.delta.tool_calls or ():
                call_id = call.id or call_id
                arguments.append(call.function.arguments or "")
    return json.loads("".join(arguments)) | {"id": call_id, "text": "".join(text)}


def _messages(history: Transcript) -> list[Any]:
    messages: list[Any] = [{"role": "user", "content": "Work."}]
    for decided, result in history:
        function = {
            "name": "act",
            "arguments": json.dumps({name: decided[name] for name in FIELDS}),
        }
        call = {"id": decided["id"], "type": "function", "function": function}
        messages.append({"role": "assistant", "content": decided["text"], "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": decided["id"], "content": result})
    return messages
