"""A request that builds on the last one's writing is the same as one that is written afresh."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roundsman import Model
from roundsman.core.log.transcript import Text, Thinking, ToolCall, ToolResult, Turn, UserText
from roundsman_worker.models.adapters import ADAPTERS
from roundsman_worker.models.interface import Request
from roundsman_worker.models.written import WrittenHistory

STEPS = st.sampled_from(["user", "say", "empty", "call", "think and call", "forget", "quirk"])


@pytest.mark.parametrize("protocol", ADAPTERS)
@settings(max_examples=60)
@given(steps=st.lists(STEPS, max_size=12))
def test_a_history_that_grows_or_is_edited_is_written_the_same(protocol, steps):
    model, messages = Model(f"{protocol}:m"), [UserText(text="Go.")]
    kind, written, quirks = ADAPTERS[protocol], WrittenHistory(), {}
    thinking = Thinking(text="Hm.", native={"field": "reasoning_content", "signature": "s"})
    for n, step in enumerate(steps):
        if step == "user":
            messages.append(UserText(text=f"Text {n}."))
        elif step in ("say", "empty"):
            messages.append(Turn(parts=(Text(text=step * (step == "say")),), origin=model.origin))
        elif step == "forget":
            messages[0] = UserText(text=f"Go {n}.")
        elif step == "quirk":
            quirks = dict.fromkeys(
                ["nine_character_ids", "no_earlier_thinking", "no_system_role"], 1
            )
        else:
            call = ToolCall(id=f"call_{n % 2}", name="find", arguments={"n": n})
            parts = (call,) if step == "call" else (thinking, call)
            messages += Turn(parts=parts, origin=model.origin), ToolResult(call_id=call.id, text="")
        afresh = Request(model, "Help.", messages, [], 100, "key")
        known = {f"{kind.path} m": quirks}
        requests = replace(afresh, written=written), afresh
        bodies = [json.dumps(kind(request, print, known).body()) for request in requests]
        assert bodies[0] == bodies[1]
