"""What the applications share. Their arguments name instrumentors, as `module:Class`."""

import asyncio
import pkgutil
import sys

from opentelemetry import _logs, trace
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic import BaseModel

MODEL = "gpt-4o-mini"
SCENARIOS = ("plain", "structured", "stream", "tools", "retry", "failure")

_resource = Resource({"service.name": "shop", "service.version": "v2"})
traces, logs = TracerProvider(resource=_resource), LoggerProvider(resource=_resource)
traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
trace.set_tracer_provider(traces)
_logs.set_logger_provider(logs)


class Reply(BaseModel):
    reply: str


def find_parcel(number: str) -> str:
    """Where a parcel is."""
    return "In the van."


def run(ask, scenarios=SCENARIOS):
    """The handler's own span never fails, so only the framework's spans can tell of a failure."""

    async def each():
        for scenario in scenarios:
            with traces.get_tracer("shop").start_as_current_span("POST /ask"):
                try:
                    await ask(scenario, f"Where is my parcel? {scenario}")
                except Exception:
                    if scenario != "failure":
                        raise
                # Some libraries write their spans from a task of their own.
                await asyncio.sleep(0.3)
            traces.force_flush()
            logs.force_flush()

    for name in sys.argv[1:]:
        pkgutil.resolve_name(name)().instrument(tracer_provider=traces)
    asyncio.run(each())
