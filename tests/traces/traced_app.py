"""An application that knows nothing of Antimode. Arguments: its model's URL, and how many calls."""

import sys

import openai
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

traces, logs = TracerProvider(), LoggerProvider()
traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
OpenAIInstrumentor().instrument(tracer_provider=traces, logger_provider=logs)

client = openai.OpenAI(base_url=sys.argv[1], api_key="unused")
tracer = traces.get_tracer("app")
for number in range(int(sys.argv[2])):
    for variant in ("old", "new", "broken"):
        flag = {"feature_flag.key": "prompt", "feature_flag.result.variant": variant}
        with tracer.start_as_current_span("POST /ask", attributes=flag):
            question = {"role": "user", "content": f"{variant}: confidential question {number}"}
            client.chat.completions.create(model="gpt-4o-mini", messages=[question])
traces.shutdown()
logs.shutdown()
