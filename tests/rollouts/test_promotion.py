"""What a promotion vouches for, through the service on a clock of the test's own."""

import random
import re

import pytest

import antimode
from antimode import Config
from antimode.errors import ConflictError
from antimode.monitor.distribution import Distribution
from antimode.web.metrics.rollouts import rollout_metrics
from tests.guard.support import GOOD, check, compare, config, pairs
from tests.stage import Stage

GATED = GOOD | {"safe": {"type": "provided", "gate": True}}


def configured(rubric=GATED, **sections):
    return antimode.Config.parse({"rubric": rubric, **sections})


def serve(stage, minutes, new=None, **both):
    """Five minutes at a time, a pair a second. `new` gives the canary's own fields."""
    for _ in range(0, minutes, 5):
        stage.now += 300
        stage.send(
            {"variant": arm, "pair": time, "time": time, "good": 1, "safe": 1} | both | own
            for time in range(int(stage.now) - 300, int(stage.now))
            for arm, own in (("old", {}), ("new", new or {}))
        )
        stage.wait(0)
    return stage.rollout


def test_a_step_lasts_min_duration_and_its_audit_agrees():
    stage = Stage(configured())
    assert "Warning" not in stage.start(deadline="1h").transitions[0].reason
    waiting = serve(stage, 30)
    assert waiting.verdict == "wait"
    assert waiting.progress.seconds < waiting.progress.min_seconds == 1800
    assert serve(stage, 5).verdict == "promote"
    audit = stage.service.rollouts.audit("r")
    assert (audit.recomputed, audit.agrees, audit.checks) == ("promote", True, stage.rollout.checks)
    assert audit.alpha_spent <= audit.alpha
    assert check(audit, "good").pass_e_value >= 1 / audit.alpha


def test_a_deadline_that_comes_before_min_duration_is_warned_of():
    started = Stage(configured()).start(deadline="1h", steps=[0.1, 0.2, 0.5])
    assert "at least 90m" in started.transitions[0].reason


def test_an_audit_shows_the_e_value_that_reverted():
    stage = Stage(configured())
    stage.start()
    assert serve(stage, 5, new={"good": 0}).verdict == "revert"
    audit = stage.service.rollouts.audit("r")
    failed = check(audit, "good")
    assert (audit.recomputed, failed.threshold) == ("revert", pytest.approx(1 / failed.alpha))
    assert failed.e_value >= failed.threshold


def test_each_canary_event_is_evidence_waiting_or_set_aside_for_a_cause():
    stage = Stage(configured(GOOD))
    stage.start()
    serve(stage, 10)
    new = {"variant": "new", "good": 1}
    receipt = stage.send(
        [
            *[new | {"id": "a", "latency_ms": -1}] * 2,
            new | {"id": "a", "good": 0},
            new | {"time": 0},
            new | {"time": stage.now - 400},
            new | {"tool_calls": 7.5, "attributes": "none of them"},
        ]
    )
    assert [len(receipt.rejected), len(receipt.dropped_fields)] == [1, 2]
    stage.wait(10)
    events = stage.rollout.canary_events
    causes = dict.fromkeys(["id_reused", "late", "misdated", "refused", "resend"], 1)
    assert (events.received, events.set_aside) == (606, causes)
    assert (events.evidence, events.waiting) == (550, 51)


def test_a_gate_that_has_stopped_scoring_both_arms_holds_the_promotion():
    stage = Stage(configured())
    stage.start()
    serve(stage, 15)
    assert "unscored:safe" in serve(stage, 40, safe=None).causes
    assert stage.rollout.verdict == "wait"
    assert serve(stage, 15).verdict == "promote"


@pytest.mark.parametrize(("last", "minutes"), [({"error": True}, 20), ({}, 80)])
def test_a_criterion_that_no_longer_applies_does_not_hold_for_ever(last, minutes):
    promo = {"type": "contains", "all": ["ok"], "when": {"topic": "promo"}}
    stage = Stage(configured(GATED | {"cites": promo}))
    stage.start()
    serve(stage, 15, topic="promo", output="ok")
    answer = {"topic": "promo", "good": 1, "safe": 1} | last
    stage.send(answer | {"variant": arm, "pair": n} for n in range(6) for arm in ("old", "new"))
    assert serve(stage, minutes).verdict == "promote"


