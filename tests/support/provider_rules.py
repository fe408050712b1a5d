"""Reads a request into `Seen`, and refuses what a real provider would."""

import hashlib
import json
import re
from functools import cache

from tests.support.provider_counts import count_tokens
from tests.support.provider_files import read_file
from tests.support.provider_script import Failure, Said

NAME = r"[A-Za-z0-9_-]{1,64}"
CALL_ID = {"openai-chat": r"[\w-]{1,40}", "openai": r"[\w-]{1,64}", "anthropic": r"[\w-]+"}
BLOCKS = {
    "openai-chat": ("text", "image_url", "file"),
    "openai": ("input_text", "input_image", "input_file", "output_text", "refusal"),
    "anthropic": ("text", "image", "document"),
}
MAX_CACHE_MARKS = 4


class Refusal(Exception):
    def __init__(self, message, code=None, trouble="refused"):
        super().__init__(message)
        self.failure = Failure(trouble, message, code)


def require(holds, message, code=None):
    if not holds:
        raise Refusal(message, code)


def seal(thinking):
    """Stands in for a signature, and for encrypted reasoning."""
    return hashlib.sha256(thinking.encode(errors="replace")).hexdigest()


def read_request(seen, stored):
    """`stored` maps response ids to histories, or is None on a server that keeps none."""
    body = seen.body
    require(seen.headers.get("content-type") == "application/json", "The body must be JSON.")
    require(body.get("model") and body.get("stream") is True, "Send a model, and stream.")
    require(body.get("tools") != [], "Invalid 'tools': empty array.")
    if seen.protocol == "openai":
        _read_responses(seen, stored)
    elif seen.protocol == "openai-chat":
        _read_chat(seen)
    else:
        _read_messages(seen)
    require(seen.history, "At least one message is required.")
    for name in [*seen.tools, *(said.name for said in seen.history if said.kind == "call")]:
        require(re.fullmatch(NAME, name), f"Invalid tool name {name!r}.")
    for tool in body.get("tools", ()):
        schema = tool.get("input_schema") or tool.get("function", tool)["parameters"]
        problem = _schema_problem(seen.protocol, json.dumps(schema))
        require(not problem, f"Invalid schema for a function: {problem}")
    _check_pairs(seen)
    _check_controls(seen)


def _check_controls(seen):
    body, choice = seen.body, seen.body.get("tool_choice")
    for field in body.keys() & {"tool_choice", "parallel_tool_calls"}:
        require(seen.tools, f"'{field}' is only allowed when 'tools' are specified.")
    require(0 <= body.get("temperature", 0) <= 2, "Invalid 'temperature': expected 0 to 2.")
    require(seen.protocol == "openai-chat" or "stop" not in body, "Unknown parameter: 'stop'.")
    require(len(body.get("stop", ())) <= 4, "Invalid 'stop': array too long.")
    require(all(map(str.strip, body.get("stop_sequences", ()))), "stop_sequences: blank text")
    if seen.protocol == "anthropic" and choice and choice["type"] in ("any", "tool"):
        is_off = body.get("thinking", {}).get("type") in (None, "disabled")
        require(is_off, "Thinking may not be enabled when tool_choice forces tool use.")
        require(choice.get("name") in (None, *seen.tools), "tool_choice: no such tool")


@cache
def _schema_problem(protocol, written):
    from tests.support.provider_schemas import schema_problem  # jsonschema is slow to import

    return schema_problem(protocol, json.loads(written))


def _read_result(protocol, id, content):
    """A result, and then the files in it."""
    text, *files = _read_content(protocol, "user", content)
    require(not files or protocol != "openai-chat", "Image URLs are only allowed for role 'user'.")
    return [Said("result", text.text, id), *files]


def check_window(seen, window):
    seen.tokens = count_tokens(seen)
    if (needed := seen.tokens + (seen.max_output_tokens or 0)) > window:
        raise Refusal(f"prompt is too long: {needed} tokens > {window} maximum", trouble="overflow")


def _read_content(protocol, role, content):
    if isinstance(content, str):
        return [Said(role, content)]
    said = []
    for block in content:
        require(block["type"] in BLOCKS[protocol], f"Invalid content type {block['type']!r}.")
        is_text = block["type"].endswith(("text", "refusal"))
        require(is_text or role == "user", "Only a user may send a file.")
        said.append(Said(role, block.get("text", "")) if is_text else read_file(block))
    return said


def _check_pairs(seen):
    used, waiting, answering = set(), set(), False
    for said in (said for said in seen.history if said.kind != "file"):
        if said.kind == "result":
            require(said.id in waiting, f"No tool call found for the result {said.id!r}.")
            waiting.remove(said.id)
        elif said.kind == "user" or answering:
            require(not waiting, f"No tool output found for {sorted(waiting)}.")
        if said.kind == "call":
            legal = re.fullmatch(CALL_ID[seen.protocol], said.id, re.ASCII)
            require(legal, f"Invalid call id {said.id!r}.")
            require(said.id not in used, f"Call ids must be unique: {said.id!r}.")
            require(isinstance(said.arguments, dict), "Arguments must be a JSON object.")
            used.add(said.id)
            waiting.add(said.id)
        answering = said.kind == "result"
    require(not waiting, f"No tool output found for {sorted(waiting)}.")


