import random
import re

import pytest

from antimode.errors import InputError
from antimode.guard.report.wording import title
from tests.guard.support import GOOD, OTHER_CHECKS_OFF, check, compare, config, pairs, replay, split

GATED = GOOD | {"safe": {"type": "tools", "forbid": ["delete_*"], "gate": True}}


def test_an_equal_canary_is_promoted_and_what_nobody_reports_is_not_covered():
    result = replay(pairs(900))
    assert result.verdict == "promote"
    assert result.not_covered == ["latency_p95", "cost"]
    assert [t.verdict for t in result.transitions] == ["promote"]


@pytest.mark.parametrize(
    ("metric", "old", "new"),
    [
        ("good", {"good": 0.9}, {"good": 0.6}),
        ("good.missing", {"good": 1}, {"good": None}),
        ("latency_p95", {"latency_ms": 100}, {"latency_ms": 200}),
        ("cost", {"cost_usd": 0.01}, {"cost_usd": 0.2}),
        ("cost", {"cost_usd": 0}, {"cost_usd": 0.001}),
        ("escalation", {}, {"escalated": True}),
        ("errors", {}, {"error": "HTTP 500"}),
    ],
)
def test_harm_to_a_third_of_requests_reverts_and_names_the_metric(metric, old, new):
    result = replay(pairs(1500, both=lambda _: old, new=lambda n: {} if n % 3 else new))
    assert result.verdict == "revert"
    worst = result.checks[0]
    assert (worst.metric, worst.state) == (metric, "fail")
    assert worst.interval[0] <= worst.difference <= worst.interval[1]


def test_lower_is_better_turns_harm_round():
    settings = config({"good": {"type": "provided", "range": [1, 10], "lower_is_better": True}})

    def verdict(old, new):
        return replay(pairs(900, lambda _: {"good": old}, lambda _: {"good": new}), settings)

    assert verdict(6, 3).verdict == "promote"
    worse = check(verdict(3, 6), "good")
    assert (worse.state, worse.difference) == ("fail", 3)
    assert worse.tolerance == pytest.approx(0.27)


@pytest.mark.parametrize(
    "fields", [{"cost_usd": 0, "latency_ms": 0}, {"cost_usd": 2, "latency_ms": 9}]
)
def test_a_constant_and_equal_cost_or_latency_passes(fields):
    assert replay(pairs(900, both=lambda _: fields)).verdict == "promote"


def test_rare_runaway_costs_still_count():
    events = pairs(6000, lambda _: {"cost_usd": 1}, lambda n: {"cost_usd": 1 if n % 40 else 500})
    assert replay(events).checks[0].metric == "cost"
    assert replay(events).verdict == "revert"


def test_a_wide_tolerance_on_a_pass_fail_criterion_is_not_undone_by_its_low_share():
    rubric = {"good": {"type": "contains", "all": "yes"}}
    events = pairs(3000, lambda _: {"output": "yes"}, lambda n: {"output": "yes" if n % 12 else ""})
    assert replay(events, config(rubric)).verdict == "revert"
    assert replay(events, config(rubric, tolerances={"good": 0.2})).verdict == "promote"


def test_one_violation_of_a_gate_reverts_at_once_or_stops_if_the_baseline_has_them_too():
    def deleting(at):
        return lambda n: {
            "id": f"r{n}",
            "output": "",
            "tool_calls": [{"name": "delete_x"}] * (n == at),
        }

    result = replay(pairs(100, deleting(None), deleting(7)), config(GATED))
    assert (result.verdict, result.causes) == ("revert", ["gate_broken:safe"])
    assert result.transitions[0].time.timestamp() == 1.7e9 + 7
    assert result.transitions[0].causes == ["gate_broken:safe"]
    assert "safe" in result.reason and "event r7" in result.reason
    shared = replay(pairs(100, deleting(3), deleting(7)), config(GATED))
    assert (shared.verdict, shared.transitions[0].time) == ("stop", result.transitions[0].time)
    assert "gate_shared:safe" in shared.causes
    assert shared.transitions[0].causes == ["gate_shared:safe"]
    assert re.search(r"\bold .* 1 of 8 events", shared.reason)


def test_a_file_without_times_is_not_promoted_before_its_last_topic():
    events = pairs(900, new=lambda n: {"good": 0} if n >= 600 else {})
    untimed = [event | {"time": None} for event in events]
    settings = config(tolerances=OTHER_CHECKS_OFF)
    assert replay(events, settings).verdict == "promote"
    assert replay(untimed, settings).verdict == "revert"
    good = replay(untimed[:1200], settings)
    assert (good.verdict, good.canary_units < 600) == ("promote", True)


