"""Hostile sizes and speeds. `benchmarks/limits.py` measures the memory and time that they take."""

import gzip
import json
import socket
from contextlib import ExitStack, closing, suppress

import httpx
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from antimode import Config
from antimode.events import decode
from antimode.events.otlp import wire
from antimode.ingest import scoring
from antimode.runtime.service import Service
from antimode.web import bodies, connections
from antimode.web.server import Server
from antimode.web.settings import ServerSettings
from tests.events.otlp import spans
from tests.runtime.traffic import CONFIG
from tests.servers.server import HOST, wait_until

PROTOBUF, JSON = ({"Content-Type": f"application/{kind}"} for kind in ("x-protobuf", "json"))
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def serve(tmp_path):
    def start():
        server = Server(ServerSettings(port=0))
        service = running.enter_context(closing(Service.embedded(Config.parse(CONFIG), tmp_path)))
        running.enter_context(server.in_background(service))
        return running.enter_context(httpx.Client(base_url=server.url, timeout=60, trust_env=False))

    with ExitStack() as running:
        yield start


def stall(api, sent):
    client = socket.create_connection((HOST, api.base_url.port), timeout=30)
    client.sendall(sent)
    return client


def upload(declared, sent):
    head = f"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: {declared}\r\n\r\n"
    return head.encode() + b" " * sent


def answer(client):
    with client, suppress(ConnectionResetError):
        return client.recv(12)[9:]
    return b""


def field(number, inner):
    length, size = bytearray(), len(inner)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + inner


def in_a_span(fields):
    return field(1, field(2, field(2, fields)))


def nested(depth, items):
    """An attribute's value: lists within lists."""
    for _ in range(depth):
        items = field(1, field(5, items))
    return field(2, field(5, items))


def test_a_flood_of_tiny_values_is_refused_before_any_is_decoded(serve, monkeypatch):
    def decoded(*_):
        pytest.fail("work came before the limit")

    monkeypatch.setattr(scoring, "decode_record", decoded)
    monkeypatch.setattr(scoring, "decode_objects", decoded)
    monkeypatch.setattr(wire, "from_json", decoded)
    monkeypatch.setattr(wire, "sourced_pieces", decoded)
    api, many = serve(), b"{}," * 700_000
    for path, body, headers in (
        ("/v1/events", b"[%s{}]" % many, {}),
        ("/v1/events", b"[%s{}]" % many[:450_000], {}),
        ("/v1/scores", b"[NaN,%s{}]" % many, {}),
        ("/v1/events", b"[NaN,[%s{}]]" % many, {}),
        ("/v1/events", b"{}" * 700_000, {}),
        ("/v1/events", b'{"a":1}\n' + b"1\n" * 700_000, {}),
        ("/v1/rollouts", b"[%s{}]" % many, JSON),
        ("/v1/traces", b'{"resourceSpans":[{"scopeSpans":[{"spans":[%s{}]}]}]}' % many, JSON),
        ("/v1/traces", field(1, field(2, field(2, b"") * 700_000)), PROTOBUF),
        ("/v1/logs", field(1, field(2, field(2, b"") * 700_000)), PROTOBUF),
        ("/v1/traces", in_a_span(field(9, field(1, b"attribute")) * 2_100_000), PROTOBUF),
        ("/v1/traces", in_a_span(field(9, nested(20, field(1, b"") * 2_100_000))), PROTOBUF),
        ("/ofrep/v1/evaluate/flags/any", gzip.compress(b"[%s{}]" % many), GZIP),
    ):
        assert api.post(path, content=body, headers=headers).status_code == 413, body[:30]


def test_a_flood_is_refused_before_it_has_all_come(serve):
    api, head = serve(), "POST /v1/%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 16000000\r\n%s"
    for route, kind, value in (
        ("events", "json", b"{},"),
        ("traces", "json", b"[],"),
        ("traces", "x-protobuf", field(2, b"")),
    ):
        sent = head % (route, f"Content-Type: application/{kind}\r\n\r\n")
        assert answer(stall(api, sent.encode() + value * 2_600_000)) == b"413"