def _call(id, name, written):
    try:
        return Said("call", id=id, name=name, arguments=json.loads(written))
    except ValueError:
        return Said("call", id=id, name=name)


def _read_chat(seen):
    body = seen.body
    seen.max_output_tokens = body.get("max_completion_tokens") or body.get("max_tokens")
    seen.tools = [tool["function"]["name"] for tool in body.get("tools", ())]
    for message in body["messages"]:
        role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
        require(calls != [], "Invalid 'tool_calls': empty array.")
        require(content or calls, f"A {role} message needs content.")
        if role == "system":
            seen.instructions = content
        elif role == "tool":
            seen.history += _read_result(seen.protocol, message["tool_call_id"], content)
        else:
            if thinking := message.get("reasoning_content"):
                seen.history.append(Said("thinking", thinking))
            if content:
                seen.history += _read_content(seen.protocol, role, content)
            for call in calls or ():
                function = call["function"]
                seen.history.append(_call(call["id"], function["name"], function["arguments"]))


def _read_responses(seen, stored):
    body = seen.body
    require(body.get("instructions") != "", "Invalid 'instructions': empty string.")
    seen.instructions = body.get("instructions", "")
    seen.max_output_tokens = body.get("max_output_tokens")
    seen.tools = [tool["name"] for tool in body.get("tools", ())]
    if previous := body.get("previous_response_id"):
        require(stored is not None, "This server does not support 'previous_response_id'.")
        lost = f"Previous response with id '{previous}' not found."
        require(previous in stored, lost, "previous_response_not_found")
        seen.history += stored[previous]
    items = body["input"]
    for item, following in zip(items, [*items[1:], {}], strict=False):
        _check_neighbours(item.get("id", ""), following.get("id", ""))
        seen.history += read_item(item)
    _check_neighbours("", items[0].get("id", "") if items else "")


def _check_neighbours(id, following):
    """The item that follows the reasoning `rs_N` is given an id that ends in `_after_rs_N`."""
    if id.startswith("rs_"):
        followed = following.endswith(f"_after_{id}")
        require(followed, f"Item '{id}' was provided without its required following item.")
    elif "_after_" in following:
        raise Refusal(f"Item '{following}' was provided without its required 'reasoning' item.")


def read_item(item):
    match item.get("type", "message"):
        case "reasoning":
            text = "".join(entry["text"] for entry in item["summary"])
            intact = item.get("encrypted_content") == seal(text)
            require(intact, "The content could not be verified.", "invalid_encrypted_content")
            return [Said("thinking", text)]
        case "function_call":
            return [_call(item["call_id"], item["name"], item["arguments"])]
        case "function_call_output":
            return _read_result("openai", item["call_id"], item["output"])
    return _read_content("openai", item["role"], item["content"])


def _read_messages(seen):
    body = seen.body
    require("anthropic-version" in seen.headers, "anthropic-version: header is required")
    require("max_tokens" in body, "max_tokens: Field required")
    for gone in ("temperature", "top_p", "top_k"):
        require(gone not in body, f"{gone}: Extra inputs are not permitted")
    seen.max_output_tokens = body["max_tokens"]
    if budget := body.get("thinking", {}).get("budget_tokens"):
        require(budget >= 1024, "thinking.budget_tokens: Input should be at least 1024")
        require(budget < body["max_tokens"], "`max_tokens` must be greater than the budget.")
    if "system" in body:
        system = _read_content("anthropic", "system", body["system"])
        seen.instructions = "".join(said.text for said in system)
        require(seen.instructions.strip(), "system: text must not be blank")
    marks = json.dumps(body).count('"cache_control":')
    require(marks <= MAX_CACHE_MARKS, f"At most {MAX_CACHE_MARKS} blocks may have cache_control.")
    for tool in body.get("tools", ()):
        require(tool["input_schema"].get("type") == "object", "input_schema.type: Field required")
        seen.tools.append(tool["name"])
    last_role = "assistant"
    seen.binding = seal(json.dumps([seen.instructions, body.get("tools")]))
    for message in body["messages"]:
        role, blocks = message["role"], message["content"]
        require(role != last_role, "messages: roles must alternate, starting with user")
        require(blocks, "messages: all messages must have non-empty content")
        require(blocks[-1]["type"] != "thinking", "The final block cannot be `thinking`.")
        said = [each for block in blocks for each in _read_block(role, block, seen.binding)]
        seen.history += said
        seen.binding, last_role = seal(f"{seen.binding}{said}"), role


def _read_block(role, block, binding):
    match block["type"]:
        case "thinking":
            signed, _, bound_to = block.get("signature", "").partition(".")
            require(signed == seal(block["thinking"]), "Invalid `signature` in `thinking` block")
            require(bound_to in ("", binding), "The block is bound to a different conversation.")
            require("cache_control" not in block, "thinking.cache_control: not permitted")
            return [Said("thinking", block["thinking"])]
        case "redacted_thinking":
            require(block.get("data"), "redacted_thinking.data: Field required")
            return [Said("thinking")]
        case "tool_use":
            return [Said("call", id=block["id"], name=block["name"], arguments=block["input"])]
        case "tool_result":
            require(block["content"] or not block.get("is_error"), "An error needs content.")
            return _read_result("anthropic", block["tool_use_id"], block["content"])
    [said] = _read_content("anthropic", role, [block])
    require(said.text.strip(), "text content blocks must contain non-whitespace text")
    return [said]
