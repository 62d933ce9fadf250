"""Traffic whose units, slices or feedback fall unevenly on the two arms."""

import random

import pytest

from tests.guard.support import GOOD, compare, config, pairs, replay, split

pytestmark = pytest.mark.slow

WIDE = {"good.low": 0.08, "good": 0.08, "errors": 0.05, "escalation": None, "good.missing": 0.05}
THUMBS = GOOD | {"thumbs": {"type": "feedback", "wait": 1}}


def settings(*args, **more):
    return config(*args, tolerances=WIDE, min_duration=1500, **more)


def is_new(event):
    return event["variant"] == "new"


@pytest.mark.parametrize("attribute", ["model", "region", "retriever"])
def test_a_canary_with_its_own_value_of_a_slice_need_not_serve_the_baselines(attribute):
    events = [event | {attribute: event["variant"]} for event in split(2500, 0.5)]
    assert replay(events, settings(slices=[attribute])).verdict == "promote"


@pytest.mark.parametrize("attribute", ["has_photo", "has_image", "app_version", "device_model"])
def test_a_dropped_slice_stops_whatever_its_name_unless_it_is_declared_the_variants(attribute):
    events = [event | {attribute: n % 7 == 0} for n, event in enumerate(split(2500, 0.5))]
    events = [event for event in events if not (is_new(event) and event[attribute])]
    assert f"dropped_slice:{attribute}=true" in replay(events, settings(slices=[attribute])).causes
    declared = settings(slices=[attribute], set_by_variant=[attribute])
    assert replay(events, declared).verdict == "promote"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        (lambda rare, n: {"has_image": rare}, "has_image=true"),
        (lambda rare, n: {"region": "apac" if rare else f"r{n % 9}"}, "region=apac"),
        (lambda rare, n: {"input": "x" * (5000 + n if rare else 10 + n % 900)}, "input_chars>="),
    ],
)
@pytest.mark.parametrize("fails", [True, False])
def test_a_slice_that_nobody_declared_is_searched_for(fields, named, fails):
    events = [event | fields(n % 40 == 0, n) for n, event in enumerate(split(4000, 0.5))]
    for event in filter(is_new, events[::40] * fails):
        event["good"] = 0
    result = replay(events, settings())
    assert result.verdict == ("stop" if fails else "promote")
    assert ("hidden_slice:good" in result.causes) == fails
    assert (named in result.reason) == fails


@pytest.mark.parametrize(("good", "verdict"), [(1, "promote"), (0, "wait")])
def test_one_heavy_unit_holds_a_promotion_only_if_it_has_collapsed(good, verdict):
    events = [
        event | {"unit": "anonymous", "good": good} if is_new(event) and n % 4 == 0 else event
        for n, event in enumerate(split(3500, 0.5))
    ]
    result = replay(events, settings())
    assert result.verdict == verdict
    assert ("heavy_units:good" in result.causes) == (not good)


@pytest.mark.parametrize("gap", [40, 400])
@pytest.mark.parametrize(("good", "verdict"), [(1, "promote"), (0, "wait")])
def test_the_canarys_answers_to_the_baselines_units_are_not_overlooked(gap, good, verdict):
    events = [event | {"unit": n} for n, event in enumerate(split(2500, 0.5))]
    for n, first in enumerate(events[:]):
        moved = {"variant": "new", "good": good} if n % 3 == 0 and not is_new(first) else {}
        events.append(first | {"time": first["time"] + gap} | moved)
    result = replay(events, settings())
    assert result.verdict == verdict
    assert ("worse:good" in result.causes) == (not good)
    assert ("the baseline's units" in result.reason) == (not good)


