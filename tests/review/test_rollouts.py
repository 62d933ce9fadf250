"""Labels in a rollout. The two arms' scores are always alike."""

from collections import Counter

import numpy as np
import pytest

import antimode
from antimode.guard.inference.labels import ArmLabel, label_evidence
from benchmarks.labels import PLAN, labels_to_halt
from tests.rates import is_at_most
from tests.review.support import answers, ask, label, play, rows, staged

QUICK = {"min_duration": 0, "warmup": 0, "silence": "30d"}


def arms(stage, old, new, wrong=(0.1, 0.1), **more):
    both = zip((old, new), ("old", "new"), wrong, strict=True)
    return [e for n, name, w in both for e in answers(stage.draw, n, name, w, faithful=1, **more)]


def on_labels(stage):
    return next(check for check in stage.rollout.checks if check.metric == "faithful.labels")


@pytest.mark.slow
def test_a_canary_that_fools_the_scorer_is_reverted_by_even_labels():
    with staged(per_day=150) as stage:
        play(stage, arms(stage, 300, 0))
        stage.start(weight=0.1)
        play(stage, arms(stage, 1800, 200, (0.1, 0.45)))
        assert len(label(stage.api)) == 300
        assert [rows(stage.api)[name]["labelled"] for name in ("old", "new")] == [150, 150]
        stage.wait(11)
        found = stage.rollout
        assert (found.verdict, found.causes, found.labelled) == ("revert", ["failed:faithful"], 300)
        assert (found.lead.metric, found.lead.n_canary) == ("faithful.labels", 150)
        assert "150 labelled" in found.reason
        assert stage.service.rollouts.audit("r").agrees
        for view in ("/rollouts/r", "/v1/rollouts/r/report"):
            assert "People have checked 300 answers" in stage.api.get(view).text


@pytest.mark.slow
def test_the_rates_cover_only_the_rollout_and_survive_an_export():
    with staged() as stage:
        play(stage, arms(stage, 600, 0, (1, 1)))
        stage.start(weight=0.1)
        play(stage, arms(stage, 900, 100, (0, 1)))
        label(stage.api)
        live = rows(stage.api)
        assert (live["old"]["events"], live["old"]["corrected_pass_rate"]["value"]) == (900, 1)
        exported = [
            {"faithful": 1, "human": each["label"], "draw_chance.faithful": each["chance"]}
            for each in stage.api.get("/v1/labels").json()["answers"]
        ]
        found = antimode.calibrate(exported, stage.service.config, labels="human").rows[0]
        assert found.corrected_pass_rate.value == pytest.approx(0.9)
        assert live["all"]["corrected_pass_rate"]["value"] == pytest.approx(0.9)


@pytest.mark.slow
def test_a_hard_day_at_a_higher_weight_does_not_count_against_an_equal_canary():
    with staged(per_day=100) as stage:
        stage.start(weight=0.05)
        play(stage, arms(stage, 950, 50, (0, 0)), 3 * 3600)
        stage.service.rollouts.declare_weight("r", 0.5, "ann")
        play(stage, arms(stage, 200, 200, (1, 1)), 3 * 3600)
        label(stage.api)
        stage.wait(11)
        check = on_labels(stage)
        assert (check.n_canary, check.difference, check.halts) == (100, 0, False)


def test_a_few_heavy_users_count_once_each():
    with staged() as stage:
        stage.start()
        old, new = (
            answers(stage.draw, 80, "old", 0, unit="a"),
            answers(stage.draw, 80, "new", 1, unit="b"),
        )
        play(stage, old + new)
        label(stage.api)
        stage.wait(11)
        assert (on_labels(stage).n_canary, stage.rollout.labelled) == (1, 100)


@pytest.mark.slow
def test_users_whom_only_one_arm_serves_are_not_compared():
    with staged() as stage:
        stage.start(weight=0.5, excepted=["plan=big"])
        theirs = answers(stage.draw, 200, wrong=1, plan="big")
        fallbacks = answers(stage.draw, 200, wrong=1, rollout={"name": "r", "fallback": True})
        play(stage, arms(stage, 60, 60, (0, 0)) + theirs + fallbacks)
        label(stage.api)
        stage.wait(11)
        assert (on_labels(stage).n_canary, on_labels(stage).baseline) == (50, 1)