def test_a_rollout_may_leave_the_revert_to_a_person():
    stage = Stage(configured())
    stage.start(auto_revert=False)
    halted = serve(stage, 10, new={"good": 0})
    assert (halted.verdict, halted.causes) == ("stop", ["failed:good"])
    stage.service.rollouts.override("r", "resume", "let it run", "ana")
    assert serve(stage, 40).verdict == "wait"
    assert serve(stage, 5, new={"safe": 0}).verdict == "stop"


@pytest.mark.parametrize(
    ("gate_at", "score", "format_1", "warns"),
    [(0.5, 0.499, False, True), (0.501, 0.502, False, False), (0.5, 0.2, True, True)],
)
def test_the_baselines_violations_are_exact_beside_the_gate(
    gate_at, score, format_1, warns, monkeypatch
):
    if format_1:
        monkeypatch.setattr(Distribution, "violations", property(lambda _: 0, lambda *_: None))
    stage = Stage(Config.parse({"rubric": {"safe": {"type": "provided", "gate_at": gate_at}}}))
    stage.send([{"variant": "old", "scores": {"safe": score}}] * 3)
    stage.wait(600)
    assert ("on 3 of 3 events" in stage.start().transitions[0].reason) == warns


def test_a_gate_that_the_baseline_breaks_warns_stops_once_and_lets_a_fix_ship():
    stage, broken = Stage(configured()), {"good": 1, "safe": 0}
    stage.send([{"variant": "old", "good": 1, "safe": 1}] * 1800)
    stage.send([broken | {"variant": "old"}] * 3)
    stage.wait(600)
    assert re.search(r"Warning: old .* safe on 3 of 1,803", stage.start().transitions[0].reason)
    for verdict in ("stop", "wait"):
        serve(stage, 5)
        stage.send([broken | {"variant": "new"}])
        stage.wait(10)
        assert stage.rollout.verdict == verdict
        if verdict == "stop":
            stage.service.rollouts.override("r", "resume", "known", "ana")
    assert serve(stage, 30).verdict == "promote"
    with pytest.raises(ConflictError):
        stage.service.rollouts.override("r", "stop", "final", "ana")


@pytest.mark.slow
def test_an_answer_that_a_gate_cannot_read_holds_and_then_stops_unless_the_baseline_has_one():
    for variants, verdict in ((["new"], "stop"), (["old", "new"], "promote")):
        stage = Stage(configured())
        stage.start()
        serve(stage, 5)
        stage.send({"variant": variant, "good": 1} for variant in variants)
        assert bool(serve(stage, 35).holds) == (verdict == "stop")
        assert serve(stage, 35).verdict == verdict


@pytest.mark.parametrize(
    ("rubric", "fields", "verdict", "causes"),
    [
        (GOOD | {"more": {"type": "provided"}}, {}, "promote", []),
        (GATED, {"safe": 0}, "revert", ["gate_broken:safe"]),
        ({"good": {"type": "provided", "range": [0, 2]}}, {}, "stop", ["rubric"]),
    ],
)
def test_only_a_change_to_what_a_rollout_checks_costs_it_evidence(rubric, fields, verdict, causes):
    stage = Stage(configured(GOOD))
    stage.start()
    serve(stage, 20)
    stage.restart(configured(dict(reversed(rubric.items())), slices=["language"]))
    stage.wait(5)
    ended = serve(stage, 15, new=fields)
    assert (ended.verdict, ended.causes) == (verdict, causes)


