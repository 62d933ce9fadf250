"""Users' feedback and shadow steps, through the service on a clock of the test's own."""

import json
import math
import random

import pytest

from antimode.config import Config
from antimode.examples.example import Remark, StoredExample
from antimode.examples.sample import read_sample
from antimode.examples.store import ExampleIndex
from antimode.runtime.reports import profile_of, status_of
from tests.guard.support import GOOD, check
from tests.rollouts.test_promotion import configured
from tests.stage import Stage

THUMBS = GOOD | {"thumbs": {"type": "feedback"}}


def vote(stage, *votes):
    receipt = stage.service.ingest.accept_scores(json.dumps(v).encode() for v in votes)
    assert not receipt.rejected
    stage.wait(1)


def figures(stage, metric="thumbs"):
    rows = profile_of(stage.service, 7200, slice="all", metric=metric).rows
    return {row.variant: (row.n, row.missing, row.mean) for row in rows if row.n or row.missing}


def serve(stage, minutes, liked=(0.8, 0.8), voting=0.05, good=1):
    """As an application would: it follows the rollout, and votes come five minutes late."""
    draw, votes = random.Random(stage.now), []
    for _ in range(0, minutes, 5):
        rollout, events = stage.service.rollouts.latest("r"), []
        stage.now += 300
        stage.service.ingest.accept_scores(json.dumps(vote).encode() for vote in votes)
        votes = []
        for n in range(900):
            event = {"id": f"{stage.now}/{n}", "time": stage.now - 300 + n / 3, "good": 1}
            canary = draw.random() < rollout.weight
            event |= {"pair": event["id"]} if rollout.mirroring else {}
            events.append(
                event | ({"variant": "new", "good": good} if canary else {"variant": "old"})
            )
            if draw.random() < rollout.mirroring:
                events.append(event | {"variant": "new", "good": good})
            if draw.random() < voting:
                votes.append(
                    {"id": event["id"], "scores": {"thumbs": int(draw.random() < liked[canary])}}
                )
        stage.send(events)
        stage.wait(0)
        if stage.rollout.verdict != "wait":
            break
    return stage.rollout


@pytest.mark.parametrize(
    ("liked", "tolerances", "verdicts"),
    [
        ((0.8, 0.8), {}, {"promote"}),
        ((0.8, 0.8), {"thumbs": 0.03}, {"wait"}),
        ((0.9, 0.1), {}, {"stop", "revert"}),
    ],
)
def test_feedback_can_halt_and_is_waited_for_only_if_written(liked, tolerances, verdicts):
    stage = Stage(configured(THUMBS))
    stage.start(weight=0.5, tolerances=tolerances)
    rollout = serve(stage, 50, liked)
    assert rollout.verdict in verdicts
    assert rollout.manifest.tolerances == tolerances
    assert check(rollout, "thumbs").n_canary > 5


@pytest.mark.parametrize("vote_first", [False, True])
def test_a_vote_needs_only_an_id_or_a_unit_and_goes_to_the_answer_that_was_seen(vote_first):
    stage = Stage(configured(THUMBS))
    events = [
        {"id": "a", "variant": "old"},
        {"id": "a", "variant": "new", "shadow": True},
        *({"id": "both", "variant": variant} for variant in ("old", "new")),
        *({"unit": "chat", "variant": "new", "time": stage.now - age} for age in (2, 1)),
    ]
    votes = [
        {"id": "a", "scores": {"thumbs": 1}},
        {"id": "both", "scores": {"thumbs": 1}},
        {"unit": "chat", "scores": {"thumbs": 0}, "escalated": True},
    ]
    for step in (votes, events) if vote_first else (events, votes):
        if step is votes:
            vote(stage, *votes)
        else:
            stage.send(events)
            stage.wait(1)
    assert figures(stage) == {"old": (1, 0, 1), "new": (1, 0, 0)}
    assert figures(stage, "escalation")["new"] == (3, 0, pytest.approx(1 / 3))
    status = status_of(stage.service)
    assert (status.late_scores, status.late_scores_filed) == (4, 3)


