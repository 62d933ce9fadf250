import re

import httpx
import pytest
from ruamel.yaml import YAML

from tests.deploy.support import ROOT, TOKENS
from tests.events.otlp.spans import chat, protobuf, span, traces
from tests.real.programs import Collector
from tests.servers.antimode import Antimode

CONFIG = {"rubric": {"said": {"type": "regex", "pattern": "word"}}, "otlp": {"settle": "1s"}}
REQUESTS = 4500
ANSWER = "word " * 850
"""Together they nearly fill the 20 MiB that a Collector takes at once."""


def documented():
    text = (ROOT / "docs/how-to/opentelemetry.md").read_text()
    return YAML(typ="safe").load(re.search(r"```text\n(receivers:.*?)```", text, re.DOTALL)[1])


@pytest.mark.parametrize("settings", ["documented", "default", "zstd"])
def test_a_burst_through_a_collector_is_counted_whole(start_server, settings):
    service, config = start_server(Antimode, config=CONFIG, env=TOKENS), documented()
    (exporter,) = config["exporters"].values()
    exporter["endpoint"] = service.url
    if settings != "documented":
        config["processors"]["batch"] = {}
    if settings == "zstd":
        exporter["compression"] = "zstd"
    collector = start_server(Collector, config=config, token=TOKENS["ANTIMODE_INGEST_TOKEN"])
    burst = protobuf(traces(*(span(number + 1, 1, chat(ANSWER)) for number in range(REQUESTS))))
    assert len(burst) > 19 << 20
    kind = {"content-type": "application/x-protobuf"}
    url = f"http://{collector.address}/v1/traces"
    httpx.post(url, content=burst, headers=kind, timeout=60).raise_for_status()
    status = service.wait_for_count(REQUESTS)
    assert (status["counted"], status["otlp"]["rejected"]) == (REQUESTS, 0)
