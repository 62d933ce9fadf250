"""Hostile requests at a real service: the slowest answer to each kind, and the peak of memory.

python -m benchmarks.limits
"""

import gzip
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.events.otlp import spans
from tests.runtime.traffic import CONFIG
from tests.servers.antimode import Antimode
from tests.web.test_limits import JSON, PROTOBUF, field, stall, upload


def floods():
    many, empty = b"{}," * 5_500_000, b"\x4a\0" * 24_000_000
    yield "empty events", "/v1/events", b"[%s{}]" % many, JSON
    yield "the same with a NaN", "/v1/events", b"[NaN,%s{}]" % many, JSON
    yield "one event of them", "/v1/events", b"[NaN,[%s{}]]" % many, JSON
    yield "as many as may be read", "/v1/events", b"[NaN,[%s{}]]" % many[:5_970_000], JSON
    yield "bad scores, within the limits", "/v1/scores", b"[%s{}]" % many[:297_000], JSON
    yield "empty spans in JSON", "/v1/traces", b'{"resourceSpans":[%s{}]}' % (3 * many), JSON
    few = b'{"resourceSpans":[%s{}]}' % many[:3_720_000]
    yield "as many as may be read", "/v1/traces", few, JSON
    yield "empty spans", "/v1/traces", field(1, field(2, field(2, b"") * 24_000_000)), PROTOBUF
    yield "empty attributes", "/v1/traces", field(1, field(2, field(2, empty))), PROTOBUF
    named = field(9, field(1, b"attribute")) * 3_600_000
    yield "attributes without a value", "/v1/traces", field(1, field(2, field(2, named))), PROTOBUF
    one = spans.protobuf(spans.traces(spans.span(1, 1, spans.chat("word " * 2000))))
    yield "a Collector's 20 MiB", "/v1/traces", one * 2050, PROTOBUF


def report(name, service, outcome):
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) >> 10
    print(f"{name}: {outcome}; peak {peak} MB, log {service.log.stat().st_size} bytes", flush=True)


def timed(call, *arguments, **options):
    began = time.monotonic()
    return call(*arguments, **options).status_code, round(time.monotonic() - began, 2)


def flood(service, path, body, headers):
    options = {"content": gzip.compress(body), "headers": headers | {"Content-Encoding": "gzip"}}
    alone = timed(service.api.post, path, **options)
    with ThreadPoolExecutor(6) as pool:
        six = sorted(pool.map(lambda _: timed(service.api.post, path, **options), range(6)))
    return f"alone {alone}, six at once {six}"


def stalled(service, count, sent):
    clients = []
    for _ in range(count):
        with suppress(OSError):
            clients.append(stall(service.api, sent))
    probe, event = (
        timed(service.api.get, "/healthz"),
        timed(service.api.post, "/v1/events", json={}),
    )
    for client in clients:
        client.close()
    return f"/healthz {probe}, an event {event}"


def main():
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(files, 8192), files))
    with TemporaryDirectory() as folder, Antimode(folder, config=CONFIG) as service:
        report("at rest", service, timed(service.api.get, "/healthz"))
        report("2,000 half-sent requests", service, stalled(service, 2000, upload(100, 50)))
        report("40 stalled uploads", service, stalled(service, 40, upload(16 << 20, 15 << 20)))
        for name, *request in floods():
            report(name, service, flood(service, *request))


if __name__ == "__main__":
    main()
