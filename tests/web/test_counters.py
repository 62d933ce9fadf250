"""Prometheus reads any fall of a counter as a restart, and then counts all of it again."""

import random
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest

from antimode.config import Config
from antimode.state.counts.counters import read_sizes
from antimode.web.metrics import histograms
from antimode.web.metrics.families import exposition
from tests.metrics import registry_of
from tests.stage import Stage

RUBRIC = {"good": {"type": "provided"}, "thumbs": {"type": "feedback"}}
CONFIG = Config.parse({"rubric": RUBRIC, "slices": ["tenant"]})


def scrape(stage):
    """With nothing in memory, as after a restart or on another replica."""
    return {
        (sample.name.removeprefix("antimode_"), *sample.labels.values()): sample.value
        for family in registry_of(stage.service).collect()
        if family.type in ("counter", "histogram") and family.name.startswith("antimode_")
        for sample in family.samples
    }


def test_counters_are_exact_and_never_fall_through_restarts_resends_and_late_events():
    stage, draw, sent, before = Stage(CONFIG, shards=3), random.Random(1), [], {}
    for _ in range(6):
        events = [
            {
                "id": f"{len(sent) + number}",
                "variant": "v1",
                "tenant": f"t{draw.randrange(60)}",
                "time": stage.now - draw.choice([0, 7200]),
                "good": draw.choice([0.3, 0.3001, 0.9]),
                "latency_ms": draw.choice([100, 100.1]),
                "cost_usd": draw.random() / 10,
            }
            for number in range(300)
        ]
        sent += events
        stage.send(events + events[:20])
        stage.wait(1)
        stage.restart(CONFIG)
        stage.wait(draw.choice([60, 20_000]))
        now = scrape(stage)
        assert all(now[key] >= value for key, value in before.items())
        before = now
        assert now["requests_total", "v1"] == len(sent)
        assert now["score_bucket", "v1", "good", "0.3"] == sum(e["good"] <= 0.3 for e in sent)
        quick = sum(e["latency_ms"] <= 100 for e in sent)
        assert now["request_duration_seconds_bucket", "v1", "0.1"] == quick
        own = [event["cost_usd"] for event in sent if event["tenant"] == "t7"]
        assert now["slice_request_cost_dollars_sum", "v1", "tenant=t7"] == pytest.approx(sum(own))


def test_a_changed_vote_lowers_nothing_and_a_late_escalation_is_no_new_request():
    stage = Stage(CONFIG)
    stage.send([{"id": "a", "variant": "v1", "good": 1}])
    for score in (b'"scores": {"thumbs": 1}', b'"scores": {"thumbs": 0}', b'"escalated": true'):
        stage.service.ingest.accept_scores([b'{"id": "a", %b}' % score])
        stage.wait(2)
    found = scrape(stage)
    assert found["score_count", "v1", "thumbs"] == found["score_sum", "v1", "thumbs"] == 1
    assert found["escalations_total", "v1"] == found["requests_total", "v1"] == 1


def test_counters_go_with_their_names():
    stage = Stage(CONFIG)
    for variant in ("old", "new"):
        stage.send([{"variant": variant, "good": 1}])
        stage.wait(1)
        assert {key[1] for key in scrape(stage) if key[0] == "requests_total"} == {variant}
        assert len(read_sizes(stage.service.store)) == 5
        stage.wait(9 * 86400)


def test_the_variants_that_are_busy_now_come_before_those_that_once_were(monkeypatch):
    monkeypatch.setattr(histograms, "MAX_SLICE_SERIES", 5)
    stage = Stage(CONFIG)
    stage.send([{"variant": f"old{n % 12}", "tenant": "big"} for n in range(600)])
    stage.wait(1)
    stage.wait(3 * 3600)
    stage.send([{"variant": "new", "tenant": tenant} for tenant in "aab"])
    stage.wait(1)
    found = scrape(stage)
    assert found["requests_total", "new"] == 3
    assert [key[1:] for key in found if key[0] == "slice_requests_total"] == [("new", "tenant=a")]


def test_the_text_is_that_of_the_library():
    stage = Stage(CONFIG)
    stage.send([{"variant": 'a"} 1\\ é', "tenant": "x\ny", "good": 1, "latency_ms": 1e7}] * 40)
    stage.wait(1)
    families = list(registry_of(stage.service).collect())
    assert exposition(families) == generate_latest(SimpleNamespace(collect=lambda: families))
