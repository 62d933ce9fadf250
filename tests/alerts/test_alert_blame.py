"""An alert's title, rule, ids and examples all point at the traffic that changed."""

import random

import pytest

import antimode
from antimode import Config
from antimode.events.rules import parse_rule
from antimode.monitor.discovery.illustration import Illustrator
from benchmarks import blame

START = 1_700_000_000
RUBRIC = {"rubric": {"good": {"type": "provided"}}}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_random_mixes_of_weak_broken_and_healthy_slices(seed):
    faults, minutes = blame.faults(seed)
    assert faults == []
    assert minutes <= 15 or not blame.mix_of(seed).declared


def replayed(fields, hours=4, **settings):
    """Three hours go well. `fields` takes a source of random numbers, and whether they are over."""
    draw = random.Random(0)
    events = [
        {"time": START + 2 * n, "good": 1} | fields(draw, n >= 5400) for n in range(hours * 1800)
    ]
    named = [event | {"id": f"{event['about']}/{n}"} for n, event in enumerate(events)]
    return antimode.replay(named, Config.parse(RUBRIC | settings)).alerts


def test_a_slow_tenant_past_the_cap_is_named():
    def fields(draw, late):
        tenant = f"t{draw.randrange(12)}"
        latency = draw.lognormvariate(6, 0.4) * (8 if late and tenant == "t11" else 1)
        return {"tenant": tenant, "about": tenant, "latency_ms": latency}

    [alert] = replayed(fields, slices=["tenant"], limits={"slice_values": 3})
    assert (alert.slice, alert.whom) == ("tenant=(other)", "tenant=t11")
    assert [name[:4] for name in alert.examples] == ["t11/"] * 10


def test_a_value_that_reads_like_a_rule_stays_text():
    def fields(draw, late):
        tenant, plan = draw.choice(['a & "b<c', "d"]), draw.choice(["free", "paid"])
        fails = late and tenant != "d" and plan == "free"
        return {"tenant": tenant, "plan": plan, "about": "any", "good": int(not fails)}

    [alert] = replayed(fields, slices=["tenant"])
    assert [condition.value for condition in parse_rule(alert.discovery.slices[0].rule)] == [
        'a & "b<c',
        "free",
    ]


def test_a_slowdown_of_everything_is_not_put_down_to_what_was_slowest():
    def fields(draw, late):
        size = draw.choice(["small", "small", "large"])
        latency = draw.lognormvariate(6, 0.2) * (3 if size == "large" else 1) * (1 + late)
        return {"about": size, "latency_ms": latency}

    assert [alert.whom for alert in replayed(fields)] == ["all"]


def test_with_examples_on_a_replay_finds_the_topic_and_keeps_its_name(monkeypatch):
    def fields(draw, late):
        is_travel = draw.random() < 0.15
        things = ["luggage", "flight", "visa", "hotel"] if is_travel else "abcdefghijklmnop"
        fails = draw.random() < (0.9 if late and is_travel else 0.02)
        text = f"help with my {draw.choice(things) * (1 if is_travel else 5)}"
        answer = {"good": int(not fails), "output": "No" if fails else "Gladly, here it is"}
        return {"about": "any", "input": text} | answer

    names, illustrate = [], Illustrator.illustrate

    def noting(self, alert, *rest):
        illustrate(self, alert, *rest)
        names.extend(cause.rule for cause in alert.discovery.causes[:1])

    monkeypatch.setattr(Illustrator, "illustrate", noting)
    [alert] = replayed(fields, hours=5, examples={"keep": "1d"})
    assert alert.whom.startswith("topic:")
    assert len(names) >= 2
    assert set(names) == {alert.discovery.slices[0].rule}
