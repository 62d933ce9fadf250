"""Staff first, and big customers last."""

import json
import random
from dataclasses import make_dataclass, replace

import pytest
from pydantic import ValidationError, create_model

import antimode
from antimode import Config
from antimode.guard.flag import audiences_of
from antimode.guard.spec import RolloutSpec
from antimode.ingest.scoring import Scorer
from tests.stage import START, Stage

RUBRIC = {"good": {"type": "provided"}, "safe": {"type": "provided", "gate": True}}
CONFIG = Config.parse({"rubric": RUBRIC, "guard": {"tolerances": {"good": 0.06, "good.low": 0.06}}})
RATES = {"free": 0.85, "staff": 0.6, "big": 0.2}
"""Staff ask harder questions, and the big customer's are harder still, whoever answers."""


def play(steps, canary=lambda event: {}, seed=0, rounds=40, **spec):
    """Ten minutes a round, by the flag. Gives the status, and who had the canary in each step."""
    stage, draw, exposed = Stage(CONFIG), random.Random(seed), {}
    stage.start(steps=steps, **spec)
    for number in range(rounds):
        stage.service.flags.outdate()
        stage.service.flags.refresh({})
        flag, step, events = stage.service.flags.served.flags["r"], stage.rollout.step, []
        flag = replace(flag, id=str(seed))  # Or each run would draw other arms.
        for n, plan in enumerate(draw.choices([*RATES], [80, 5, 15], k=300)):
            unit = f"{seed}-{number}-{n}"
            event = {"unit": unit, "plan": plan, "time": stage.now + n * 0.9, "safe": 1}
            event |= {
                "good": int(draw.random() < RATES[plan]),
                "latency_ms": 500 + 300 * draw.random(),
            }
            event["variant"] = flag.arm_of(unit, flag.audiences_with(event))
            if event["variant"] == "new":
                exposed.setdefault(step, set()).add(plan)
                event |= canary(event)
            events.append(event)
        stage.now += 280
        stage.send(events)
        stage.wait(1)
        stage.wait(319)
        stage.wait(1)
        if stage.rollout.verdict != "wait":
            break
    return stage.service.rollouts.revealed(stage.rollout), exposed


@pytest.mark.parametrize("seed", range(3))
def test_an_equal_canary_passes_though_the_audiences_are_unlike_the_rest(seed):
    rollout, exposed = play(["plan=staff", "50%", "100%"], seed=seed, excepted=["plan=big"])
    assert [entry.action for entry in rollout.transitions] == ["start", "step", "promote"]
    assert exposed == {0: {"staff"}, 1: {"staff", "free"}}
    assert rollout.not_covered == ["plan=big", "plan=staff", "cost"]
    good = next(c for c in rollout.checks if (c.metric, c.slice) == ("good", "all"))
    assert (good.baseline, good.canary) == pytest.approx((0.85, 0.85), abs=0.05)
    events = rollout.canary_events
    assert events.set_aside["audience"] and events.waiting < 300


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ({"good": 0}, "failed:good"),
        ({"safe": 0}, "gate_broken:safe"),
        ({"error": True}, "failed:errors"),
        ({"latency_ms": 9000}, "failed:latency_p95"),
        ({"good": None}, "failed:good"),
    ],
)
def test_gross_harm_is_reverted_before_anyone_but_the_audience_has_seen_it(harm, cause):
    rollout, exposed = play(["plan=staff", "50%"], lambda event: harm)
    assert (rollout.verdict, exposed) == ("revert", {0: {"staff"}})
    assert cause in rollout.causes


def test_an_audience_that_does_well_cannot_hide_harm_to_the_rest():
    draw = random.Random(1).random

    def canary(event):
        return {"good": 1 if event["plan"] == "staff" else event["good"] * (draw() < 0.8)}

    rollout, _ = play(["plan=staff", "10%", "50%"], canary)
    assert rollout.verdict in ("stop", "revert") and rollout.step >= 1


