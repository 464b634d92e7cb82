"""Exports tool spans with the OpenTelemetry SDK, each of them twice."""

import contextlib

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
for _ in range(2):
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("agent")

with tracer.start_as_current_span("turn"):
    for number in range(250):
        attributes = {"gen_ai.tool.name": "write", "file_path": f"{number}.txt", "n": [1.5, 2.0]}
        tracer.start_span("execute_tool", attributes=attributes).end()
    failing = tracer.start_as_current_span("execute_tool", attributes={"tool.name": "deploy"})
    with contextlib.suppress(RuntimeError), failing:
        raise RuntimeError("no")
provider.shutdown()