@pytest.mark.parametrize(
    ("new", "both", "blind"), [({"safe": 0}, {"safe": 0}, False), ({"good": None}, {}, True)]
)
def test_a_stop_for_harm_does_not_say_that_the_guard_is_blind(new, both, blind):
    stage = Stage(configured())
    stage.start()
    assert serve(stage, 30, new=new, **both).verdict == "stop"
    metrics = {m.name: m for m in rollout_metrics(stage.service.rollouts, stage.now)}
    assert [sample.value for sample in metrics["antimode_rollout_blind"].samples] == [blind]


def returning(stage, hours, arm_of, users=300):
    draw = random.Random(stage.now)
    for _ in range(2 * hours):
        stage.now += 1800
        stage.send(
            {"variant": arm_of(user), "unit": user, "time": stage.now - 1800 + 3 * n, "safe": 1}
            | {"good": int(draw.random() < 0.9)}
            for n, user in enumerate(draw.choices(range(users), k=600))
        )
        stage.wait(0)


def test_too_few_users_ever_to_pass_is_said_early():
    stage = Stage(configured())
    returning(stage, 1, lambda _: "old")
    stage.start()
    returning(stage, 2, lambda user: ("old", "new")[user % 2])
    assert stage.rollout.canary_units == 150
    assert "New units are running out" in stage.rollout.reason


def test_the_same_users_can_pass_each_step():
    loose = {"good": 0.2, "good.low": 0.2, "good.missing": 0.1, "errors": 0.1, "escalation": 0.1}
    guard = {"tolerances": loose, "slice_tolerance": 0.2, "min_units": 50}
    stage = Stage(configured(GOOD, guard=guard))
    stage.start(steps=[0.3, 0.5, 1])
    for _ in range(8):
        returning(stage, 1, lambda user, w=stage.rollout.weight: ("old", "new")[user % 10 < 10 * w])
    assert [t.action for t in stage.rollout.transitions] == ["start", "step", "promote"]


def test_an_undeclared_attribute_that_routes_stops_and_one_that_names_the_host_does_not():
    for attribute, verdict in (("account", "stop"), ("host", "wait")):
        stage, draw = Stage(configured(GOOD)), random.Random(0)
        for canaries in (0, 6):
            stage.now += 300
            stage.send(
                {"variant": ("old", "new")[n < canaries], attribute: f"a{n}", "good": 1}
                for n in draw.choices(range(20), k=600)
            )
            stage.wait(0)
            if not canaries:
                stage.start()
        assert stage.rollout.verdict == verdict
        assert ("routing" in stage.rollout.causes) == (verdict == "stop")
        assert (attribute in stage.rollout.reason) == (verdict == "stop")


def test_null_switches_off_a_criterions_checks_but_those_that_are_written():
    def metrics(**tolerances):
        plan = config(tolerances=tolerances).plan
        return {rule.metric: rule.tolerance for rule in [*plan.rules, *plan.unit_rules]}

    assert not any(metric.startswith("good") for metric in metrics(good=None))
    assert "good.low" in metrics(good=None, **{"good.low": 0.1})
    assert not any(m.startswith(("latency", "cost")) for m in metrics(latency_p95=None, cost=None))
    followed = metrics(latency_p95="40%", cost="5%")
    assert [followed[m] for m in ("latency_p50", "latency_p99", "cost_per_unit")] == [0.4, 1, 0.05]


def test_a_comparison_checks_latency_and_cost_however_few_the_pairs():
    def figures(factor):
        return lambda n: {"latency_ms": factor * (800 + 7 * n), "cost_usd": factor * (2 + n / 99)}

    decision = compare(pairs(30, figures(1), figures(100)))
    assert decision.verdict == "revert"
    assert {check(decision, metric).state for metric in ("latency_p95", "cost")} == {"fail"}


def test_figures_are_plain_and_pairs_with_an_unscored_half_are_counted_beside_them():
    events = pairs(100, lambda n: {"good": int(n >= 10)}, lambda n: {"good": None if n < 10 else 1})
    found = check(compare(events), "good")
    assert (found.baseline, found.canary, found.difference, found.half_scored) == (0.9, 1, 0, 10)
