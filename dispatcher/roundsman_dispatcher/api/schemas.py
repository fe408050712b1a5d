"""What the routes share: the rules for request bodies, and paging."""

import re
from collections.abc import AsyncGenerator
from typing import Annotated, Generic, TypeVar

from fastapi import HTTPException, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from roundsman.store.runs import PAGE

MAX_BODY_BYTES = 12_000_000
"""Room for a prompt and an attachment in base64, each at the default `max_payload_bytes`."""

_JSON = re.compile(r"application/([\w.-]+\+)?json\s*(;|$)", re.IGNORECASE)


T = TypeVar("T")

DEFAULT_LIMIT = 50

Name = Annotated[str, Field(min_length=1)]
"""The value of a filter. An empty one is refused, since it would match everything."""
Cursor = Annotated[Name | None, Query(description="The `next_cursor` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=PAGE)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class BodyWithBy(Body):
    by: str | None = None
    """Ignored: the record always has the token's name."""


class BoundedRequest(Request):
    """A request whose body must be JSON, and within the size limit.

    FastAPI's own `max_body_size` would answer in plain text, and in place of a 401.
    """

    async def stream(self) -> AsyncGenerator[bytes, None]:
        _check_size(int(self.headers.get("content-length", 0)))
        size = 0
        async for chunk in super().stream():
            _check_size(size := size + len(chunk))
            yield chunk
        if size and not _JSON.match(self.headers.get("content-type", "")):
            raise HTTPException(415, "Send the body with `Content-Type: application/json`.")


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES} bytes.")


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_cursor: str | None = Field(description="Null on the last page, and only there.")