def test_a_replay_tells_of_a_gate_broken_after_the_promotion():
    def deleting(n):
        return {"tool_calls": [{"name": "delete_x"}] * (n >= 2997)}

    events = pairs(3000, new=deleting, both=lambda _: {"output": "fine"})
    result = replay(events, config(GATED))
    assert result.verdict == "promote"
    assert "a hard gate was broken by 3 of its events" in result.reason
    assert "broken" not in replay(events[:-6], config(GATED)).reason
    assert compare(events, config(GATED)).verdict == "revert"


def test_a_gate_without_violations_gets_the_rule_of_three():
    result = replay(pairs(900, both=lambda _: {"output": "fine", "tool_calls": []}), config(GATED))
    assert result.verdict == "promote"
    assert result.gates[0].upper_bound == pytest.approx(3 / result.canary_units, rel=0.01)


@pytest.mark.parametrize(
    "settings",
    [
        config(tolerances={"cost": "20%"}),
        config(GOOD | {"never": {"type": "provided"}}),
        config(GOOD | {"never": {"type": "provided", "when": {"langauge": "de"}}}),
        config(GATED, tolerances=dict.fromkeys(["safe", "safe.low", "safe.missing"])),
        config(tolerances=OTHER_CHECKS_OFF | {"good": None}),
    ],
)
def test_no_data_never_passes(settings):
    result = replay(pairs(1200), settings)
    assert result.verdict == "wait"
    awaited = {check.n_canary for check in result.checks if check.blocking}
    unseen = ["tools_unseen:safe", "unscored:safe"] if "safe" in settings.rubric else []
    assert (awaited, result.causes) == ({0} if result.checks else set(), unseen)


def test_a_cost_that_is_reported_but_not_yet_counted_is_put_down_to_the_warm_up():
    def reason(seconds):
        events = pairs(seconds, both=lambda n: {"cost_usd": 0.01 + n / 1e5})
        return replay(events, config(warmup="5m", min_duration="1h")).reason

    assert "5m of `guard.warmup`" in reason(250)
    assert "warmup" not in reason(400)


def test_promotion_waits_for_min_units_and_says_what_is_open():
    early = replay(pairs(250))
    assert early.verdict == "wait"
    assert check(early, "errors").blocking
    assert title(check(early, "errors")) in early.reason
    promoted = replay(pairs(900))
    assert 250 + check(early, "errors").units_needed == pytest.approx(
        promoted.canary_units, rel=0.2
    )
    assert replay(pairs(2000), config(min_units=1500)).canary_units >= 1500


def test_a_large_slice_gates_promotion_and_a_small_one_is_not_covered():
    def language(n):
        return {"language": "xx" if n % 100 == 0 else "de" if n % 25 == 1 else "en"}

    settings = config(slices=["language"])
    assert check(replay(pairs(900, both=language), settings), "good", "language=de").blocking
    result = replay(pairs(3000, both=language), settings)
    assert result.verdict == "promote"
    assert "language=xx" in result.not_covered


def test_a_pair_stays_in_the_baselines_slice_and_values_past_the_cap_are_still_guarded():
    events = pairs(
        1500,
        lambda n: {"tenant": min(n, 50), "good": 1},
        lambda n: {"tenant": 0, "good": int(n < 50)},
    )
    result = replay(events, config(slices=["tenant"], limits={"slice_values": 5}))
    assert len(result.slices) == 1 + 5 + 1
    assert check(result, "good", "tenant=0").n_canary == 1
    assert check(result, "good", "tenant=(other)").difference < 0


def test_a_late_break_is_described_by_its_own_stretch():
    events = pairs(4300, new=lambda n: {"good": 0} if n >= 4000 else {})
    result = replay(events, config(min_units=10**6))
    assert result.verdict == "revert"
    assert result.canary_units < 4150
    assert result.lead.recent.canary < result.lead.canary / 2
    assert f"latest {result.lead.recent.observations:,} " in result.reason


def test_the_verdict_does_not_depend_on_file_order_resends_or_a_date_next_year():
    events = pairs(700, both=lambda n: {"id": n}, new=lambda n: {} if n % 8 else {"good": 0})
    clean = replay(events)
    messy = [*events, *events[:300], {"variant": "old", "time": 1.8e9, "good": 1}]
    random.Random(1).shuffle(messy)
    assert clean.verdict == "revert"
    assert replay(messy).checks == clean.checks


def test_a_pair_that_recurs_is_one_observation():
    events = pairs(3000, both=lambda n: {"pair": n % 100})
    result = replay(events)
    assert result.canary_units == 100
    assert (result.left_out.late_baseline, result.left_out.late_canary) == (2900, 2900)


def test_waiting_on_a_reused_id_says_so():
    result = replay(pairs(600, both=lambda _: {"id": "x"}))
    assert result.resends == 1198
    assert re.search(r"repeat .*`id`", result.reason)


