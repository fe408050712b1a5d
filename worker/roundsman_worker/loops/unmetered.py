"""Refuses a request to a model's API that a hosted agent's code makes by itself.

Adapters catch their framework's own calls. This is for the rest, such as a tool that uses a
provider's SDK. It patches the HTTP clients that those SDKs use, and acts only in a hosted run.
"""

import http.client
import importlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import aiohttp

from roundsman.authoring.port import current_calls

_SURE = re.compile(
    r"/chat/completions$|:(stream)?(generateContent|rawPredict|embedContent|batchEmbedContents)$"
    r"|^/model/.+/(converse|invoke)[\w-]*$|/deployments/[^/]+/embeddings$"
    r"|/images/(generations|edits)$|/audio/(speech|transcriptions|translations)$",
    re.IGNORECASE,
)
# Other services have these paths too, such as those for text messages and surveys.
_IF_IT_NAMES_A_MODEL = re.compile(
    r"/(messages(/batches)?|responses(/compact)?|completions|embeddings|embed|chat|generate)$"
)


@cache
def guard_http_clients() -> None:
    for package in ("httpx", "httpx2"):
        with suppress(ImportError):
            module = importlib.import_module(package)
            for client in (module.Client, module.AsyncClient):
                client.build_request = _checking_built(client.build_request)
    request: Any = aiohttp.ClientRequest  # Google's SDK takes this one, since a worker has it
    request.__init__ = _checking_made(request.__init__)
    # urllib, requests and botocore all come this way.
    connection: Any = http.client.HTTPConnection
    connection.putrequest = _checking_line(connection.putrequest)
    connection.send = _checking_body(connection.send)


def _checking_built(build_request: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(build_request)
    def build_and_check(*args: Any, **kwargs: Any) -> Any:
        request = build_request(*args, **kwargs)
        if current_calls.get():
            body = b""
            with suppress(RuntimeError):  # it is a stream, and reading it would use it up
                body = request.content
            _check(request.method, request.url.path, body)
        return request

    return build_and_check


def _checking_made(init: Callable[..., None]) -> Callable[..., None]:
    @wraps(init)
    def make_and_check(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if current_calls.get():
            is_whole = isinstance(self.body, aiohttp.BytesPayload)
            body = self.body.decode(errors="replace").encode() if is_whole else b""
            _check(self.method, self.url.path, body)

    return make_and_check


def _checking_line(putrequest: Callable[..., None]) -> Callable[..., None]:
    @wraps(putrequest)
    def check_and_put(self: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        path = url.partition("?")[0]
        self.roundsman_line = method, path
        _check(method, path, b"")
        putrequest(self, method, url, *args, **kwargs)

    return check_and_put


def _checking_body(send: Callable[..., None]) -> Callable[..., None]:
    @wraps(send)
    def check_and_send(self: Any, data: Any) -> None:
        if isinstance(data, bytes):
            method, path = getattr(self, "roundsman_line", ("", ""))
            _check(method, path, data)
        send(self, data)

    return check_and_send


def _check(method: str, path: str, body: bytes) -> None:
    calls = current_calls.get()
    if calls is None or method != "POST" or getattr(calls, "is_priced", False):
        return
    if found := _SURE.search(path) or (b'"model"' in body and _IF_IT_NAMES_A_MODEL.search(path)):
        raise calls.refuse(
            f"A request to a model's API ({found[0]}) would not be metered. Ask the model through "
            "an agent of the framework, or do it in a tool that has the rule cost_usd."
        )