def test_an_export_of_many_short_attributes_is_within_the_limits():
    attributes = {f"llm.count.{number}": number for number in range(100)}
    one = spans.protobuf(spans.traces(spans.span(1, 1, attributes)))
    assert len(wire.from_request(one * 8192, "traces", as_json=False).resource_spans) == 8192
    assert bodies._short_fields(one) * 8192 < bodies._MAX_OTLP_VALUES


VALUES = st.recursive(
    st.text('[]{},"\\x', max_size=6) | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('",\\', max_size=3), inner),
    max_leaves=8,
)


@given(st.lists(VALUES, min_size=2, max_size=6), st.integers(1, 9))
def test_items_are_counted_as_a_parser_would(items, piece):
    body = json.dumps(items).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decode, "_FEW", piece)
        assert decode._has_more_items(body, len(items) - 1)
        assert not decode._has_more_items(body, len(items))


@pytest.mark.parametrize("codec", [gzip, zstandard])
def test_what_a_collector_sends_is_taken(serve, codec):
    api, encoding = serve(), {"Content-Encoding": "gzip" if codec is gzip else "zstd"}
    one = spans.protobuf(spans.traces(spans.span(1, 1, spans.chat("word " * 20_000))))
    body = codec.compress(one * 220)
    assert len(one) * 220 > 20 << 20
    assert api.post("/v1/traces", content=body, headers=PROTOBUF | encoding).status_code == 200
    assert api.post("/v1/events", content=codec.compress(b"{}"), headers=encoding).is_success
    assert api.post("/v1/events", content=body, headers=encoding).status_code == 413
    assert api.post("/v1/events", content=b"{}", headers=encoding).status_code == 400
    lines = codec.compress(b"".join(b'{"id": %d}\n' % (n * n) for n in range(50_000)))
    cut_off = api.post("/v1/events", content=lines[: len(lines) // 2], headers=encoding)
    assert cut_off.status_code == 400
    joined = api.post("/v1/events", content=lines + codec.compress(b"{}"), headers=encoding)
    assert joined.json()["accepted"] == 50_001


def test_commas_in_answers_are_no_flood(serve):
    assert (
        serve().post("/v1/events", json=[{"output": "1," * 450_000}] * 10).json()["accepted"] == 10
    )


def test_a_stalled_request_is_ended(serve, monkeypatch, caplog):
    monkeypatch.setattr(bodies, "PAUSE_SECONDS", 0.2)
    monkeypatch.setattr(connections, "HEAD_SECONDS", 0.2)
    api = serve()
    stall(api, upload(100, 50)).close()
    clients = [stall(api, sent) for sent in (b"", b"POST /v1/ev", upload(100, 50), b"\0\r\n\r\n")]
    assert [*map(answer, clients)] == [b"", b"", b"408", b"400"]
    export = upload(100, 50).replace(
        b"events HTTP/1.1", b"logs HTTP/1.1\r\nContent-Type: application/json"
    )
    assert answer(stall(api, export)) == b"503"
    assert not caplog.records


def test_stalled_uploads_hold_bounded_memory_and_leave_room_for_small_ones(serve, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_BYTES_IN_FLIGHT", 450_000)
    monkeypatch.setattr(bodies, "PAUSE_SECONDS", 600)
    api, large = serve(), b" " * 100_000 + b"{}"
    clients = [stall(api, upload(200_000, 100_000)) for _ in range(3)]
    wait_until(lambda: api.post("/v1/events", content=large).status_code == 503)
    assert api.post("/v1/events", json={}).status_code == 202
    for client in clients:
        client.close()
    wait_until(lambda: api.post("/v1/events", content=large).status_code == 202)


def test_at_the_limit_the_quietest_connection_makes_way(serve, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 20)
    monkeypatch.setattr(connections, "HEAD_SECONDS", 600)
    api = serve()
    clients = [stall(api, b"GET /hea") for _ in range(60)]
    assert api.get("/readyz").status_code == 200
    assert {*map(answer, clients[:15])} == {b""}
    clients[-1].sendall(b"lthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert answer(clients[-1])
    for client in clients:
        client.close()
