import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import antimode
from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.ingest.scoring import Scorer
from antimode.monitor.profile import profile_row
from antimode.rubric.batch import columns_of
from antimode.state.counts.runs import Recent
from antimode.state.counts.windows import Windows, WindowWriter
from antimode.state.tables import IDS
from antimode.stats.sparse import Sparse
from tests.guard.support import config

NOW = 1.7e9 // 3600 * 3600
CONFIG = config(slices=["language"])
EVENTS = st.lists(
    st.fixed_dictionaries(
        {
            "time": st.integers(1, 9000).map(lambda age: NOW - age),
            "variant": st.sampled_from("ab"),
            "language": st.sampled_from(["de", "en", None]),
            "good": st.sampled_from([0, 0.25, 1, None, math.nan, math.inf, 7]),
            "latency_ms": st.none() | st.floats(1, 1e5),
            "error": st.booleans(),
        }
    ),
    min_size=1,
    max_size=40,
)


def fold(store, events, shard=0, settings=CONFIG):
    scorer = Scorer(settings)
    change, batch = Change(), columns_of([scorer.score(scorer.parse(event)) for event in events])
    writer = WindowWriter(store, settings, shard)
    writer.count(change, writer.label(batch))
    assert store.commit(change)


def live_rows(store, seconds=9000, settings=CONFIG):
    found = Windows(store, settings).read(NOW - seconds, NOW, NOW)
    return {series: profile_row(series, distribution) for series, distribution in found.items()}


@given(EVENTS, st.integers(1, 10), st.sampled_from([60, 3600, 5400, 9000]))
def test_windows_hold_what_a_file_profile_does_however_events_are_batched(events, size, seconds):
    store = MemoryStore(lambda: NOW)
    for number, start in enumerate(range(0, len(events), size)):
        fold(store, events[start : start + size], shard=number % 2)
    live = live_rows(store, seconds)
    inside = [event for event in events if event["time"] >= NOW - seconds]
    exact = antimode.profile(inside, CONFIG).rows if inside else []
    assert len(live) == len(exact)
    for row in exact:
        ours = live[row.variant, row.slice, row.metric]
        assert (ours.n, ours.missing, ours.histogram) == (row.n, row.missing, row.histogram)
        assert ours.mean == pytest.approx(row.mean)
        assert ours.standard_error == pytest.approx(row.standard_error, abs=0.01)
        assert ours.percentiles == (
            pytest.approx(row.percentiles, rel=0.01) if row.n else row.percentiles
        )
        assert row.metric != "good" or row.mean is None or 0 <= row.mean <= 1


def test_the_rolling_standard_error_allows_for_clusters():
    rng, store = np.random.default_rng(1), MemoryStore(lambda: NOW)
    events = [
        {"time": NOW - 1, "unit": unit, "good": score}
        for unit, score in enumerate(rng.random(300))
        for _ in range(9)
    ]
    fold(store, events[::2])
    fold(store, events[1::2])
    exact = antimode.profile(events, CONFIG).rows[0].standard_error
    assert exact == pytest.approx(12**-0.5 / 300**0.5, rel=0.1)
    assert live_rows(store)["default", "all", "good"].standard_error == pytest.approx(
        exact, rel=0.3
    )


def test_values_past_the_cap_share_a_visible_slice_in_every_shard():
    store, settings = MemoryStore(lambda: NOW), config(slices=["user"], limits={"slice_values": 3})
    events = [{"time": NOW - 1, "user": n, "good": 1} for n in range(10)]
    fold(store, events, 0, settings)
    fold(store, events[::-1], 1, settings)
    counts = {
        s.slice: row.n for s, row in live_rows(store, 60, settings).items() if s.metric == "good"
    }
    assert counts == {"all": 20, "user=0": 2, "user=1": 2, "user=2": 2, "user=(other)": 14}


def test_a_redefined_criterion_starts_a_new_series():
    store, events = MemoryStore(lambda: NOW), [{"time": NOW - 1, "good": 1}]
    wider = config({"good": {"type": "provided", "range": [1, 5]}}, ["language"])
    fold(store, events)
    fold(store, events, settings=wider)
    rows = live_rows(store, settings=wider)
    assert (rows["default", "all", "good"].n, rows["default", "all", "errors"].n) == (1, 2)


@given(st.lists(st.integers(1, 400), min_size=1, max_size=30))
def test_recent_keys_are_kept_up_to_the_limit_and_for_the_time_through_restarts(sizes):
    store, given_so_far = MemoryStore(lambda: NOW), 0
    for clock, size in enumerate(sizes):
        change, recent = Change(), Recent(store, IDS, 0, seconds=100, limit=1200)
        keys = np.arange(given_so_far, given_so_far := given_so_far + size, dtype=np.uint64)
        recent.add(change, Sparse(keys, np.ones(size)), clock)
        store.commit(change)
    recent, keys = Recent(store, IDS, 0, 100, 1200), np.arange(given_so_far, dtype=np.uint64)
    known = ~np.isnan(recent.get(keys, 100))
    assert known[-1200:].all()
    assert known.sum() <= 1200 + 400
    assert np.isnan(recent.get(keys, 200)).all()


def both_profiles(events, metric):
    """The service's row and a file's, over all slices."""
    events, store = [{"time": NOW - 1, **event} for event in events], MemoryStore(lambda: NOW)
    for half in (events[::2], events[1::2]):
        fold(store, half)
    (exact,) = [r for r in antimode.profile(events, CONFIG).rows if (r.slice, r.metric) == metric]
    return live_rows(store)[exact.variant, *metric], exact


@pytest.mark.parametrize(
    ("field", "value"), [("latency_ms", 1000), ("latency_ms", 1234.5), ("good", 0.93)]
)
def test_a_value_that_was_sent_is_the_percentile(field, value):
    events = [{field: value}] * 5 + [{field: value / 2}]
    for row in both_profiles(events, ("all", field)):
        assert row.percentiles["p50"] == row.percentiles["p99"] == value


def test_tiny_scores_keep_their_size_and_are_not_pass_or_fail():
    scores = np.random.default_rng(1).uniform(0.0007, 0.0027, 400)
    for row in both_profiles([{"good": score} for score in scores], ("all", "good")):
        assert row.percentiles["p50"] == pytest.approx(np.median(scores), rel=0.01)
        assert row.shape == "unimodal"
    for row in both_profiles([{"good": n % 2} for n in range(400)], ("all", "good")):
        assert row.shape == "binary"


@pytest.mark.parametrize("field", ["good", "latency_ms"])
def test_a_bar_counts_the_values_between_its_edges(field):
    values = np.random.default_rng(2).beta(2, 2, 3000) * (900 if field == "latency_ms" else 1)
    for row in both_profiles([{field: value} for value in values], ("all", field)):
        assert row.histogram.counts == np.histogram(values, row.histogram.edges)[0].tolist()
