import tracemalloc

import pytest

from antimode.events.otlp import size, wire
from tests.events.otlp import spans


@pytest.mark.parametrize("length", [0, 1, 127, 128, 16_383, 16_384])
def test_a_text_counts_as_content_to_the_byte(length):
    export = spans.ExportTraceServiceRequest()
    span = export.resource_spans.add().scope_spans.add().spans.add()
    values = [span.attributes.add().value, span.attributes.add().value.array_value.values.add()]
    for value in values:
        value.string_value = "x" * length
    outline = size._outline(export.DESCRIPTOR, size._VALUE_DEPTH)
    content = size._content_bytes(outline, export.SerializeToString())
    assert content == sum(value.ByteSize() for value in values)


def test_long_texts_are_measured_one_at_a_time():
    body = spans.protobuf(spans.traces(spans.span(1, 1, spans.chat("word " * 20_000)))) * 50
    wire.from_request(body, "traces", as_json=False)
    tracemalloc.start()
    try:
        wire.from_request(body, "traces", as_json=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(body) / 10
