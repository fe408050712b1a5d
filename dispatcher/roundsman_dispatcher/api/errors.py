"""Every error of the API, as an RFC 9457 problem."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from roundsman.core.errors import (
    MAX_PROBLEMS_TOLD,
    ArchiveUnavailable,
    Rejected,
    StoreFull,
    StoreUnavailable,
)
from roundsman.core.values import encodable, one_line
from roundsman.runtime.logs import get_logger

logger = get_logger(__name__)

MEDIA_TYPE = "application/problem+json"
MAX_DETAIL_CHARS = 1000

_STATUSES = {
    "invalid_json": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "no_such_run": 404,
    "no_such_batch": 404,
    "no_such_packet": 404,
    "no_such_schedule": 404,
    "no_such_round": 404,
    "no_such_attempt": 404,
    "no_request": 404,
    "no_such_value": 404,
    "ambiguous": 409,
    "claimed": 409,
    "conflict": 409,
    "handoff_closed": 409,
    "key_reused": 409,
    "not_an_option": 409,
    "not_a_root": 409,
    "not_ended": 409,
    "not_waiting": 409,
    "still_running": 409,
    "stopped": 409,
    "prompt_too_long": 413,
    "too_large": 413,
    "inbox_full": 429,
    "queue_full": 429,
    "internal_error": 500,
    "archive_unavailable": 503,
    "store_evicts": 503,
    "store_full": 503,
    "store_not_durable": 503,
    "store_unavailable": 503,
}
"""The HTTP status of each error code. Any other code is a 422."""
_CODES = {400: "invalid_json", 404: "no_such_route", 413: "too_large", 415: "not_json"}
"""The error code of each status with which a request is refused before it reaches a route."""
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}


class Problem(BaseModel):
    """An error, as RFC 9457 lays it out."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str = Field(description="Names the cause, for programs.")


def _response(status: int, code: str, detail: str, headers: Mapping[str, str] | None) -> Response:
    detail = encodable(one_line(detail, MAX_DETAIL_CHARS))  # it may quote what was sent
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, code=code)
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)


def _problem(code: str, detail: str) -> Response:
    status = _STATUSES.get(code, 422)
    return _response(status, code, detail, _HEADERS.get(status))


async def _raised(_: Request, error: Exception) -> Response:
    match error:
        case Rejected():
            return _problem(error.code, error.message)
        # A store error's own message has the store's address, and the caller may be anyone.
        case StoreFull():
            return _problem("store_full", "The store is out of memory.")
        case StoreUnavailable():
            return _problem("store_unavailable", "The store is unavailable.")
        case ArchiveUnavailable():
            logger.warning("archive unavailable", error=str(error))
            detail = "The run is archived, and the archive is unavailable."
            return _problem("archive_unavailable", detail)
    return _problem("internal_error", "Something went wrong: the dispatcher's log says what.")


async def _invalid(_: Request, error: RequestValidationError) -> Response:
    errors = error.errors()[:MAX_PROBLEMS_TOLD]
    if errors[0]["type"] == "json_invalid":
        return _problem("invalid_json", f"The body is not JSON: {errors[0]['ctx']['error']}.")
    described = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in errors)
    return _problem("invalid_request", f"{'; '.join(described)}.")


async def _wrong_method(request: Request, _: HTTPException) -> Response:
    """Answer a 405. FastAPI's own `Allow` would list only the first route with that path."""
    operations = request.app.openapi()["paths"][f"/v1{request.scope['route'].path}"]
    allowed = ", ".join(operations).upper()
    return _response(405, "method_not_allowed", f"This path takes {allowed}.", {"Allow": allowed})


async def _http_error(_: Request, error: HTTPException) -> Response:
    if error.status_code == HTTPStatus.NO_CONTENT:
        return Response(status_code=error.status_code)
    code = _CODES.get(error.status_code, "invalid_request")
    return _response(error.status_code, code, error.detail, error.headers)


HANDLERS: dict[Any, Any] = {
    RequestValidationError: _invalid,
    HTTPStatus.METHOD_NOT_ALLOWED: _wrong_method,
    HTTPException: _http_error,
    # Starlette raises again whatever only `Exception` matches, so the expected errors are named.
    **dict.fromkeys((Rejected, StoreUnavailable, ArchiveUnavailable, Exception), _raised),
}

_CONTENT = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "Refused, and nothing was stored.", "content": _CONTENT},
    503: {
        "description": "The store or the archive is unavailable, or full: try again.",
        "content": _CONTENT,
    },
}
