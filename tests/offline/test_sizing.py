import numpy as np
import pytest

import antimode
from antimode.guard.spec import RolloutSpec
from antimode.offline.simulation import simulate
from benchmarks.guard import OTHER_CHECKS, Scenario
from benchmarks.guard_traffic import ARMS, both_arms, paired, split
from tests.guard.support import config

GUARD = {"tolerances": dict.fromkeys(OTHER_CHECKS) | {"good": 0.08}}


@pytest.mark.parametrize(
    ("sample", "dropped", "arms"),
    [
        (
            lambda rng: split(rng, 6000, 0.3),
            lambda rng: split(rng, 3000, 0.3, drop=0.3),
            {"weight": 0.3},
        ),
        (
            lambda rng: paired(rng, 2000),
            lambda rng: paired(rng, 1000, lost=0.3406, won=0.0406),
            {"canary": ARMS[1]},
        ),
    ],
)
@pytest.mark.slow
def test_the_plan_foretells_what_fresh_rollouts_need(sample, dropped, arms):
    events = sample(np.random.default_rng(1)).events()
    sizing = antimode.plan(events, Scenario("", sample, (), GUARD).config, drop=0.3, **arms)
    for need, traffic, verdict in (
        (sizing.to_revert, dropped, "revert"),
        (sizing.to_promote, sample, "promote"),
    ):
        fresh = np.median(Scenario(verdict, traffic, (verdict,), GUARD).run(20))
        assert 0.6 * fresh <= need.median <= min(fresh / 0.6, need.p90)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (10, {"drop": 0.1}, "at least 30"),
        (99, {"drop": 0.95}, "the drop must be"),
        (99, {"drop": 0.1, "metric": "goood"}, "did you mean 'good'"),
        (99, {"drop": 0.1, "canary": ARMS[1]}, "0 units with a `pair`"),
    ],
)
def test_what_cannot_be_planned_is_refused(count, options, message):
    with pytest.raises(antimode.InputError, match=message):
        antimode.plan(split(np.random.default_rng(1), count, 0.1).events(), config(), **options)


@pytest.mark.parametrize(("calls", "is_promoted"), [({"tool_calls": []}, True), ({}, False)])
def test_a_rule_on_tools_holds_the_runs_only_if_the_sample_lists_none(
    calls, is_promoted, monkeypatch
):
    monkeypatch.setattr("antimode.offline.sizing.RUNS", 1)
    events = [{"output": "Hi"} | calls for _ in range(100)]
    rubric = {"safe": {"type": "tools", "forbid": "delete_*", "gate": True}}
    sizing = antimode.plan(events, antimode.Config.parse({"rubric": rubric}), weight=0.5)
    assert (sizing.to_promote.median is not None) == is_promoted


@pytest.mark.slow
def test_the_days_of_a_ramp_are_those_of_fresh_rollouts_and_the_slowest_check_is_named():
    guard = {"tolerances": dict.fromkeys(OTHER_CHECKS) | {"good": 0.05}}
    scenario, steps = Scenario("", None, (), guard), ["10%", "50%", "95%:1d", "100%"]
    sample = split(np.random.default_rng(1), 4000, 0)
    sizing = antimode.plan(sample.events(), scenario.config, steps=steps, per_day=1000)
    assert [(step.step, step.slowest) for step in sizing.steps] == [
        (0.1, "guard.min_units"),
        (0.5, "good"),
        ("95%:1d", "its least duration"),
    ]
    spec, fresh = RolloutSpec(name="r", baseline=ARMS[0], canary=ARMS[1], steps=steps), []
    for rng in map(np.random.default_rng, range(9)):
        traffic = both_arms(lambda r: split(r, 12_000, 0.5, rate=1000 / 86400), rng)
        rollout = simulate(traffic.batches(scenario.config), scenario.config, spec, growth=0.05)
        fresh.append(rollout.last_changed / 86400)
    assert sizing.days == pytest.approx(np.median(fresh), rel=0.25)


@pytest.mark.slow
def test_a_small_team_is_told_what_it_can_show_in_a_week():
    settings = Scenario("", None, ()).config
    events = [*split(np.random.default_rng(1), 2000, 0).events()]
    options = {"per_day": 150, "within": "7d"}
    sizing = antimode.plan(events, settings, weight="50%", **options)
    assert sizing.days > 7
    assert 0.03 < sizing.tolerances["good"] < 0.15
    wider = settings.varied(guard={"tolerances": sizing.tolerances})
    assert antimode.plan(events, wider, weight=0.5, per_day=150).days <= 7
    quick = settings.varied(guard={"tolerances": dict.fromkeys(OTHER_CHECKS) | {"good": 0.3}})
    hopeless = antimode.plan(events, quick, steps=["5%", "100%"], **options)
    assert hopeless.tolerances is None
    assert "`guard.min_units` alone take 26.7 days" in hopeless.summary
