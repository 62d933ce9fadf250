"""The traces that Tempo and Jaeger let one download, as OTLP's JSON."""

from typing import Any

from antimode.errors import InputError

_VALUES = {"bool": "boolValue", "int64": "intValue", "float64": "doubleValue"}
_KINDS = {"server": "SPAN_KIND_SERVER", "consumer": "SPAN_KIND_CONSUMER"}

Json = dict[str, Any]


def as_otlp(document: Any) -> Any:
    """Any other document is left as it is."""
    try:
        match document:
            case {"trace": dict(inner)} | {"result": dict(inner)}:
                return as_otlp(inner)
            case {"batches": list(batches)}:
                return {"resourceSpans": [_tempo_batch(batch) for batch in batches]}
            case {"data": [{"spans": _}, *_] as traces}:
                return {"resourceSpans": [_jaeger(s, t) for t in traces for s in t["spans"]]}
            case {"spans": list(spans), "processes": _}:
                return {"resourceSpans": [_jaeger(span, document) for span in spans]}
    except (KeyError, TypeError, AttributeError):
        raise InputError("not a trace as Tempo or Jaeger writes one") from None
    return document


def _tempo_batch(batch: Json) -> Json:
    scopes = batch.get("scopeSpans") or batch.get("instrumentationLibrarySpans")
    return {"resource": batch.get("resource"), "scopeSpans": scopes}


def _jaeger(span: Json, trace: Json) -> Json:
    process = span.get("process") or trace["processes"][span["processID"]]
    named = {"key": "service.name", "value": process["serviceName"]}
    tags = {tag["key"]: tag["value"] for tag in span.get("tags") or ()}
    parents = [r["spanID"] for r in span.get("references") or () if r["refType"] == "CHILD_OF"]
    failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
    converted = {
        # Jaeger leaves out an id's leading zeros, and counts in microseconds.
        "traceId": span["traceID"].zfill(32),
        "spanId": span["spanID"].zfill(16),
        "parentSpanId": parents[0].zfill(16) if parents else "",
        "name": span.get("operationName"),
        "kind": _KINDS.get(tags.get("span.kind", "")),
        "startTimeUnixNano": span["startTime"] * 1000,
        "endTimeUnixNano": (span["startTime"] + span["duration"]) * 1000,
        "attributes": _attributes(span.get("tags")),
        "droppedAttributesCount": tags.get("otel.dropped_attributes_count"),
        "events": [_event(log) for log in span.get("logs") or ()],
        "status": {"code": "STATUS_CODE_ERROR" if failed else None},
    }
    resource = {"attributes": _attributes([named, *(process.get("tags") or ())])}
    return {"resource": resource, "scopeSpans": [{"spans": [converted]}]}


def _event(log: Json) -> Json:
    name = next((field["value"] for field in log["fields"] if field["key"] == "event"), "")
    time = log["timestamp"] * 1000
    return {"name": name, "timeUnixNano": time, "attributes": _attributes(log["fields"])}


def _attributes(tags: list[Json] | None) -> list[Json]:
    return [
        {
            "key": tag["key"],
            "value": {_VALUES.get(tag.get("type", ""), "stringValue"): tag["value"]},
        }
        for tag in tags or ()
    ]
