import time

from tests.runtime.traffic import ARMS, CONFIG, pairs, row
from tests.servers.server import wait_until

RUBRIC = {
    "good": {"type": "provided"},
    "helpful": {"type": "provided", "range": [1, 5], "wait": "8s"},
}


def scores(events, value):
    return [
        {"id": e["id"], "variant": e["variant"], "scores": {"helpful": value(e)}} for e in events
    ]


def wait_for_filing(service, count):
    wait_until(lambda: service.get("/v1/status")["late_scores_filed"] >= count)


def test_a_late_score_counts_once_under_its_requests_time_whichever_comes_first(serve):
    service = serve(CONFIG | {"rubric": RUBRIC})
    old = pairs(20, time=time.time() - 1800, unit="one conversation")
    service.post("/v1/scores", scores(old[:10], lambda _: 5))
    service.post("/v1/events", old)
    service.wait_for_count(40)
    service.post("/v1/scores", scores(old[10:30], lambda _: 2))
    wait_for_filing(service, 30)
    service.restart()
    service.post("/v1/scores", scores(old[:32], lambda _: 1))
    wait_until(lambda: service.get("/v1/status")["late_scores"] == 62)

    for name in ("all", "language=en"):
        found = row(service, "v2", "helpful", name)
        assert (found["n"], found["missing"]) == (16, 4)
        assert found["mean"] == (5 * 5 + 10 * 2 + 1) / 16
    assert row(service, "v2", "helpful", window="10m") == {}
    assert service.get("/v1/status")["late_scores_filed"] == 32


def test_bad_late_scores_are_returned_with_their_reasons(serve):
    service = serve(CONFIG | {"rubric": RUBRIC})
    given = [{"helpful": 9}, {"helpfull": 3}, {"helpful": "great"}, {}, {"helpful": 3}]
    receipt = service.post("/v1/scores", [{"id": 1, "scores": s} for s in given] + [{"scores": {}}])
    assert receipt["accepted"] == 1
    assert [rejection["reason"] for rejection in receipt["rejected"]] == [
        "scores.helpful: outside 1 to 5",
        "scores.helpfull: not a criterion that takes late scores; did you mean 'helpful'?",
        "scores.helpful: not a number",
        "scores: there is no score in it",
        "id: a late score needs the id of its event, or its unit",
    ]


def test_late_scores_are_evidence_and_hold_up_no_other_criterion(serve):
    service = serve(CONFIG | {"rubric": RUBRIC})
    service.post("/v1/rollouts", ARMS)
    events = pairs(300)
    service.post("/v1/events", events)
    wait_until(lambda: service.get("/v1/rollouts/v2")["canary_units"] == 300)
    service.post("/v1/scores", scores(events, lambda e: 5 if e["variant"] == "v1" else 2))

    rollout = service.wait_for_verdict("v2", "revert", "stop", "promote")
    assert rollout["verdict"] == "revert"
    worst = rollout["checks"][0]
    assert (worst["metric"], worst["baseline"], worst["canary"]) == ("helpful", 5, 2)
    assert rollout["cases"][0]["reason"] == "provided after the event"


def test_a_late_gate_violation_reverts_only_the_attempt_that_served_it(serve):
    service = serve(CONFIG | {"rubric": {"helpful": {"type": "provided", "gate": True}}})
    service.post("/v1/events", pairs(1))
    service.wait_for_count(2)
    service.post("/v1/rollouts", ARMS)
    service.post("/v1/events", pairs(1, start=1))
    service.post("/v1/scores", {"id": 0, "variant": "v2", "scores": {"helpful": 0}})
    wait_until(lambda: service.get("/v1/rollouts/v2")["canary_units"] == 1)
    assert service.get("/v1/rollouts/v2")["verdict"] == "wait"

    service.post("/v1/scores", {"id": 1, "variant": "v2", "scores": {"helpful": 0}})
    reverted = service.wait_for_verdict("v2", "revert")
    assert reverted["causes"] == ["gate_broken:helpful"]
    assert "event 1" in reverted["reason"]


def test_a_score_that_comes_before_its_event_is_still_named(serve):
    service = serve(CONFIG | {"rubric": {"helpful": {"type": "provided", "gate": True}}})
    service.post("/v1/rollouts", ARMS)
    service.post("/v1/scores", {"id": 0, "variant": "v2", "scores": {"helpful": 0}})
    wait_until(lambda: service.get("/v1/status")["late_scores"])
    service.post("/v1/events", pairs(1))
    reverted = service.wait_for_verdict("v2", "revert")
    assert reverted["causes"] == ["gate_broken:helpful"]
    assert "event 0" in reverted["reason"]
