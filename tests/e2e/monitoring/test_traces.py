"""Spans and logs, as real workers write them."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from tests.support.processes import until

pytestmark = pytest.mark.xdist_group("monitoring")


def trace_of(fleet, run, rounds):
    """Every span of the traces that the run's rounds are in."""

    def read():
        files = fleet.folder.glob("spans-*.jsonl")
        spans = [json.loads(line) for file in files for line in file.read_text().split("\n")[:-1]]
        own = [s for s in spans if s["attributes"].get("gen_ai.conversation.id") == run.id]
        traces = {span["context"]["trace_id"] for span in own}
        ended = [span for span in own if span["name"].startswith("invoke_agent")]
        return len(ended) >= rounds and [s for s in spans if s["context"]["trace_id"] in traces]

    return sorted(until(read, "the spans"), key=lambda span: span["start_time"])


def named(spans, name):
    return next(span for span in spans if span["name"] == name)


@pytest.fixture(scope="module")
def looked(fleet):
    with TracerProvider().get_tracer("backend").start_as_current_span("request") as request:
        run = fleet.client.submit("looker", "a private prompt")
    return request.get_span_context(), run.wait(timeout=30), trace_of(fleet, run, rounds=2)


def test_a_run_goes_on_from_its_submitters_span(looked):
    request, _, spans = looked
    names = {span["context"]["span_id"]: span["name"] for span in spans}
    names[f"0x{request.span_id:016x}"] = "request"
    assert {span["context"]["trace_id"] for span in spans} == {f"0x{request.trace_id:032x}"}
    assert {(names[span["parent_id"]], span["name"]) for span in spans} == {
        ("request", "invoke_agent looker"),
        ("invoke_agent looker", "invoke_agent looker"),
        ("invoke_agent looker", "chat sound"),
        ("invoke_agent looker", "execute_tool look"),
        ("invoke_agent looker", "execute_tool refuse"),
        ("execute_tool look", "query the shop"),
    }


def test_spans_follow_the_conventions(looked):
    _, packet, spans = looked
    used = {name for span in spans for name in span["attributes"] if name.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    chats = [span["attributes"] for span in spans if span["name"] == "chat sound"]
    assert [chat["gen_ai.response.finish_reasons"] for chat in chats] == [["tool_call"], ["stop"]]
    assert {chat["gen_ai.provider.name"] for chat in chats} == {"openai"}
    assert sum(chat["gen_ai.usage.input_tokens"] for chat in chats) == packet.spend.input_tokens
    refusal = named(spans, "execute_tool refuse")
    assert refusal["status"]["status_code"] == "ERROR"
    assert refusal["attributes"]["error.type"] == "tool_error"


def test_neither_spans_nor_logs_hold_content(fleet, looked):
    _, packet, spans = looked
    assert packet.output == "a private answer"
    assert "private" not in json.dumps(spans) + fleet.worker.log


def test_logs_are_json_and_name_the_run(fleet, looked):
    _, packet, _ = looked
    for process in (fleet.worker, fleet.dispatcher):
        lines = [json.loads(line) for line in process.log.split("\n")[:-1]]
        assert all({"event", "level", "timestamp"} <= line.keys() for line in lines)
    endings = {line["run_id"]: line["reason"] for line in fleet.worker.logged("run ended")}
    assert endings[packet.run_id] == "end_turn"


def test_a_run_is_one_trace_across_workers(fleet):
    run = fleet.submit(agent="payer")
    review = run.wait(timeout=30)
    trace_of(fleet, run, rounds=1)
    fleet.worker.stop()
    fleet.worker = fleet.add_worker()
    fleet.client.resolve(review.id, "approve", by="on-call")
    assert run.wait(timeout=30, final=True).ok
    spans = trace_of(fleet, run, rounds=3)
    assert len({span["context"]["trace_id"] for span in spans}) == 1
    assert len({span["resource"]["attributes"]["process.pid"] for span in spans}) == 2