def test_a_shadow_pair_comes_together_in_either_order():
    with staged() as stage:
        stage.start(steps=["shadow", 0.5, 1])
        halves = [
            {"variant": "old", "output": "A"},
            {"variant": "new", "output": "B", "shadow": True},
        ]
        both = [{"id": f"{n}", "pair": f"p{n}", "input": f"Q{n}", "faithful": 1} for n in range(40)]
        play(stage, [shared | half for shared in both for half in halves])
        orders = Counter()
        while task := ask(stage.api, resume=True):
            orders[task["output"] + task["other"]["output"]] += 1
            for answer in (task, task["other"]):
                given = {"label": answer["output"] == "A"}
                stage.api.post(f"/v1/review/{answer['ticket']}", json=given).raise_for_status()
        assert (sorted(orders), orders.total()) == (["AB", "BA"], 40)
        stage.wait(11)
        assert (stage.rollout.verdict, rows(stage.api)["new"]["events"]) == ("revert", 40)


@pytest.mark.parametrize("then", ["", "/skip"])
def test_a_label_does_not_give_away_the_variant_of_its_match(then):
    def told():
        stage.wait(11)
        found = stage.api.get("/v1/calibration").json()
        labelled = [
            each["example"]["variant"] for each in stage.api.get("/v1/labels").json()["answers"]
        ]
        checks = [c for c in stage.rollout.checks if c.metric == "faithful.labels"]
        arms = [(c.n_baseline, c.n_canary) for c in checks if c.n_baseline or c.n_canary]
        return sorted(labelled), len(found["rows"][1:]), len(found["disagreements"]), arms

    with staged() as stage:
        stage.start()
        play(stage, arms(stage, 20, 20, (1, 1)))
        label(stage.api, most=1)
        assert told() == ([], 0, 0, [])
        given = {} if then else {"label": 0}
        stage.api.post(
            f"/v1/review/{ask(stage.api)['ticket']}{then}", json=given
        ).raise_for_status()
        labelled, variants, disagreements, _ = told()
        assert len(labelled) == variants == disagreements == (1 if then else 2)


@pytest.mark.parametrize("written", [{}, {"faithful.labels": 0.3}])
@pytest.mark.slow
def test_a_promotion_waits_for_labels_only_if_that_is_written(written):
    tolerances = {"faithful": 0.2, "faithful.low": 0.2, "faithful.missing": 0.2, "errors": 0.2}
    guard = QUICK | {"tolerances": tolerances | {"escalation": 0.2} | written}
    with staged({"guard": guard}) as stage:
        stage.start(weight=0.5)
        play(stage, arms(stage, 400, 400))
        stage.wait(100)
        if written:
            assert (stage.rollout.verdict, stage.rollout.eta) == ("wait", None)
            assert on_labels(stage).blocking
            label(stage.api)
            stage.wait(11)
        said = "100 answers, which rules out that faithful is more" if written else "no answer."
        assert stage.rollout.verdict == "promote"
        assert f"People have checked {said}" in stage.rollout.reason


def test_skipping_the_canarys_answers_earns_it_no_pass():
    rule = PLAN.label_rules[0].model_copy(update={"tolerance": 0.1})

    def state(skipped):
        labels = [ArmLabel("faithful", str(n), arm, 1.0) for n in range(100) for arm in (0, 1)]
        labels += [ArmLabel("faithful", f"s{n}", arm, None) for n in range(40) for arm in skipped]
        return label_evidence(PLAN, labels)[rule.metric].check(PLAN, rule, True).state

    assert [state(arms) for arms in ((), (0, 1), (1,))] == ["pass", "pass", "open"]


def test_a_fooling_canary_is_halted_within_300_labels():
    rng = np.random.default_rng(0)
    assert is_at_most(0.1, lambda _: labels_to_halt(rng, (0.1, 0.45), 300, 30) > 300)


@pytest.mark.slow
def test_an_equal_canary_is_seldom_halted():
    rng = np.random.default_rng(0)
    assert is_at_most(0.05, lambda _: labels_to_halt(rng, (0.5, 0.5), 600, 30) <= 600)
