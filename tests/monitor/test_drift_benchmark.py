"""The benchmark's claims, on fewer runs."""

import pytest

from benchmarks import drift
from benchmarks.drift_traffic import Stream, steady_sources


@pytest.mark.parametrize("name", drift.SHAPES)
def test_shapes(name):
    assert drift.shape_accuracy(name, runs=40)[0] >= 0.95


def test_steady_series_raise_no_alert(datasets):
    sources, learning = steady_sources(datasets, 21)
    assert not drift.false_alerts(Stream(seed=1).run(sources, windows=60), learning)


def test_learnt_cycles_raise_no_drift_alert(datasets):
    sources, learning = steady_sources(datasets, 45)
    stream = Stream(seed=1).fill(sources, 9 * 24).run(sources, windows=26)
    assert not [alert for alert in drift.false_alerts(stream, learning) if alert.metric]


@pytest.mark.parametrize("name", drift.CASES)
@pytest.mark.slow
def test_real_days(name):
    seeds = [1] if drift.runs_of(name) < 60 else range(3)
    assert all(drift.CASES[name](seed)[0] for seed in seeds)


@pytest.mark.parametrize("name", drift.DRIFTS)
@pytest.mark.slow
def test_a_drift_is_one_timely_alert(name):
    assert drift.caught_once(name, runs=20)[0] >= 0.95


def test_discovery_names_a_planted_rule_and_nothing_in_noise():
    named, false = drift.discovery_rates(runs=5)
    assert (named, false) == (1, 0)


def test_discovery_names_tasks_in_big_bench_hard(datasets):
    rules = drift.bbh_rules(datasets)
    assert rules[0] == "task=multistep_arithmetic_two"
    assert all(rule.startswith("task=") for rule in rules)
