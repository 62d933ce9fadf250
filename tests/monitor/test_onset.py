"""An alert's discovery names what changed, and its examples fit that."""

import numpy as np
import pytest

from antimode.monitor.alert import Alert, Level
from antimode.monitor.discovery.illustration import Illustrator
from antimode.monitor.discovery.sample import Sampled
from antimode.schema import moment
from benchmarks.drift_traffic import SCORE

NO_BARS = {"edges": [], "counts": []}


def illustrated(seed, changed, earlier=1000, blamed="all"):
    """Legal questions, a fifth of all, always fail 60% of the time."""
    rng, sample = np.random.default_rng(seed), []
    for time in range(-earlier, 1000):
        topic = "legal" if rng.random() < 0.2 else "billing"
        language = ("en", "en", "de", "fr")[rng.integers(4)]
        fails = rng.random() < (0.6 if topic == "legal" else 0.02)
        fails |= time >= 0 and rng.random() < changed(topic, language)
        features, name = {"topic": topic, "language": language}, f"{topic}/{language}/{time}"
        slices = [f"language={language}"]
        sample.append(Sampled(name, time, "v", 0, slices, [float(not fails), 0], features))
    alert = Alert(
        id="a",
        kind="bimodal_drift",
        variant="v",
        slice=blamed,
        cause="unlocated" if blamed == "all" else "slice_worse",
        metric=SCORE.name,
        time=moment(1000),
        since=moment(0),
        summary="",
        threshold=0.5,
        reference=Level(n=9000, mean=0.864, bad_share=0.136, histogram=NO_BARS),
    )
    Illustrator([SCORE], [], lambda name, own: name in ("all", *own)).illustrate(
        alert, sample, 0, []
    )
    return alert


@pytest.mark.parametrize("blamed", ["all", "language=de"])
@pytest.mark.parametrize("earlier", [0, 1000])
def test_what_was_always_weak_is_not_blamed(earlier, blamed):
    for seed in range(4):
        alert = illustrated(seed, lambda _, language: language == "de", earlier, blamed)
        assert [found.rule for found in alert.discovery.slices] == ["language=de"]
        assert [example.split("/")[1] for example in alert.examples] == ["de"] * 10


def test_a_uniform_failure_names_nothing():
    assert sum(illustrated(seed, lambda *_: 0.3).discovery.found for seed in range(20)) <= 1


def test_a_weak_slice_that_gets_worse_is_blamed():
    alert = illustrated(0, lambda topic, _: topic == "legal", earlier=4000)
    assert alert.discovery.slices[0].rule == "topic=legal"
