"""The other tests prove nothing unless the loopback provider really refuses."""

from base64 import b64encode

import httpx2
import pytest

from tests.support.provider import PATHS
from tests.support.provider_rules import seal
from tests.support.provider_samples import image

HI = {"type": "text", "text": "Hi"}
USE = {"type": "tool_use", "id": "a", "name": "find", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
UNSIGNED = {"type": "thinking", "thinking": "Hmm", "signature": "changed"}
BOUND = UNSIGNED | {"signature": f"{seal('Hmm')}.elsewhere"}
MARKED = HI | {"cache_control": {"type": "ephemeral"}}
PNG = b64encode(image()).decode()


def block(kind, media_type, data):
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}


def user(protocol, part):
    field = "input" if protocol == "openai" else "messages"
    return protocol, {field: [{"role": "user", "content": [part]}]}


def messages(*contents, **more):
    roles = ["user", "assistant"] * len(contents)
    said = [{"role": role, "content": c} for role, c in zip(roles, contents, strict=False)]
    return "anthropic", {"max_tokens": 9, "messages": said, **more}


@pytest.mark.parametrize(
    ("protocol", "body", "words"),
    [
        (*messages([HI], [USE], [HI]), "No tool output"),
        (*messages([HI], [USE], [HI, RESULT]), "No tool output"),
        (*messages([HI], [USE, USE], [RESULT]), "unique"),
        (*messages([HI], [USE | {"id": "a.b"}], [RESULT]), "Invalid call id"),
        (*messages([HI], [USE | {"name": ""}], [RESULT]), "Invalid tool name"),
        (*messages([HI], [UNSIGNED, HI], [HI]), "signature"),
        (*messages([HI | {"text": " "}]), "non-whitespace"),
        (*messages([HI], temperature=1), "temperature"),
        (*messages([HI], [BOUND, HI], [HI]), "bound to a different"),
        (*messages([MARKED] * 5), "cache_control"),
        (*messages([HI | {"text": "7 " * 100}]), "too long"),
        (*messages([block("image", "image/jpeg", PNG)]), "media type"),
        (*messages([block("image", "image/png", PNG[:60])]), "process image"),
        (*messages([block("document", "application/pdf", PNG)]), "PDF is not valid"),
        (*user("openai", {"type": "input_image", "image_url": PNG, "detail": "low"}), "data URL"),
        (*user("openai", {"type": "image_url", "image_url": {"url": PNG}}), "content type"),
        (*user("openai-chat", {"type": "file", "file": {"file_data": PNG}}), "Invalid file"),
        ("anthropic", {"messages": []}, "max_tokens"),
        ("openai", {"input": [{"type": "reasoning", "id": "rs_1"}]}, "following item"),
        ("openai", {"input": [], "previous_response_id": "resp_9"}, "not found"),
        ("openai-chat", {"messages": [{"role": "assistant", "content": None}]}, "needs content"),
        (
            "openai-chat",
            {"messages": [{"role": "tool", "tool_call_id": "a", "content": "ok"}]},
            "No tool call",
        ),
    ],
)
def test_it_refuses(provider, protocol, body, words):
    provider.window = 100
    [path] = (path for path in PATHS if PATHS[path] == protocol)
    body = {"model": "m", "stream": True, **body}
    response = httpx2.post(provider.url + path, json=body, headers={"anthropic-version": "1"})
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]
