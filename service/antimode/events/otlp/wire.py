"""OTLP's protobuf and JSON encodings. Protobuf is slow to import, so import this only for use."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from antimode.errors import InputError
from antimode.events.decode import decode_record
from antimode.events.event import MAX_LABEL_CHARS
from antimode.events.otlp import size
from antimode.events.otlp.downloads import as_otlp
from antimode.events.otlp.piece import EVALUATION, FLAG_EVENTS, Piece, Signal

Export = traces.ExportTraceServiceRequest | logs.ExportLogsServiceRequest

_TRACE_BYTES, _SPAN_BYTES = 16, 8
_ABOUT_THE_HOST = ("process.", "telemetry.", "os.")
_KNOWS_IF_REMOTE = trace_pb2.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_IS_REMOTE = trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_ENTRY_KINDS, _FAILED = (Span.SPAN_KIND_SERVER, Span.SPAN_KIND_CONSUMER), Status.STATUS_CODE_ERROR


def _empty(signal: Signal) -> Export:
    is_traces = signal == "traces"
    return traces.ExportTraceServiceRequest() if is_traces else logs.ExportLogsServiceRequest()


def from_request(body: bytes, signal: Signal, as_json: bool) -> Export:
    """Within the limits on what one request may hold."""
    if not as_json:
        return from_protobuf(body, signal, limited=True)
    size.check_json(document := decode_record(body, len(body)))
    return from_json(document, signal)


def from_protobuf(data: bytes, signal: Signal, limited: bool = False) -> Export:
    export = _empty(signal)
    try:
        if limited:
            size.check_protobuf(data, export.DESCRIPTOR)
        export.ParseFromString(data)
    except DecodeError:
        raise InputError(f"not OTLP {signal} in protobuf") from None
    return export


def from_json(document: Any, signal: Signal) -> Export:
    if isinstance(document, dict):
        # The parser's own message would quote the text.
        with suppress(json_format.ParseError, TypeError, ValueError):
            return json_format.ParseDict(document, _empty(signal), ignore_unknown_fields=True)
    raise InputError(f"not OTLP {signal} in JSON")


def from_either(given: Any) -> Export:
    """Bytes or decoded JSON from a file or a topic, where nothing else says what they hold."""
    if isinstance(given, bytes) and given.startswith(b"{"):
        given = decode_record(given, len(given))
    if not isinstance(given, bytes):
        given = as_otlp(given)
        keys = {key.replace("_", "").lower() for key in given} if isinstance(given, dict) else set()
        if not keys & {"resourcespans", "resourcelogs", "resourcemetrics"}:
            raise InputError("not an OTLP export: it has no resourceSpans or resourceLogs")
        return from_json(given, "logs" if "resourcelogs" in keys else "traces")
    with suppress(InputError):
        export = from_protobuf(given, "traces")
        # Logs can parse as spans too, but then without ids.
        if any(pieces_of(export)):
            return export
    with suppress(InputError):
        return from_protobuf(given, "logs")
    raise InputError("not an OTLP export in protobuf or JSON")


def response(signal: Signal, rejected: int, reason: str, as_json: bool) -> bytes:
    is_traces = signal == "traces"
    answer: Any = (
        traces.ExportTraceServiceResponse() if is_traces else logs.ExportLogsServiceResponse()
    )
    if rejected:
        field = "rejected_spans" if is_traces else "rejected_log_records"
        setattr(answer.partial_success, field, rejected)
        answer.partial_success.error_message = reason
    return _encoded(answer, as_json)


def refusal(reason: str, as_json: bool) -> bytes:
    """A `google.rpc.Status`, whose message has the name and number of a span status's."""
    return _encoded(Status(message=reason), as_json)


def _encoded(message: Any, as_json: bool) -> bytes:
    if as_json:
        return json_format.MessageToJson(message, indent=None).encode()
    return bytes(message.SerializeToString())


def pieces_of(export: Export) -> Iterator[Piece | None]:
    """None for each span or record that matters but cannot be placed in a trace."""
    return (piece for _, piece in sourced_pieces(export))


def sourced_pieces(export: Export) -> Iterator[tuple[str, Piece | None]]:
    """Each piece, after the `service.name` of its resource."""
    if isinstance(export, logs.ExportLogsServiceRequest):
        for source in export.resource_logs:
            name = str(_attributes(source.resource.attributes).get("service.name", ""))
            for scope in source.scope_logs:
                for record in scope.log_records:
                    yield from ((name, piece) for piece in _log_pieces(record))
        return
    for process in export.resource_spans:
        given = _attributes(process.resource.attributes)
        resource = {k: v for k, v in given.items() if not k.startswith(_ABOUT_THE_HOST)}
        name = str(given.get("service.name", ""))
        for library in process.scope_spans:
            for span in library.spans:
                for piece in _span_pieces(span, resource):
                    yield name, piece


def _span_pieces(span: Span, resource: dict[str, Any]) -> Iterator[Piece | None]:
    trace, own = _id(span.trace_id, _TRACE_BYTES), _id(span.span_id, _SPAN_BYTES)
    if not (trace and own):
        yield None
        return
    parent, attributes = _id(span.parent_span_id, _SPAN_BYTES), _attributes(span.attributes)
    if span.flags & _KNOWS_IF_REMOTE:
        remote = bool(span.flags & _IS_REMOTE)
    else:
        remote = span.kind in _ENTRY_KINDS
    yield Piece(
        trace,
        own,
        span.start_time_unix_nano,
        resource | attributes,
        end=span.end_time_unix_nano,
        parent=parent,
        is_entry=remote or not parent,
        failed=span.status.code == _FAILED or "error.type" in attributes,
        name=span.name[:MAX_LABEL_CHARS],
        truncated=bool(span.dropped_attributes_count or span.dropped_events_count),
    )
    # Most spans have none, and to start a loop over a protobuf list costs more than to ask.
    for event in span.events or ():
        if _matters(event.name):
            yield Piece(trace, own, event.time_unix_nano, _attributes(event.attributes), event.name)


def _log_pieces(record: Any) -> Iterator[Piece | None]:
    attributes = _attributes(record.attributes)
    name = record.event_name or str(attributes.get("event.name"))
    if not _matters(name):
        return
    trace, span = _id(record.trace_id, _TRACE_BYTES), _id(record.span_id, _SPAN_BYTES)
    if (trace and span) or (name == EVALUATION and (trace or "gen_ai.response.id" in attributes)):
        time = record.time_unix_nano or record.observed_time_unix_nano
        yield Piece(trace, span, time, attributes, name, _value(record.body))
    elif name not in FLAG_EVENTS:
        yield None


def _matters(event: str) -> bool:
    return (event.startswith("gen_ai.") and len(event) <= MAX_LABEL_CHARS) or event in FLAG_EVENTS


def _id(raw: bytes, length: int) -> str:
    if len(raw) == length:
        return raw.hex() if any(raw) else ""
    # OTLP's JSON spells ids in hex, which protobuf's parser has just read as base64.
    text = base64.b64encode(raw).decode().lower() if len(raw) == length * 3 // 2 else ""
    return text if len(text) == 2 * length and text.strip("0") else ""


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    # Most values are text or counts, and asking which kind one is takes longer than reading it.
    return {
        pair.key: value
        for pair in pairs
        if (value := (given := pair.value).string_value or given.int_value or _value(given))
        is not None
    }


def _value(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case None | "bytes_value":
            return None
    return getattr(value, kind)
