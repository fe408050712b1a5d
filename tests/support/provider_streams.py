"""One `Answer`, as each protocol's events. Each function returns its body and its ending."""

import json

from tests.support.provider_rules import seal
from tests.support.provider_script import Tokens

PINGS = {
    "openai": {"type": "keepalive"},
    "openai-chat": ": waiting\n\n",
    "anthropic": {"type": "ping"},
}


def _chunks(text):
    size = max(4, len(text) // 8)
    return [text[start : start + size] for start in range(0, len(text), size)]


def _calls(answer, number):
    for place, call in enumerate(answer.calls):
        written = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
        if answer.finish == "cut" and place == len(answer.calls) - 1:
            written = written[: len(written) // 2]
        yield f"call_{number}_{place}" if call.id is None else call.id, call.name, written


def _tokens(answer, seen):
    if answer.usage != "counted":
        return answer.usage
    read = seen.instructions + "".join(f"{s.text}{s.arguments or ''}" for s in seen.history)
    wrote = answer.thinking + answer.text + "".join(str(call.arguments) for call in answer.calls)
    output = len(wrote) // 4 + 1
    output = min(output, seen.max_output_tokens or output)
    in_files = sum(said.tokens for said in seen.history)
    return Tokens(seen.tokens or len(read.encode()) // 4 + 1 + in_files, output)


def _openai_usage(tokens, input_field, output_field):
    cache = {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write}
    return {
        input_field: tokens.input,
        f"{input_field}_details": cache,
        output_field: tokens.output,
        "total_tokens": tokens.input + tokens.output,
    }


def chat_chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def chat(answer, seen, number):
    events = [chat_chunk(role="assistant", content="")]
    events += [chat_chunk(reasoning_content=chunk) for chunk in _chunks(answer.thinking)]
    field = "refusal" if answer.finish == "refused" else "content"
    events += [chat_chunk(**{field: chunk}) for chunk in _chunks(answer.text)]
    for index, (id, name, written) in enumerate(_calls(answer, number)):
        pieces = [{"id": id, "type": "function", "function": {"name": name, "arguments": ""}}]
        pieces += [{"function": {"arguments": chunk}} for chunk in _chunks(written)]
        events += [chat_chunk(tool_calls=[{"index": index, **piece}]) for piece in pieces]
    reasons = {"cut": "length", "refused": "content_filter"}
    ending = [chat_chunk(reasons.get(answer.finish, "tool_calls" if answer.calls else "stop"))]
    tokens = _tokens(answer, seen)
    if tokens and (seen.body.get("stream_options") or {}).get("include_usage"):
        usage = _openai_usage(tokens, "prompt_tokens", "completion_tokens")
        ending.append({"choices": [], "usage": usage})
    return events, [*ending, "data: [DONE]\n\n"]


def _items(answer, number):
    """Each output item, with the name and the text of its deltas."""
    after = ""
    if answer.thinking:
        summary = [{"type": "summary_text", "text": answer.thinking}]
        item = {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
        item["encrypted_content"] = seal(answer.thinking)
        yield item, "reasoning_summary_text", answer.thinking
        after = f"_after_rs_{number}"
    if answer.text:
        refused = answer.finish == "refused"
        kind, field = ("refusal", "refusal") if refused else ("output_text", "text")
        item = {"type": "message", "id": f"msg_{number}{after}", "role": "assistant"}
        item["phase"] = "commentary" if answer.calls else "final_answer"
        yield item | {"content": [{"type": kind, field: answer.text}]}, kind, answer.text
        after = ""
    for place, (id, name, written) in enumerate(_calls(answer, number)):
        item = {"type": "function_call", "id": f"fc_{number}_{place}{after}", "call_id": id}
        yield item | {"name": name, "arguments": written}, "function_call_arguments", written
        after = ""


def responses(answer, seen, number):
    response = {"id": f"resp_{number}", "store": seen.body.get("store", True), "output": []}
    events = [{"type": "response.created", "response": response | {"status": "in_progress"}}]
    items = []
    for item, deltas, text in _items(answer, number):
        begun = {"type": item["type"], "id": item["id"]}
        events.append({"type": "response.output_item.added", "item": begun})
        events += [{"type": f"response.{deltas}.delta", "delta": chunk} for chunk in _chunks(text)]
        events.append({"type": "response.output_item.done", "item": item})
        items.append(item)
    reason = {"cut": "max_output_tokens", "refused": "content_filter"}.get(answer.finish)
    status, tokens = "incomplete" if reason else "completed", _tokens(answer, seen)
    response |= {
        "status": status,
        "incomplete_details": reason and {"reason": reason},
        "output": items,
        "usage": tokens and _openai_usage(tokens, "input_tokens", "output_tokens"),
    }
    return events, [{"type": f"response.{status}", "response": response}]


def _blocks(answer, seen, number):
    if thinking := answer.thinking:
        deltas = [{"type": "thinking_delta", "thinking": chunk} for chunk in _chunks(thinking)]
        deltas.append({"type": "signature_delta", "signature": f"{seal(thinking)}.{seen.binding}"})
        yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
    if answer.text:
        deltas = [{"type": "text_delta", "text": chunk} for chunk in _chunks(answer.text)]
        yield {"type": "text", "text": ""}, deltas
    for id, name, written in _calls(answer, number):
        deltas = [{"type": "input_json_delta", "partial_json": chunk} for chunk in _chunks(written)]
        yield {"type": "tool_use", "id": id, "name": name, "input": {}}, deltas


def messages(answer, seen, number):
    tokens = _tokens(answer, seen)
    first_count = tokens and {
        "input_tokens": tokens.input - tokens.cache_read - tokens.cache_write,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
        "output_tokens": 1,
    }
    events = [{"type": "message_start", "message": {"id": f"msg_{number}", "usage": first_count}}]
    for index, (block, deltas) in enumerate(_blocks(answer, seen, number)):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    reasons = {"cut": "max_tokens", "refused": "refusal"}
    reason = reasons.get(answer.finish, "tool_use" if answer.calls else "end_turn")
    last_count = tokens and {"input_tokens": None, "output_tokens": tokens.output}
    stop = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": last_count}
    return events, [stop, {"type": "message_stop"}]


def error_event(failure, protocol):
    _, body = failure.on(protocol)
    return body["error"] | {"type": "error"} if protocol == "openai" else body


STREAMS = {"openai": responses, "openai-chat": chat, "anthropic": messages}
