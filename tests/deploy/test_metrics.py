"""Replicas in this process, on one real Redis, so that the clock and the store can be handled."""

import json
import subprocess
import time
from contextlib import ExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families

from antimode.backends.redis import RedisStore
from antimode.backends.sqlite.log import SqliteLog
from antimode.config import Config
from antimode.guard.spec import RolloutSpec
from antimode.runtime.service import Service
from antimode.web.metrics import busiest, families, histograms
from tests.deploy.support import CONFIG
from tests.metrics import registry_of
from tests.servers.redis import Redis
from tests.servers.server import program, wait_until

pytestmark = pytest.mark.slow


class Replicas:
    def __init__(self, services):
        self.services, self.first = services, services[0]
        self._registries = [registry_of(service) for service in services]

    def texts(self):
        return [families.exposition(registry.collect()).decode() for registry in self._registries]

    def samples(self, name, **labels):
        return [
            sample
            for text in self.texts()
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == f"antimode_{name}" and labels.items() <= sample.labels.items()
        ]

    def sum(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))

    def expect(self, value, name, **labels):
        """Waits, since on a busy machine the counts may be passing between replicas."""
        wait_until(lambda: self.sum(name, **labels) == pytest.approx(value))

    def send(self, events):
        self.first.ingest.accept([json.dumps(event).encode() for event in events])


@pytest.fixture
def redis(start_server):
    return start_server(Redis)


@pytest.fixture
def replicas(redis, tmp_path):
    rubric = {"good": {"type": "provided", "range": [1, 5]}}
    config = Config.parse(CONFIG | {"rubric": rubric, "slices": ["topic"]})
    with ExitStack() as running:
        log = SqliteLog(tmp_path / "log.sqlite", 1 << 26)
        services = [Service(config, log, RedisStore(redis.url, "t")) for _ in "ab"]
        yield Replicas([running.enter_context(service) for service in services])


def test_counts_add_up_over_replicas_and_states_come_from_each(replicas):
    replicas.first.starts.start(RolloutSpec(name="r", baseline="v1", canary="v2"))
    event = {"variant": "v1", "topic": "a", "latency_ms": 400, "cost_usd": 0.004}
    replicas.send([event | {"good": 1, "escalated": True}] * 30)
    replicas.expect(30, "score_count")
    replicas.send([event | {"good": 4.5, "latency_ms": 3000, "topic": "b"}] * 70)
    replicas.expect(100, "events_counted_total")
    replicas.expect(100, "requests_total")
    replicas.expect(30, "score_bucket", le="4.2")
    replicas.expect(100, "score_bucket", le="4.6")
    replicas.expect(30 + 70 * 4.5, "score_sum")
    replicas.expect(70, "slice_score_count", slice="topic=b")
    replicas.expect(30, "request_duration_seconds_bucket", le="0.5")
    replicas.expect(30 * 0.4 + 70 * 3, "request_duration_seconds_sum")
    replicas.expect(0.4, "request_cost_dollars_sum")
    replicas.expect(30, "escalations_total")
    assert [s.value for s in replicas.samples("rollout_verdict", verdict="wait")] == [1, 1]


def test_labels_are_bounded_and_stay_text(replicas, monkeypatch):
    monkeypatch.setattr(histograms, "MAX_SLICE_SERIES", 20)
    hostile = 'a"} 1\\ {{x}} é'
    replicas.send([{"variant": hostile, "topic": hostile, "good": 3}] * 50)
    replicas.send([{"variant": f"v{n}", "topic": f"t{n}", "good": 3} for n in range(40)])
    replicas.expect(90, "events_counted_total")
    variants = {s.labels["variant"] for s in wait_until(lambda: replicas.samples("score_count"))}
    assert len(variants) == busiest.MAX_VARIANTS and hostile in variants
    replicas.expect(50, "slice_score_count", slice=f"topic={hostile}")
    assert len(replicas.samples("slice_score_count")) <= 20 < replicas.sum("series_omitted")
    for text in replicas.texts():
        subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), check=True)


def test_without_the_store_health_is_reported_and_flags_last_a_while(replicas, redis, monkeypatch):
    service = replicas.first
    service.starts.start(RolloutSpec(name="r", baseline="v1", canary="v2", weight=0.5))
    service.flags.refresh({})
    assert replicas.sum("store_up") == 2
    redis.kill()
    replicas.expect(0, "loop_up", loop="guard")
    assert [sample.value for sample in replicas.samples("store_up")] == [0, 0]
    assert all("process_cpu_seconds_total" in text for text in replicas.texts())
    assert not replicas.samples("rollout_verdict")
    for later, unguarded in ((0, False), (400, True)):
        monkeypatch.setattr(service.store, "now", lambda later=later: time.time() + later)
        wait_until(lambda: service.flags.is_due({}))
        service.flags.refresh({})
        flag = service.flags.served.flags["r"]
        assert (flag.weight, flag.unguarded) == (0.5, unguarded)
