import tracemalloc

import pytest

from antimode.errors import TooLargeError
from antimode.events.otlp import size, wire
from tests.events.otlp import spans
from tests.web.test_limits import field, in_a_span, nested


# Measured together, long texts also lengthen the frames of their seven parents.
@pytest.mark.parametrize(("lists_texts", "framing"), [(True, 0), (False, 14)])
@pytest.mark.parametrize("length", [0, 1, 127, 128, 16_383, 16_384])
def test_a_text_counts_as_content_to_the_byte(length, lists_texts, framing):
    export = spans.ExportTraceServiceRequest()
    span = export.resource_spans.add().scope_spans.add().spans.add()
    values = [span.attributes.add().value, span.attributes.add().value.array_value.values.add()]
    for value in values:
        value.string_value = "x" * length
    outline = size._outline(export.DESCRIPTOR, size._VALUE_DEPTH, lists_texts)
    content = size._content_bytes(outline, export.SerializeToString())
    assert 0 <= content - sum(value.ByteSize() for value in values) <= framing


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


@pytest.mark.parametrize("empty", [b"\x0a\0", b"\x0a\x80\0", b"\x8a\0\0"])
def test_a_flood_of_empty_texts_is_refused_without_listing_them(empty, monkeypatch):
    monkeypatch.setattr(size, "Counter", lambda _: pytest.fail("the texts were listed"))
    body = in_a_span(field(9, nested(0, field(1, empty) * 3_000_000)))
    with pytest.raises(TooLargeError):
        wire.from_request(body, "traces", as_json=False)
