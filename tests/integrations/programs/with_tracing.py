"""OpenTelemetry, with no framework."""

import asyncio

import harness
from harness import case, run_all, wd
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agents_sdk import SessionAborted

with wd.session("before-any-provider"):
    was_traced = trace.get_current_span().get_span_context().is_valid

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("tests")


@case(idle=1)
async def own_span(prompt):
    with tracer.start_as_current_span("inside"), harness.current_session().step("fetch"):
        await harness.hang_async("")


@case(idle=1)
def own_sync_span(prompt):
    with harness.current_session().step("fetch"):
        harness.hang_sync("")


@case()
async def healthy(prompt):
    return "done"


async def main():
    with tracer.start_as_current_span("request"):
        try:
            async with wd.session("in-a-request", idle=1):
                await harness.hang_async("")
        except SessionAborted as error:
            caught.append(error.incident_id)
    await run_all(facts)


def facts():
    spans = [
        {
            "name": span.name,
            "trace": f"{span.context.trace_id:032x}",
            "session": span.attributes.get("session.id"),
            "status": span.status.status_code.name,
            "events": {each.name: dict(each.attributes) for each in span.events},
        }
        for span in exporter.get_finished_spans()
    ]
    return {"spans": spans, "caught": caught, "was_traced": was_traced}


caught = []
asyncio.run(main())
