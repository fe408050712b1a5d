"""One value of a run, whole: as a page, as a part of another page, or as a file."""

from base64 import b64decode
from functools import partial
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from roundsman.core.log.transcript import AttachmentInfo
from roundsman.core.views.display import pretty
from roundsman.core.views.values import Value, formatted
from roundsman.store.header import RunHeader
from roundsman.store.values import read_value
from roundsman_dispatcher.console.context import PageContext, SignedIn

PAGE_CHARS = 2_000_000
"""A browser takes seconds to lay out more."""

router = APIRouter(prefix="/{id}/values/{name}")


@router.get("")
async def value_page(
    ctx: SignedIn,
    id: str,
    name: str,
    start: Annotated[int, Query(ge=0, le=10**12)] = 0,
    inline: bool = False,
) -> Response:
    """Show a value from a given character on. `inline` leaves out the page around it."""
    header, value = await _read(ctx, id, name)
    return await ctx.store.offload(partial(_page, ctx, header, value, start, inline))


@router.get("/download")
async def download(ctx: SignedIn, id: str, name: str) -> Response:
    """The value exactly as it is stored."""
    content = (await _read(ctx, id, name))[1].content
    is_text = isinstance(content, str)
    headers = {"Content-Disposition": f"attachment; filename={id}.{'txt' if is_text else 'json'}"}
    media_type = "text/plain" if is_text else "application/json"
    return Response(content if is_text else pretty(content), 200, headers, media_type)


@router.get("/files/{file_id}")
async def returned_file(ctx: SignedIn, id: str, name: str, file_id: str) -> Response:
    for file in (await _read(ctx, id, name))[1].files:
        if file.digest == file_id:
            return file_response(file, file.base64)
    raise HTTPException(404, "The result has no such file.")


def file_response(file: AttachmentInfo, base64: str) -> Response:
    """An image is shown. A PDF can hold scripts, so it is downloaded."""
    how = "attachment" if file.pages else "inline"
    name = f"{file.digest}.{file.media_type.partition('/')[2]}"
    headers = {"Content-Disposition": f"{how}; filename={name}"}
    return Response(b64decode(base64), media_type=file.media_type, headers=headers)


async def _read(ctx: PageContext, id: str, name: str) -> tuple[RunHeader, Value]:
    return await ctx.header(id), await read_value(ctx.store.runs, id, name)


def _page(ctx: PageContext, run: RunHeader, value: Value, start: int, inline: bool) -> Response:
    shown, chars, end = [], 0, start + PAGE_CHARS
    for heading, text in formatted(value.content):
        if chars < end and start <= chars + len(text):
            shown.append((heading, text[max(0, start - chars) : end - chars]))
        chars += len(text)
    return ctx.page(
        "value_part" if inline else "value",
        run=run,
        value=value,
        sections=shown,
        chars=chars,
        start=start,
        end=min(end, chars),
    )
