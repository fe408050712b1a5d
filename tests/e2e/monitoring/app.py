"""The agents of the monitoring tests, with spans written to a file."""

import os
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from roundsman import Agent, Call, Model, Price, Say, Scripted, ToolError, Webhook, tool

spans = Path(os.environ["WORLD"], f"spans-{os.getpid()}.jsonl").open("a")  # noqa: SIM115
exporter = ConsoleSpanExporter(out=spans, formatter=lambda span: f"{span.to_json(indent=None)}\n")
provider = TracerProvider(resource=Resource({"process.pid": os.getpid()}))
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)


@tool(effect="read", cost_usd=0.01)
def look(query: str):
    with trace.get_tracer("shop").start_as_current_span("query the shop"):
        return f"found {query}"


@tool(effect="read")
def refuse(query: str):
    raise ToolError(f"there is no {query}")


@tool(effect="unsafe", approval=True)
def pay():
    return "paid"


def hosted(name):
    terms = {"price": Price(input=1, output=2), "context_window": 100_000}
    return Model(f"openai-chat:{name}", base_url=f"{os.environ['PROVIDER_URL']}/v1", **terms)


sink = Webhook(os.environ["PROVIDER_URL"], "SECRET_THAT_IS_NOT_SET")

looker = Agent("looker", model=hosted("sound"), tools=[look, refuse], on_end=[sink])
stranded = Agent("stranded", model=hosted("down"))
payer = Agent("payer", model=Scripted([Call("pay"), Say("done")]), tools=[pay])
idle = Agent("idle", model=Scripted([]))
