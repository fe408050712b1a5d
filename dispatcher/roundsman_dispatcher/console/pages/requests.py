"""The page that shows what the model was sent in a round."""

import re
from dataclasses import dataclass

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from roundsman import Rejected
from roundsman.core.secret_paths import JsonPath, leaves
from roundsman.core.values import Json, as_text, one_line
from roundsman_dispatcher.console.context import PageContext, SignedIn

ITEMS_OPEN = 3
"""The last few messages are what is new in a round."""
MAX_GIST_CHARS = 140

_LISTS = ("messages", "input", "tools")
_INSTRUCTIONS = ("instructions", "system")
_LABELS = ("role", "type", "name")
_DULL = ("text", "message", "function", "object", "input_text", "output_text", "ephemeral")
_BASE64 = re.compile(r"(data:[\w/]+;base64,)?([A-Za-z0-9+/=_-]{200,})")
_ENCODED = ("data", "url", "image_url", "file_data", "signature", "encrypted_content")
_PLUMBING = (*_LABELS, *_ENCODED, "id", "call_id", "tool_call_id", "tool_use_id", "status")

router = APIRouter(prefix="/runs")


@dataclass(frozen=True)
class Item:
    """A message, a tool or the instructions, as a person reads it in any protocol."""

    label: str
    gist: str
    values: list[tuple[str, str]]
    """Each value's path, and its text."""

    @classmethod
    def of(cls, item: Json) -> "Item":
        found = [(path, _readable(path, value)) for path, value in leaves(item)]
        # Deeper down, such names belong to a call's arguments or to a tool's schema.
        own = [(path, text) for path, text in found if not {"input", "properties"} & set(path)]
        labels = (text for path, text in own if path and path[-1] in _LABELS)
        said = (text for path, text in found if not path or path[-1] not in _PLUMBING)
        return cls(
            label=" · ".join(dict.fromkeys(each for each in labels if each not in _DULL)),
            gist=one_line(" ".join(text for text in said if text != "null"), MAX_GIST_CHARS),
            values=[(".".join(map(str, path)), text) for path, text in found],
        )


@router.get("/{id}/requests/{round}")
async def request_page(ctx: SignedIn, id: str, round: int, attempt: int | None = None) -> Response:
    await _check_may_see(ctx, id)
    run, attempts, body, why_none = ctx.client.run(id), [], {}, None
    try:
        attempts = await run.requests(round=round)
        body = await run.request(round=round, attempt=attempt)
    except Rejected as rejection:
        if rejection.code != "no_request":
            raise
        why_none = rejection.message
    return ctx.page(
        "request",
        run=await ctx.header(id),
        round=round,
        attempts=attempts,
        shown=(attempt or len(attempts)) if body else None,
        why_none=why_none,
        settings={name: value for name, value in body.items() if not _has_items(name)},
        lists={name: _items_of(value) for name, value in body.items() if _has_items(name)},
        items_open=ITEMS_OPEN,
    )


@router.get("/{id}/requests/{round}/json")
async def download(ctx: SignedIn, id: str, round: int, attempt: int | None = None) -> Response:
    await _check_may_see(ctx, id)
    body = await ctx.client.run(id).request(round=round, attempt=attempt)
    headers = {"Content-Disposition": f"attachment; filename={id}-round-{round}.json"}
    return JSONResponse(body, headers=headers)


async def _check_may_see(ctx: PageContext, run_id: str) -> None:
    ctx.require("handoffs")  # as in the API, since a request has the agent's instructions
    await ctx.header(run_id)


def _has_items(field: str) -> bool:
    return field in _LISTS or field in _INSTRUCTIONS


def _items_of(value: Json) -> list[Item]:
    return list(map(Item.of, value if isinstance(value, list) else [value]))


def _readable(path: JsonPath, value: Json) -> str:
    """A file or an encrypted block is only named. The download has it whole."""
    text = as_text(value)
    if path and path[-1] in _ENCODED and (encoded := _BASE64.fullmatch(text)):
        return f"{encoded[1] or ''}({len(encoded[2]):,} characters of base64)"
    return text