@pytest.mark.parametrize("name", [{"id": "a"}, {"unit": "chat"}])
def test_a_changed_vote_replaces_the_earlier_one_until_it_has_settled(name):
    stage = Stage(configured(THUMBS))
    stage.start()
    stage.send(
        {"id": n, "unit": u, "variant": v, "good": 1}
        for n, u, v in (("a", "chat", "new"), ("b", "b", "old"))
    )
    stage.wait(1)
    vote(stage, name | {"scores": {"thumbs": 1}}, {"id": "b", "scores": {"thumbs": 1}})
    stage.send([{"id": "next", "unit": "chat", "variant": "new", "good": 1}])
    vote(stage, name | {"scores": {"thumbs": 0}})
    stage.wait(1200)
    vote(stage, name | {"scores": {"thumbs": 1}})
    assert figures(stage)["new"] == (1, 0, 0)
    assert check(stage.rollout, "thumbs").canary == 0


def test_a_bad_canary_is_reverted_in_its_shadow_step_and_pages_nobody():
    stage = Stage(configured(THUMBS | {"safe": {"type": "provided"}}))
    stage.start(steps=["shadow", "5%", 1], mirror="50%")
    assert (stage.rollout.weight, stage.rollout.mirroring) == (0, 0.5)
    assert serve(stage, 10, good=0).verdict == "revert"
    assert set(figures(stage, "good")) == {"old", "new (shadow)"}
    stage.wait(1800)
    assert [alert.variant for alert in stage.service.alerts.all() if alert.variant != "old"] == []


def test_a_good_canary_passes_its_shadow_step_without_feedback_and_then_needs_users():
    stage = Stage(configured(THUMBS))
    stage.start(steps=["shadow", 0.5, 1], mirror=0.5, tolerances={"thumbs": 0.5, "cost": "off"})
    rollout = serve(stage, 120)
    assert [t.action for t in rollout.transitions] == ["start", "step", "promote"]
    stepped, promoted = (t.time.timestamp() for t in rollout.transitions[1:])
    assert promoted - stepped >= 1800
    assert check(rollout, "thumbs").state == "pass"


def late_values(stage, name):
    """By event, what the example and the sample hold for that criterion."""
    store, config = stage.service.store, stage.service.config
    index = ExampleIndex(store, config, stage.now)
    examples = {(e.id, e.variant): e.scores.get(name) for e in index.read(index.entries)}
    column = [scale.name for scale in config.criteria.scales].index(name)
    sample = read_sample(store, config.model_copy(update={"examples": None}), 0, stage.now + 1)
    values = {(e.id, e.variant): e.values[column] for e in sample}
    return examples, {key: value if math.isfinite(value) else None for key, value in values.items()}


@pytest.mark.parametrize(("kind", "counted"), [("provided", 0), ("feedback", 1)])
def test_a_late_score_counts_only_where_its_event_came_without_one(kind, counted):
    rubric = {"late": {"type": kind, "when": {"plan": "pro"}}}
    stage = Stage(Config.parse({"rubric": rubric, "examples": {}}))
    events = {"lacks": {"plan": "pro"}, "own": {"plan": "pro", "late": 0.5}, "other": {"plan": "x"}}
    stage.send({"id": name, "variant": "v", "output": "Hi"} | own for name, own in events.items())
    stage.wait(1)
    for value in (0, 1):
        vote(stage, *({"id": name, "scores": {"late": value}} for name in events))

    expected = {("lacks", "v"): counted, ("own", "v"): 0.5, ("other", "v"): None}
    assert late_values(stage, "late") == (expected, expected)
    assert figures(stage, "late") == {"v": (2, 0, (counted + 0.5) / 2)}


def test_a_score_without_a_variant_is_not_for_the_shadow_answer():
    stage = Stage(Config.parse({"rubric": GOOD, "examples": {}}))
    request = {"id": "a", "pair": "a", "output": "Hi"}
    stage.send([request | {"variant": "old"}, request | {"variant": "new", "shadow": True}])
    stage.wait(1)
    vote(stage, {"id": "a", "scores": {"good": 0}})

    expected = {("a", "old"): 0, ("a", "new"): None}
    assert late_values(stage, "good") == (expected, expected)
    assert {variant for variant, (n, *_) in figures(stage, "good").items() if n} == {"old"}


def test_an_example_from_format_2_takes_votes_but_no_score_that_did_not_apply():
    example = StoredExample(id="a", time=0, variant="v", scores={"good": None})
    scores = {"good": 1, "thumbs": 1, "skipped": 1}
    example.add(Remark(variant=None, scores=scores, votes=["thumbs"]))
    example.add(Remark(variant=None, scores=dict.fromkeys(scores, 0), votes=["thumbs"]))
    assert example.scores == {"good": 1, "thumbs": 0}
