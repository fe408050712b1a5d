"""Redeems a refresh token (RFC 6749, section 6)."""

import asyncio
import re
from typing import Annotated
from urllib.parse import quote_plus

import httpx2
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from roundsman.credentials import Credential, Secret, refresh_at_ms
from roundsman.scrubbing import Scrubber
from roundsman.tools import ToolError, TransientError

TIMEOUT_S = 15
MAX_REPLY_BYTES = 200_000

_ERROR_CODE = re.compile(r'"error"\s*:\s*"(\w{1,40})"')


class _Grant(BaseModel):
    access_token: Secret
    refresh_token: Annotated[Secret | None, BeforeValidator(lambda token: token or None)] = None
    expires_in: Annotated[float, Field(allow_inf_nan=False)] | None = None


async def refreshed(credential: Credential, now_ms: int) -> Credential:
    try:
        async with asyncio.timeout(TIMEOUT_S):
            status, body = await _post(credential)
    except (httpx2.HTTPError, TimeoutError) as error:
        why = type(error).__name__
        raise TransientError(f"The OAuth token endpoint did not answer ({why}).") from None
    if status in (408, 429) or status >= 500:
        raise TransientError(f"The OAuth token endpoint answered HTTP {status}.")
    try:
        grant = _Grant.model_validate_json(body)
    except ValidationError:
        code = _ERROR_CODE.search(Scrubber(credential.secrets).text(body.decode(errors="replace")))
        why = code[1] if code else f"HTTP {status}"
        raise ToolError(
            f"The tenant's OAuth token was not refreshed ({why}): set its credential again."
        ) from None
    changes = {
        "access_token": grant.access_token,
        "refresh_token": grant.refresh_token or credential.refresh_token,
        "refresh_at_ms": refresh_at_ms(now_ms, grant.expires_in),
        "earlier_token": credential.access_token,
    }
    return credential.model_copy(update=changes)


async def _post(credential: Credential) -> tuple[int, bytes]:
    client, auth, body = credential.oauth, None, bytearray()
    assert client is not None
    form = {"grant_type": "refresh_token", "refresh_token": credential.refresh_token}
    if client.resource:
        form["resource"] = client.resource
    if client.client_secret and not client.secret_in_body:
        auth = (quote_plus(client.client_id), quote_plus(client.client_secret))
    else:
        form["client_id"] = client.client_id
        form |= {"client_secret": client.client_secret} if client.client_secret else {}
    async with (
        httpx2.AsyncClient(auth=auth, timeout=None, headers={"accept": "application/json"}) as http,
        http.stream("POST", client.token_url, data=form) as response,
    ):
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                break
    return response.status_code, bytes(body)
