"""OTLP's JSON, written out as its specification spells it."""

import base64
import json
import time

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def value(given):
    match given:
        case bool():
            return {"boolValue": given}
        case int():
            return {"intValue": str(given)}
        case float():
            return {"doubleValue": given}
        case list():
            return {"arrayValue": {"values": [value(item) for item in given]}}
        case dict():
            return {"kvlistValue": {"values": pairs(given)}}
    return {"stringValue": given}


def pairs(attributes):
    return [{"key": key, "value": value(given)} for key, given in attributes.items()]


def span(trace, number, attributes=None, *, parent=0, ms=(0, 100), events=(), at=None, **more):
    start, end = ((at or int(time.time())) * 10**9 + offset * 10**6 for offset in ms)
    return {
        "traceId": f"{trace:032X}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": end,
        "attributes": pairs(attributes or {}),
        "events": [{"name": name, "attributes": pairs(given)} for name, given in events],
        **more,
    }


def messages(role, text, *calls):
    parts = [{"type": "text", "content": text}, *({"type": "tool_call", "name": n} for n in calls)]
    return [{"role": role, "parts": parts}]


def chat(answer=None, *calls, tokens=(1000, 100), model="gpt-4o-mini", response=None):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.response.model": model}
    if tokens:
        attributes["gen_ai.usage.input_tokens"], attributes["gen_ai.usage.output_tokens"] = tokens
    if answer is not None:
        attributes["gen_ai.output.messages"] = json.dumps(messages("assistant", answer, *calls))
    return attributes | ({"gen_ai.response.id": response} if response else {})


def agent(tokens):
    return chat(tokens=tokens) | {"gen_ai.operation.name": "invoke_agent"}


def log(trace, number, name, attributes=None, body=None):
    ids = {"traceId": f"{trace:032x}", "spanId": f"{number:016x}"} if trace else {}
    record = {"eventName": name, "attributes": pairs(attributes or {}), **ids}
    return record | ({"body": value(body)} if body else {})


def choice(trace, number, text):
    return log(trace, number, "gen_ai.choice", body={"index": 0, "message": {"content": text}})


def evaluation(trace, number, name, score, response=None):
    attributes = {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": score}
    attributes |= {"gen_ai.response.id": response} if response else {}
    return log(trace, number, "gen_ai.evaluation.result", attributes)


def traces(*spans, version="v1"):
    resource = {"attributes": pairs({"service.version": version} if version else {})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}


def logs(*records):
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": list(records)}]}]}


def protobuf(export):
    def with_bytes(item):
        return {
            key: base64.b64encode(bytes.fromhex(given)).decode() if key.endswith("Id") else given
            for key, given in item.items()
        }

    kind = ExportLogsServiceRequest if "resourceLogs" in export else ExportTraceServiceRequest
    respelled = json.loads(json.dumps(export), object_hook=with_bytes)
    return json_format.ParseDict(respelled, kind(), ignore_unknown_fields=True).SerializeToString()
