"""What each step must show, and `replay` through a whole ramp."""

import random

import pytest

import antimode
from antimode.guard.ramp import Need
from antimode.guard.report.markdown import report
from antimode.guard.rollout import Rollout
from antimode.guard.spec import RolloutSpec
from antimode.schema import format_duration
from tests.guard.support import check, config, pairs, replay, split
from tests.stage import Stage

HOUR = 3600


def stages(*steps):
    spec = RolloutSpec(name="r", baseline="old", canary="new", steps=steps)
    return Rollout.begin("r", spec, config(min_duration="30m").plan, 0).stages


def test_small_steps_rule_out_gross_harm_and_the_whole_proof_is_given_once():
    assert [(s.weight, s.least, s.needs) for s in stages("shadow", "5%", 0.25, "95%:1d", 1)] == [
        (0, 1800, (Need(),)),
        (0.05, 1800, (Need(4, live_only=True),)),
        (0.25, 1800, (Need(in_slices=True), Need(2, live_only=True))),
        (0.95, 86400, ()),
    ]
    assert [stage.is_proof for stage in stages("shadow", "80%", 1)] == [False, True]


def test_a_step_with_a_duration_is_stored_as_text():
    spec = RolloutSpec(name="r", baseline="a", canary="b", steps=["Shadow : 2h", "10%", "0.95:1d"])
    assert spec.steps == ["shadow:2h", 0.1, "95%:1d"]


@pytest.mark.parametrize("step", ["100%:1d", "50%:", "50%:soon", "0%", "150%", "half", None, True])
def test_a_step_that_cannot_be_read_is_refused(step):
    with pytest.raises(antimode.InputError, match="steps"):
        replay(pairs(10), steps=[step])


@pytest.mark.slow
def test_a_replayed_ramp_shows_the_guard_only_what_the_flag_would_serve():
    result = replay(pairs(9000), steps=["shadow", "10%", "50%", "95%:1h", "100%"])
    assert [t.action for t in result.transitions] == ["step"] * 3 + ["promote"]
    times = [t.time.timestamp() - 1.7e9 for t in result.transitions]
    assert times[3] - times[2] >= HOUR
    # Both halves while in shadow, and then one answer a request.
    assert result.events == pytest.approx(9000 + times[0], abs=2)
    weights = zip((0.1, 0.5, 0.95), times, times[1:], strict=False)
    served = sum(weight * (end - start) for weight, start, end in weights)
    assert result.canary_units == pytest.approx(served, rel=0.05)
    assert {c.state for c in result.checks} == {"pass"}


@pytest.mark.slow
def test_a_good_shadow_does_not_carry_a_canary_that_fails_live():
    draw = random.Random(0).random
    events = pairs(20_000, new=lambda n: {"good": 0} if n > 2000 and draw() < 0.1 else {})
    result = replay(events, config(min_duration=1800), steps=["shadow", "25%", "100%"])
    assert result.transitions[0].action == "step"
    assert result.verdict in ("stop", "revert")


@pytest.mark.parametrize(
    ("events", "words"),
    [(split(100, 0.5), "same `pair`"), ([e | {"time": None} for e in pairs(100)], "`time`")],
)
def test_events_that_cannot_be_ramped_are_refused(events, words):
    with pytest.raises(antimode.InputError, match=words):
        replay(events, steps=["10%", "100%"])


@pytest.mark.parametrize(("guard", "ruled_out"), [({}, 0.19), ({"slice_tolerance": 0.1}, 0.1)])
def test_a_small_slice_rules_out_what_its_traffic_can_unless_a_tolerance_is_written(
    guard, ruled_out
):
    events = pairs(4000, both=lambda n: {"language": "en" if n % 40 else "fr"})
    result = replay(events, config(slices=["language"], **guard))
    small = check(result, "good", "language=fr")
    assert (result.verdict, small.tolerance) == ("promote", -0.1)
    assert small.ruled_out == pytest.approx(-ruled_out, abs=0.01)
    assert ("good in language=fr" in result.reason) == (not guard)