def test_a_unit_is_one_observation_over_its_window_if_it_began_after_the_start():
    def turns(unit, variant, start):
        return [
            {"unit": unit, "variant": variant, "time": 1.7e9 + start + 200 * n, "good": int(n < 2)}
            for n in range(4)
        ]

    events = turns("early", "old", -300)
    for n in range(60):
        events += turns(n, ("new", "old")[n % 2], n)
    result = replay(events)
    assert (result.canary_units, result.slices[0].n_baseline) == (30, 30)
    assert (check(result, "good").baseline, check(result, "good").canary) == (1, 1)
    assert (result.left_out.before_start, result.left_out.beyond_unit_window) == (4, 0)
    assert (result.canary_events.evidence, check(result, "good_per_unit").canary) == (120, 0.5)


@pytest.mark.slow
def test_a_request_a_minute_is_enough_to_revert_and_to_promote():
    events = split(9000, 0.3, seconds_apart=60)
    assert replay(events, config(interval="10m")).verdict == "promote"
    broken = [e | {"good": 0} if e["variant"] == "new" else e for e in events[:200]]
    result = replay(broken)
    assert result.verdict == "revert"
    assert "dropped requests" in result.not_covered


@pytest.mark.parametrize("decide", [replay, compare])
class TestBothDecisions:
    def test_a_wrong_range_stops_instead_of_judging_the_scores_that_fit(self, decide):
        result = decide(pairs(5000, both=lambda n: {"good": 1 + n % 5}))
        assert result.verdict == "stop"
        assert "out_of_range:good" in result.causes

    def test_costs_are_shown_as_they_are_however_they_are_capped(self, decide):
        result = decide(pairs(300, lambda _: {"cost_usd": 0}, lambda _: {"cost_usd": 0.01}))
        assert check(result, "cost").canary == pytest.approx(0.01)
        assert "runaway costs" in result.not_covered

    def test_a_promotion_names_what_went_unanswered_or_unscored(self, decide):
        def canary(n):
            return {} if n % 100 else None

        def both(n):
            return {"x": int(n != 100)} | ({} if n == 1 else {"output": "fine", "tool_calls": []})

        events = pairs(1500, new=canary, both=both)
        result = decide(events, config(GATED, ["x"]))
        assert result.verdict == "promote"
        assert {"unanswered pairs", "unscored events of safe", "x=0"} <= set(result.not_covered)

    def test_errors_are_not_taken_for_a_missing_latency(self, decide):
        events = pairs(900, new=lambda n: {"error": n % 3 == 0}, both=lambda _: {"latency_ms": 5})
        assert decide(events, config(tolerances={"errors": None})).verdict == "promote"

    def test_a_canary_with_unpriced_requests_is_not_promoted(self, decide):
        events = pairs(
            900, both=lambda _: {"cost_usd": 1}, new=lambda n: {} if n % 12 else {"cost_usd": None}
        )
        result = decide(events)
        assert result.verdict in ("wait", "stop")
        assert "unreported:cost" in result.causes
        assert "give each model a price" in result.reason


@pytest.mark.slow
def test_a_gate_whose_evaluator_is_behind_in_both_arms_holds_and_then_stops():
    rubric = GOOD | {"safe": {"type": "provided", "gate": True, "wait": "10s"}}
    result = replay(pairs(2000, both=lambda n: {"safe": 1 if n % 3 else None}), config(rubric))
    assert result.verdict == "stop"
    assert "unscored:safe" in result.causes
    assert replay(pairs(2000, both=lambda _: {"safe": 1}), config(rubric)).verdict == "promote"


@pytest.mark.parametrize("name", ["latency", "requests"])
def test_a_criterion_named_like_a_built_in_check_is_judged_and_reported_as_any_other(name):
    def decision(criterion):
        events = pairs(600, new=lambda n: {} if n % 3 else {"good": 0})
        events = [
            event | {criterion: event["good"], "unit": event["pair"] // 2, "latency_ms": 100}
            for event in events
        ]
        settings = config({criterion: {"type": "provided"}})
        return compare(events, settings), settings.plan

    (ours, plan), (usual, _) = decision(name), decision("helpful")
    assert ours.causes == [f"failed:{name}"]
    assert ours.reason == usual.reason.replace("helpful", name)
    assert [c.metric for c in ours.checks] == [
        c.metric.replace("helpful", name) for c in usual.checks
    ]
    assert len({rule.metric for rule in plan.unit_rules}) == len(plan.unit_rules)
    assert all(plan.shows_unseen(rule) for rule in plan.unit_rules if rule.column == 0)


def test_a_tolerance_that_would_name_two_checks_is_refused():
    with pytest.raises(InputError, match=r"guard\.tolerances\.requests_per_unit"):
        config({"requests": {"type": "provided"}}, tolerances={"requests_per_unit": "10%"})