def test_a_unit_in_one_arm_only_is_named():
    events = [e if is_new(e) else e | {"unit": n // 3} for n, e in enumerate(split(600, 0.5))]
    result = replay(events)
    assert result.verdict == "stop"
    assert "unreported:unit" in result.causes


@pytest.mark.parametrize("decide", [replay, compare])
def test_a_canary_that_drops_a_small_slice_is_stopped(decide):
    events = pairs(
        2000,
        new=lambda n: {} if n % 100 else None,
        both=lambda n: {"language": "en" if n % 100 else "fr"},
    )
    result = decide(events, settings(slices=["language"]))
    assert result.verdict == "stop"
    assert "unanswered:language=fr" in result.causes


def test_a_declared_mirror_is_no_loss_in_any_of_many_slices():
    draw = random.Random(0).random
    events = pairs(4000, new=lambda n: {} if draw() < 0.3 else None, both=lambda n: {"s": n % 100})
    result = replay(events, settings(slices=["s"]), mirror=0.3)
    assert result.verdict == "promote", result.reason


@pytest.mark.parametrize(("rate", "verdict"), [(0.02, "promote"), (0.2, "stop")])
def test_feedback_that_is_only_ever_a_complaint_is_compared_by_its_number(rate, verdict):
    draw = random.Random(0).random
    events = [
        event | {"thumbs": 0} if draw() < (rate if is_new(event) else 0.02) else event
        for event in split(2500, 0.5)
    ]
    result = replay(events, settings(THUMBS))
    assert (result.verdict, "complaints:thumbs" in result.causes) == (verdict, verdict == "stop")


def test_a_comparison_does_not_ship_a_few_costs_that_dwarf_all_the_rest():
    def runaway(n):
        return {} if n % 1000 else {"cost_usd": 50}

    events = pairs(3000, new=runaway, both=lambda n: {"cost_usd": 0.002 + n % 7 / 10_000})
    result = compare(events)
    assert (result.verdict, result.causes) == ("wait", ["runaway_costs"])
    assert "3 of its 3,000" in result.reason and "50 times" in result.reason


@pytest.mark.parametrize(("dropped", "verdict"), [(False, "promote"), (True, "stop")])
def test_a_small_slice_that_is_dropped_on_split_traffic_stops_the_rollout(dropped, verdict):
    events = [e | {"language": "en" if n % 60 else "fr"} for n, e in enumerate(split(5000, 0.5))]
    events = [e for e in events if not (dropped and is_new(e) and e["language"] == "fr")]
    result = replay(events, config(slices=["language"], tolerances=WIDE, min_duration=3500))
    assert result.verdict == verdict
    assert ("dropped_slice:language=fr" in result.causes) == dropped


def test_a_slice_that_came_only_at_a_low_weight_is_not_taken_for_dropped():
    early = [e | {"language": "fr" if n % 20 else "en"} for n, e in enumerate(split(200, 0.01))]
    late = [e | {"language": "en", "time": e["time"] + 200} for e in split(12_000, 0.5)]
    settings = config(slices=["language"], tolerances=WIDE, min_duration=11_000)
    assert replay(early + late, settings).verdict == "promote"


@pytest.mark.parametrize(("good", "verdict"), [(1, "promote"), (0, "wait")])
@pytest.mark.parametrize(
    "apart", [lambda n: {"route": "fallback"}, lambda n: {"pair": n}], ids=["slice", "pair"]
)
def test_wrong_answers_with_nothing_to_compare_hold_a_promotion(apart, good, verdict):
    events = [
        event
        | {"route": "main"}
        | (apart(n) | {"good": good} if is_new(event) and n % 55 == 0 else {})
        for n, event in enumerate(split(2500, 0.5))
    ]
    result = replay(events, settings(slices=["route"]))
    assert result.verdict == verdict
    assert any(cause.startswith("worse:good") for cause in result.causes) == (not good)


@pytest.mark.parametrize(
    ("unread", "verdict"),
    [("old new", "promote"), ("new old", "promote"), ("new", "wait"), ("new " * 5, "stop")],
)
def test_answers_that_a_gate_cannot_read_hold_until_the_rates_can_be_told_apart(unread, verdict):
    events = [event | {"safe": 1} for event in split(2500, 0.5)]
    for n, variant in enumerate(unread.split(), 1):
        del next(e for e in events[200 * n :] if e["variant"] == variant)["safe"]
    result = replay(events, settings(GOOD | {"safe": {"type": "provided", "gate": True}}))
    assert result.verdict == verdict
    assert ("gate_unread:safe" in result.causes) == (verdict != "promote")


@pytest.mark.parametrize("decide", [replay, compare])
@pytest.mark.parametrize(("every", "is_held"), [(20, True), (100, False)])
def test_a_gate_on_tools_does_not_pass_many_unseen_calls_in_both_arms(decide, every, is_held):
    events = [
        event | {"tool_calls": [] if number // 2 % every else [{"name": ""}]}
        for number, event in enumerate(pairs(2500))
    ]
    gate = {"type": "tools", "forbid": "delete_*", "gate": True}
    result = decide(events, settings(GOOD | {"safe": gate}))
    assert ("unscored:safe" in result.causes, result.verdict != "promote") == (is_held, is_held)


def test_a_criterion_that_waits_is_quoted_over_the_events_that_are_due():
    events = [e if is_new(e) else e | {"judged": 1} for e in split(1000, 0.5)]
    result = replay(events, settings(GOOD | {"judged": {"type": "provided", "wait": 600}}))
    assert "unreported:judged" in result.causes
    assert "unreported:judged" in result.transitions[0].causes
    assert "100% of the events of old" in result.transitions[0].reason


@pytest.mark.parametrize(("more", "verdict"), [(3, "promote"), (15, "wait")])
def test_requests_that_time_out_in_both_arms_hold_no_slice_by_chance(more, verdict):
    events = [event | {"tenant": "abcd"[n % 4]} for n, event in enumerate(split(3000, 0.5))]
    early, timed_out = events[300:1000], {"latency_ms": 300_000, "error": True, "good": None}
    for event in events:
        event["latency_ms"] = 800
    for event in [e for e in early if e["tenant"] != "a"][::30]:
        event |= timed_out
    for event in [e for e in early if e["tenant"] == "a" and is_new(e)][:more]:
        event |= timed_out
    result = replay(events, settings(slices=["tenant"]))
    assert result.verdict == verdict, result.reason
    assert ("worse:good" in result.causes) == (verdict == "wait")
    assert ("in events that are late" in result.reason) == (verdict == "wait")


@pytest.mark.parametrize(
    ("sliced", "fields", "verdict"),
    [
        ("output_chars>2", {"output": "long"}, "promote"),
        ("finish_reason", {"finish_reason": "length"}, "promote"),
        ("error_type", {"error_type": "timeout", "error": True}, "promote"),
        ("output_format", {"output_format": "json"}, "stop"),
    ],
)
def test_a_canary_may_empty_a_slice_that_describes_the_answer(sliced, fields, verdict):
    events = [e if is_new(e) or n % 5 else e | fields for n, e in enumerate(split(2500, 0.5))]
    result = replay(events, settings(slices=[sliced]))
    assert result.verdict == verdict, result.reason
