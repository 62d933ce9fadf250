import random

import pytest

from tests.guard.support import config, pairs, replay, split


def turns(arm_of):
    return [
        {"unit": unit, "time": 1.7e9 + unit + turn, "variant": arm_of(unit, turn), "good": 1}
        for unit in range(600)
        for turn in range(3)
    ]


def answers_every(count):
    return lambda n: None if n % count else {}


@pytest.mark.parametrize(
    ("events", "declared", "cause"),
    [
        (pairs(900, new=lambda _: None), {}, "silent"),
        (split(900, 0), {}, "silent"),
        (split(900, 1), {}, "silent"),
        (pairs(2000, new=lambda n: {} if n % 10 else None), {}, "unanswered"),
        (pairs(3000, new=answers_every(4)), {"mirror": 0.5}, "unanswered"),
        (split(3000, 0.05), {"weight": 0.2}, "too_few"),
        (split(3000, 0.5), {"weight": 0.2}, "too_many"),
        (turns(lambda *place: random.Random(str(place)).choice(["old", "new"])), {}, "not_sticky"),
        (pairs(900, old=lambda _: {"latency_ms": 5}), {}, "unreported:latency_p95"),
        (pairs(900, new=lambda _: {"cost_usd": 1}), {}, "unreported:cost"),
        (pairs(900, new=lambda _: {"good": None}), {}, "unreported:good"),
        (
            pairs(2000, lambda _: {"cost_usd": 1}, lambda n: {"cost_usd": n % 2 or None}),
            {},
            "unreported:cost",
        ),
        (pairs(900), {"deadline": "2m"}, "deadline"),
    ],
)
@pytest.mark.slow
def test_the_guard_stops_when_it_cannot_see(events, declared, cause):
    result = replay(events, **declared)
    assert result.verdict == "stop"
    assert cause in result.causes


@pytest.mark.parametrize(("weight", "silent"), [(0, "new"), (1, "old")])
def test_the_reason_names_the_arm_that_is_silent(weight, silent):
    result = replay(split(900, weight))
    assert "silent" in result.causes
    assert f"{silent} is silent" in result.reason


@pytest.mark.parametrize(
    ("events", "declared"),
    [
        (pairs(4000, new=answers_every(4)), {"mirror": 0.25}),
        (pairs(1500, new=lambda n: {} if n % 100 else None), {}),
        (split(12_000, 0.2), {"weight": 0.2}),
    ],
)
def test_what_was_declared_or_is_slight_stops_nothing(events, declared):
    assert replay(events, **declared).verdict == "promote"


def test_units_that_move_to_the_canary_as_its_weight_rises_are_still_sticky():
    events = turns(lambda unit, turn: "new" if unit % 4 < 1 + turn else "old")
    assert replay(events).transitions == []


def test_a_canary_that_falls_silent_is_not_promoted_on_its_past():
    events = [e for n, e in enumerate(split(6000, 0.5)) if n < 500 or e["variant"] == "old"]
    assert "silent" in replay(events).causes


def test_a_slice_attribute_in_one_arm_only_stops():
    events = [e | {"language": "de"} if e["variant"] == "old" else e for e in split(900, 0.5)]
    assert "unreported:language" in replay(events, config(slices=["language"])).causes


def test_with_no_traffic_it_waits_and_names_the_variants_that_it_sees():
    result = replay([{"variant": "v1", "good": 1}, {"variant": "v2", "good": 1}] * 2000)
    assert result.verdict == "wait"
    assert "old or new" in result.reason and "v1, v2" in result.reason