@pytest.mark.slow
def test_replay_and_plan_take_an_audience(monkeypatch):
    monkeypatch.setattr("antimode.offline.sizing.RUNS", 2)
    draw, steps = random.Random(0), ["shadow", "plan=staff:1h", "50%", "100%"]
    events = [
        {
            "pair": n,
            "time": START + 4 * n,
            "variant": variant,
            "plan": plan,
            "safe": 1,
            "good": good,
        }
        for n in range(7000)
        for plan in draw.choices(["free", "staff"], [9, 1])
        for good in [int(draw.random() < RATES[plan])]
        for variant in ("old", "new")
    ]
    shadow, staff, promotion = antimode.replay(
        events, CONFIG, "old", "new", steps=steps
    ).transitions
    assert (shadow.action, staff.action, promotion.action) == ("step", "step", "promote")
    assert "new to plan=staff" in shadow.reason
    assert 3600 < (staff.time - shadow.time).total_seconds() < 4500
    sizing = antimode.plan(events, CONFIG, baseline="old", steps=steps)
    assert [step.step for step in sizing.steps] == [*steps[:2], 0.5]
    assert sizing.steps[1].days == pytest.approx(1 / 24, rel=0.05)


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"steps": ["plan=staff", "100%"]}, "add a share"),
        ({"steps": ["10%", "plan=staff", "50%"]}, "steps must rise"),
        ({"steps": ["plan=staff", "shadow", "50%"]}, "steps must rise"),
        ({"steps": ["plan=", "50%"]}, "ATTRIBUTE=VALUE"),
        ({"excepted": ["plan!=free"]}, "ATTRIBUTE=VALUE"),
        ({"steps": ["plan=a", "50%"], "excepted": ["plan = a"]}, "both"),
    ],
)
def test_audiences_that_cannot_work_are_refused(spec, problem):
    with pytest.raises(ValidationError, match=problem):
        RolloutSpec(name="r", baseline="old", canary="new", **spec)


def test_a_value_may_hold_a_colon():
    spec = RolloutSpec(name="r", baseline="a", canary="b", steps=["org=x:42", "org=y:1:2h", 0.5])
    assert [(s.audience, s.least) for s in spec.ramp[:2]] == [("org=x:42", None), ("org=y:1", 7200)]


def audiences_read(record, audiences, config=CONFIG):
    scorer = Scorer(config)
    scorer.audiences = audiences
    (event,) = scorer.read([json.dumps({"safe": 1} | record).encode()], {})
    return [*scorer.score(event).audiences]


@pytest.mark.parametrize(
    ("attributes", "audience", "is_in"),
    [
        ({"owner": {"email": "VIP@x.example"}}, "owner.email=vip@x.example", True),
        ({"owner.email": "vip"}, "owner.email=vip", True),
        ({"Owner": {"org.id": {"n": 7.0}}}, "owner.org.id.n=7", True),
        ({"owners": [{"email": "a"}, {"email": "vip"}]}, "owners.email=vip", True),
        ({"owners": [{"email": "a"}, {"email": "vip"}]}, "owners.1.email=vip", True),
        ({"owners": [{"email": "a"}, {"email": "vip"}]}, "owners.0.email=vip", False),
        ({"owner": {"tiers": ["a", "gold"]}}, "owner.tiers=gold", True),
        ({"tiers": ["a", "gold"]}, "tiers=gold", True),
        ({"owner": {"email": "vip"}}, "email=vip", False),
        ({"owner": {"email": "vip"}}, "owner=vip", False),
        ({"own": {"r": {"email": "vip"}}}, "owner.email=vip", False),
        ({"owner": "vip"}, "owner.email=vip", False),
    ],
)
def test_the_flag_and_the_service_find_the_same_nested_attributes(attributes, audience, is_in):
    expected = [audience] * is_in
    for record in (attributes, {"attributes": attributes}):
        assert audiences_of(record, [audience]) == audiences_read(record, [audience]) == expected
    mapped = Config.parse({"rubric": RUBRIC, "fields": {"attributes": "meta"}})
    assert audiences_read({"meta": attributes}, [audience], mapped) == expected


def test_an_object_is_searched_as_it_will_be_sent():
    for kind in (make_dataclass("Owner", ["email"]), create_model("Owner", email=(str, ...))):
        assert audiences_of({"owner": kind(email="vip")}, ["owner.email=vip"])


def test_an_outcome_puts_no_event_in_an_audience():
    assert (
        audiences_read({"scores": {"good": 0}, "error": True}, ["scores.good=0", "error=true"])
        == []
    )
