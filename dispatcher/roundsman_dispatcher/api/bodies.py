"""What every request body must be: JSON, of a bounded size, with no field unknown."""

import re
from collections.abc import AsyncGenerator

from fastapi import HTTPException, Request
from pydantic import BaseModel, ConfigDict

MAX_BODY_BYTES = 12_000_000
"""Room for a prompt and an attachment in base64, each at the default `max_payload_bytes`."""

_JSON = re.compile(r"application/([\w.-]+\+)?json\s*(;|$)", re.IGNORECASE)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Signed(Body):
    by: str | None = None
    """Ignored: the record always has the token's name."""


class BoundedRequest(Request):
    """FastAPI's own `max_body_size` would answer in plain text, and in place of a 401."""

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