def test_a_promotion_says_what_a_cheaper_model_saves_in_a_month():
    def costing(usd):
        return lambda n: {"cost_usd": usd * (1 + n % 3) / 2}

    result = replay(pairs(900, costing(0.01), costing(0.0006)))
    month = 30 * 86400
    assert result.monthly_cost.baseline == pytest.approx(0.01 * month, rel=0.02)
    assert result.monthly_cost.canary == pytest.approx(0.0006 * month, rel=0.02)
    improved = report(result).split("## What improved")[1].split("##")[0]
    assert "| cost | all | pass |" in improved
    assert "USD less" in improved


def test_no_saving_is_claimed_from_chats_whose_lengths_differ_by_chance():
    draw = random.Random(3)
    events = [
        chat | {"unit": unit, "time": chat["time"] + turn, "cost_usd": 0.01}
        for unit, chat in enumerate(split(600, 0.5, seconds_apart=60))
        for turn in range(int(draw.paretovariate(1.2)))
    ]
    cost = replay(events).monthly_cost
    assert cost.canary == pytest.approx(cost.baseline)


def test_a_criterion_named_requests_is_not_taken_for_the_length_of_a_chat():
    events = [
        chat | {"unit": unit, "time": chat["time"] + turn, "requests": score}
        for unit, chat in enumerate(split(600, 0.5))
        for score in [0.4 if chat["variant"] == "new" else 0.7]
        for turn in range(2)
    ]
    result = replay(
        events, config({"requests": {"type": "provided"}}, tolerances={"requests": 0.4})
    )
    assert check(result, "requests_per_unit").canary == pytest.approx(0.4)
    assert result.cautions == []


def test_the_baselines_forecast_stands_during_the_warm_up():
    stage = Stage(antimode.Config.parse({"rubric": {"good": {"type": "provided"}}}))

    def serve(seconds, *arms):
        stage.now += seconds
        stage.send(
            {"variant": arms[n % len(arms)], "time": stage.now - n, "latency_ms": 500 + n % 97}
            | {"good": int(n % 11 > 0)}
            for n in range(seconds)
        )
        stage.wait(0)

    serve(1800, "old")
    stage.start(steps=["50%", "100%"])
    serve(280, "old", "new")
    assert stage.rollout.canary_units > 30
    assert stage.rollout.eta


def test_the_time_to_the_promotion_is_foreseen_from_the_start():
    stage, draw = (
        Stage(antimode.Config.parse({"rubric": {"good": {"type": "provided"}}})),
        random.Random(0),
    )

    def serve(weight):
        stage.now += 600
        stage.send(
            {"variant": "new" if draw.random() < weight else "old", "time": stage.now - 600 + 2 * n}
            | {"good": int(draw.random() < 0.9)}
            for n in range(300)
        )
        stage.wait(0)

    for _ in range(3):
        serve(0)
    started, etas = stage.start(steps=["10%", "50%", "100%"]), []
    foreseen = format_duration(started.eta.timestamp() - stage.now, 2)
    assert f" {foreseen}" in started.transitions[0].reason
    while (status := stage.rollout).verdict == "wait":
        etas += [(stage.now, status.eta.timestamp())] if status.eta else []
        serve(status.weight)
    assert (status.verdict, status.eta) == ("promote", None)
    for made, eta in etas[: len(etas) // 2]:
        assert 0.5 <= (eta - made) / (stage.now - made) <= 2


def test_a_retry_after_an_error_is_a_further_attempt_and_a_resend_of_either_is_not():
    failed = {"id": "a", "time": 1.7e9, "error": "timeout", "latency_ms": 900}
    events = [failed, failed | {"latency_ms": 950}, {"id": "a", "time": 1.7e9 + 2, "good": 1}]
    result = antimode.replay(events * 2, config())
    assert (result.events, result.resends) == (3, 3)
    assert antimode.profile(events * 2, config()).resends == 3
