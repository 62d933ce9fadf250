import gzip
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from google.rpc.status_pb2 import Status
from kafka import KafkaAdminClient, KafkaProducer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.events.otlp.spans import agent, chat, choice, evaluation, logs, protobuf, span, traces
from tests.servers.antimode import Antimode
from tests.servers.deployment import replica_env
from tests.servers.server import HOST, wait_until

pytestmark = pytest.mark.slow

CONFIG = {
    "rubric": {
        "cites": {"type": "regex", "pattern": r"\[1\]"},
        "helpful": {"type": "provided", "range": [1, 5]},
    },
    "otlp": {"settle": "1s"},
    "limits": {"backlog_mb": 3},
    "guard": {
        "interval": "0.2s",
        "min_duration": 0,
        "warmup": 0,
        "lateness": "4s",
        "min_units": 50,
        "tolerances": {
            **dict.fromkeys(["cites", "cites.low", "cites.missing", "errors", "escalation"], 0.2),
            **dict.fromkeys(["helpful", "helpful.low", "helpful.missing", "latency_p95", "cost"]),
        },
    },
}
TOKENS = {"ANTIMODE_TOKEN": "admin-token", "ANTIMODE_INGEST_TOKEN": "ingest-token"}
PROTOBUF = {"content-type": "application/x-protobuf"}
MINI = 1000 * 0.15e-6 + 100 * 0.6e-6


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Antimode(tmp_path_factory.mktemp("otlp"), config=CONFIG, env=TOKENS) as service:
        yield service


def send(service, export):
    assert service.post("/v1/logs" if "resourceLogs" in export else "/v1/traces", export) == {}


def otlp(service):
    return service.get("/v1/status")["otlp"] or {}


def seen(service, variant, metric, n):
    def row():
        rows = service.get("/v1/profile", variant=variant, metric=metric)["rows"]
        return rows and rows[0]["n"] >= n and rows[0]

    return wait_until(row)


def holds(service, text):
    return any(text in path.read_bytes() for path in service.data_dir.iterdir())


def test_the_status_names_what_became_of_every_trace(service):
    before = otlp(service)
    lost = {"llm.input_messages.61.message.role": "user"}
    send(
        service, traces(span(901, 1, lost, droppedAttributesCount=14), span(902, 1), version="long")
    )
    assert seen(service, "long", "errors", 1)["n"] == 1
    after = wait_until(lambda: otlp(service).get("truncated") and otlp(service))
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in after["last_truncation"]
    assert (after["truncated"], after["without_model"] - before.get("without_model", 0)) == (1, 1)


def test_a_request_that_fails_before_its_model_is_an_error(service):
    entry = {"name": "POST /ask"}
    send(service, traces(span(911, 1, **entry), span(911, 2, chat("Hi"), parent=1), version="fine"))
    seen(service, "fine", "errors", 1)
    send(service, traces(span(912, 1, status={"code": 2}, **entry), version="crashing"))
    assert seen(service, "crashing", "errors", 1)["mean"] == 1


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = self.rfile.read(int(self.headers["content-length"]))
        text = "Confidential guess" if b"broken" in asked else "Confidential answer [1]"
        usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
        answer = {"index": 0, "finish_reason": "stop"}
        answer["message"] = {"role": "assistant", "content": text}
        body = {"id": "same", "model": "gpt-4o-mini-2024-07-18", "choices": [answer]}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body | {"usage": usage}).encode())

    def log_message(self, *_):
        pass


def test_the_real_sdk_drives_rollouts_to_their_verdicts(service):
    for name in ("new", "broken"):
        service.post("/v1/rollouts", {"name": name, "baseline": "old", "canary": name})
    settings = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": service.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20ingest-token",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "event_only",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
        "OTEL_BLRP_SCHEDULE_DELAY": "50",
        "NO_PROXY": HOST,
    }
    with ThreadingHTTPServer((HOST, 0), Model) as model:
        threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True).start()
        app = Path(__file__).with_name("traced_app.py")
        command = [sys.executable, app, f"http://{HOST}:{model.server_port}", "120"]
        subprocess.run(command, env=os.environ | settings, check=True, timeout=300)
        model.shutdown()

    assert service.wait_for_verdict("new", "promote", "stop", "revert")["verdict"] == "promote"
    assert "failed:cites" in service.wait_for_verdict("broken", "revert")["causes"]
    row = seen(service, "new", "cost", 120)
    assert (row["n"], row["mean"]) == (120, pytest.approx(MINI))
    wait_until(lambda: not holds(service, b"onfidential"))


def test_the_wait_for_a_trace_does_not_make_it_late(start_server):
    service = start_server(Antimode, config=CONFIG | {"otlp": {"patience": "6s", "settle": "1s"}})
    service.post("/v1/rollouts", {"name": "held", "baseline": "a", "canary": "b"})
    start = int(time.time()) + 1
    for arm, numbers in (("a", range(1000, 1120)), ("b", range(2000, 2120))):
        orphans = [span(n, 2, chat("[1]"), parent=1, at=start) for n in numbers]
        send(service, traces(*orphans, version=arm))
    rollout = service.wait_for_verdict("held", "promote", "stop")
    assert (rollout["verdict"], rollout["canary_units"]) == ("promote", 120)
    assert otlp(service)["unfinished"] == 240


def test_parts_in_different_exports_meet_across_a_crash_and_count_once(service):
    child = traces(span(1, 2, chat(), parent=1), version="parts")
    parent = traces(span(1, 1, agent((1000, 100))), version="parts")
    send(service, child)
    send(service, logs(choice(1, 2, "Held answer [1]")))
    send(service, traces(span(2, 1, chat("Whole answer")), version="whole"))
    seen(service, "whole", "cites", 1)
    wait_until(lambda: not holds(service, b"Whole answer"))
    assert holds(service, b"Held answer")

    service.restart()
    for export in (parent, child):
        send(service, export)
    assert seen(service, "parts", "cites", 1)["mean"] == 1
    repeats = otlp(service)["repeats"]
    send(service, parent)
    wait_until(lambda: otlp(service)["repeats"] > repeats)
    row = seen(service, "parts", "cost", 1)
    assert (row["n"], row["mean"]) == (1, pytest.approx(MINI))
    wait_until(lambda: not holds(service, b"Held answer"))


def test_evaluations_are_scores_before_with_or_after_their_span(service):
    given = {"gen_ai.evaluation.name": "Helpful", "gen_ai.evaluation.score.value": 2.0}
    send(service, logs(evaluation(0, 0, "helpful", 1, response="r11")))
    spans = [span(n, 1, chat("a", response=f"r{n}")) for n in (11, 13, 14)]
    spans.append(span(12, 1, chat("a"), events=[("gen_ai.evaluation.result", given)]))
    send(service, traces(*spans, version="rated"))
    assert seen(service, "rated", "helpful", 2)["missing"] == 2
    late = evaluation(13, 1, "helpful", 4), evaluation(99, 1, "helpful", 5, response="r14")
    send(service, logs(*late, *late, evaluation(13, 1, "tone", 1)))
    row = seen(service, "rated", "helpful", 4)
    assert (row["n"], row["missing"], row["mean"]) == (4, 0, 3)
    wait_until(lambda: otlp(service)["evaluations_unused"] == 1)


def test_spans_without_a_variant_are_counted_and_a_huge_prompt_loses_nothing_else(service):
    huge = {"gen_ai.input.messages": "x" * (2 << 20)}
    send(service, traces(span(21, 1, chat("[1]") | huge), version=None))
    assert seen(service, "default", "cites", 1)["mean"] == 1
    wait_until(lambda: otlp(service)["without_variant"] == 1)


def test_answers_follow_the_specification(service):
    def post(body, headers):
        return service.api.post("/v1/traces", content=body, headers=headers)

    mixed = traces(span(31, 1), span(0, 1))
    answer = post(gzip.compress(protobuf(mixed)), PROTOBUF | {"content-encoding": "gzip"})
    assert (answer.status_code, answer.headers["content-type"]) == (200, *PROTOBUF.values())
    assert ExportTraceServiceResponse.FromString(answer.content).partial_success.rejected_spans == 1
    assert service.post("/v1/traces", mixed)["partialSuccess"]["rejectedSpans"] == "1"
    assert service.post("/v1/logs", logs(choice(0, 0, "a")))["partialSuccess"]["rejectedLogRecords"]
    assert (post(b"", PROTOBUF).status_code, post(b"", PROTOBUF).content) == (200, b"")

    answer = post(b"\xffsecret", PROTOBUF)
    assert (answer.status_code, Status.FromString(answer.content).message) == (
        400,
        "not OTLP traces in protobuf",
    )
    answer = service.api.post("/v1/traces", json={"resourceSpans": "secret"})
    assert (answer.status_code, answer.json()) == (400, {"message": "not OTLP traces in JSON"})
    assert post(b"{}", {"content-type": "text/plain"}).status_code == 415
    assert post(bytes(49 << 20), PROTOBUF).status_code == 413
    assert post(b"", PROTOBUF | {"authorization": "Bearer wrong"}).status_code == 401

    send(service, traces(span(32, 2, parent=1)))
    bulk = traces(*(span(33, n, {"text": "x" * 900_000}) for n in range(1, 5)))
    answer = post(protobuf(bulk), PROTOBUF)
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "5")


def test_unkeyed_records_on_kafka_meet_across_partitions_topics_and_a_crash(
    start_server, kafka_server, redis_server
):
    address, topics = kafka_server.address, ("otlp_spans", "otlp_logs")
    admin = KafkaAdminClient(bootstrap_servers=address)
    admin.create_topics({name: {"num_partitions": 2, "replication_factor": 1} for name in topics})
    admin.wait_for_topics(list(topics))
    admin.close()
    service = start_server(
        Antimode,
        config=CONFIG | {"name": "otlp"},
        options=["--kafka-otlp-topics", ",".join(topics)],
        env=replica_env(kafka_server, redis_server, shards=1),
    )
    numbers, producer = range(1, 21), KafkaProducer(bootstrap_servers=address)

    def produce(topic, partition, value):
        producer.send(topic, value, partition=partition).get(30)

    produce("otlp_spans", 0, protobuf(traces(*(span(n, 2, chat(), parent=1) for n in numbers))))
    produce("otlp_spans", 0, protobuf(traces(span(99, 1, chat("a")), version="whole")))
    produce("otlp_spans", 1, b"not an export")
    produce("otlp_logs", 1, protobuf(logs(*(choice(n, 2, "[1]") for n in numbers))))
    seen(service, "whole", "cites", 1)
    wait_until(lambda: otlp(service).get("waiting") == 20)
    assert otlp(service)["last_rejection"].startswith("otlp_spans/1, offset 0: not an OTLP")
    service.restart()
    parents = [span(n, 1, agent((1000, 100))) for n in numbers]
    produce("otlp_spans", 1, json.dumps(traces(*parents[:10])).encode())
    send(service, traces(*parents[10:]))
    producer.close()

    assert seen(service, "v1", "cites", 20)["mean"] == 1
    row = seen(service, "v1", "cost", 20)
    assert (row["n"], row["mean"]) == (20, pytest.approx(MINI))
    assert seen(service, "whole", "cites", 1)["n"] == 1
