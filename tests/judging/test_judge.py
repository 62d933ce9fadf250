"""The live judge, in the real service."""

import itertools
import json
import random
from contextlib import contextmanager

import pytest

from antimode import Config
from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.guard.spec import RolloutSpec
from antimode.judging import questions as judging_queue
from antimode.judging.client import OVER_CAP
from antimode.judging.job import EXPIRED
from antimode.judging.questions import QUEUE_FULL
from antimode.judging.tables import Question
from antimode.rubric.judge.criterion import OTHER_MODEL
from antimode.runtime.reports import status_of
from antimode.runtime.service import Service
from tests.runtime.traffic import ARMS, row
from tests.servers.antimode import Antimode
from tests.servers.deployment import Deployment
from tests.servers.server import wait_until

pytestmark = pytest.mark.slow

CLEAN = {"type": "contains", "none": "forbidden", "gate": True}
LOOSE = {"good": 0.3, "good.missing": 0.3, "clean": 0.3, "clean.missing": 0.3}


def settings(judge, judging=None, **criterion):
    return {
        "rubric": {"good": judge.criterion(**{"wait": "5m"} | criterion), "clean": CLEAN},
        "judging": judging,
        "prices": {"judge": {"input": 0, "output": 100}},
        "guard": {
            "interval": "100ms",
            "min_duration": 0,
            "warmup": 0,
            "lateness": "100ms",
            "min_units": 10,
            "tolerances": LOOSE | {"errors": None, "escalation": None},
        },
    }


def pairs(numbers, canary="fine"):
    return [
        {"id": n, "pair": n, "variant": variant, "input": "UNNEEDED", "output": f"{output} PRIVATE"}
        for n in numbers
        for variant, output in (("v1", "fine"), ("v2", canary))
    ]


def judge_status(service):
    return service.get("/v1/status")["judge"]


def wait_for_filing(service, count):
    wait_until(lambda: service.get("/v1/status")["late_scores_filed"] >= count)


def on_disk(service):
    return b"".join(path.read_bytes() for path in service.data_dir.iterdir())


def test_pending_work_survives_a_kill_holds_nothing_up_and_leaves_no_text(judge, start_server):
    service = start_server(Antimode, config=settings(judge, {"concurrency": 2}))
    nameless = [{"variant": "v2", "output": "bad PRIVATE"}] * 2
    service.post("/v1/events", [*pairs(range(5)), *nameless, {"variant": "v2"}])
    wait_until(lambda: judge_status(service)["judged"] == 12)

    judge.gate.clear()
    service.post("/v1/rollouts", ARMS)
    service.post("/v1/events", pairs(range(5, 10), canary="bad forbidden"))
    assert "gate_broken:clean" in service.wait_for_verdict("v2", "revert")["causes"]
    wait_until(lambda: len(judge.calls) == 14 and b"UNNEEDED" not in on_disk(service))
    assert judge_status(service)["waiting"] == 10
    assert b"PRIVATE" in on_disk(service)

    service.restart()
    judge.gate.set()
    wait_for_filing(service, 22)
    service.post("/v1/events", pairs([9, 10]))
    wait_for_filing(service, 24)
    wait_until(lambda: not judge_status(service)["waiting"] and b"PRIVATE" not in on_disk(service))
    assert len(judge.calls) == 24 + 2
    status, found = judge_status(service), row(service, "v2", "good")
    assert (found["n"], found["missing"], found["mean"]) == (13, 1, pytest.approx(6 / 13))
    assert (status["judged"], status["unscored"]) == (24, {"the event has no output": 1})
    # The two that the kill cut short stay charged at the most that they could have cost.
    assert status["spent_usd"] == pytest.approx((24 * 10 + 2 * 512) * 1e-4)
    metrics = wait_until(
        lambda: "judge_scored" in (text := service.api.get("/metrics").text) and text
    )
    assert "antimode_judge_scored_total 24.0" in metrics
    assert "antimode_judge_unscored_total 1.0" in metrics
    assert f"antimode_judge_spent_dollars {status['spent_usd']}" in metrics


def test_replicas_on_kafka_judge_relayed_events_once_under_one_cap(
    judge, tmp_path, kafka_server, redis_server
):
    judge.usage["completion_tokens"] = 512
    config = settings(judge, {"concurrency": 2, "daily_usd": 30.5 * 512e-4}, gate=True)
    with Deployment(tmp_path, kafka_server, redis_server, config) as deployment:
        first, second = deployment.add_replica(), deployment.add_replica()
        first.post("/v1/rollouts", ARMS)
        deployment.produce(pairs(range(10), canary="bad"))
        reverted = second.wait_for_verdict("v2", "revert")
        assert reverted["causes"] == ["gate_broken:good"]
        assert "judged no" in reverted["reason"]
        wait_for_filing(second, 20)
        assert [row(first, arm, "good")["mean"] for arm in ("v1", "v2")] == [1, 0]
        deployment.produce(pairs(range(10, 20)))
        wait_until(lambda: judge_status(first)["unscored"] == {OVER_CAP: 10})
        assert judge_status(second)["over_cap"]
        assert len(judge.calls) == 30
        assert judge.most_at_once <= 2


@contextmanager
def rolling_out(config, folder):
    with Service.embedded(Config.parse(config), folder) as service:
        service.starts.start(RolloutSpec(**ARMS))
        yield service


def send(service, events):
    """Returns once each has been judged or given up on."""

    def dealt_with():
        status = status_of(service).judge
        return status.judged + sum(status.unscored.values())

    before = dealt_with()
    service.ingest.accept([json.dumps(event).encode() for event in events])
    wait_until(lambda: dealt_with() == before + len(events))


def once(service, condition):
    return wait_until(lambda: condition(found := service.rollouts.get("v2")) and found)


def test_judged_scores_revert_and_the_judges_words_are_not_kept(judge, tmp_path):
    numbers = itertools.count()
    with rolling_out(settings(judge, wait="3s"), tmp_path) as service:
        # On a busy machine some scores miss the wait, so traffic goes on until the verdict.
        def reverted(rollout):
            send(service, pairs(itertools.islice(numbers, 2), canary="bad"))
            return rollout.verdict == "revert"

        decision = once(service, reverted)
        assert decision.checks[0].metric == "good"
        assert decision.cases[0].reason == "judged no"
        assert "PRIVATE" not in decision.model_dump_json()


def test_a_change_of_model_stops_the_rollout_and_is_no_evidence(judge, tmp_path):
    config = settings(judge, gate=True)
    with rolling_out(config, tmp_path) as service:
        send(service, pairs([0]))
    judge.model = "judge-2"
    with Service.embedded(Config.parse(config), tmp_path) as service:
        send(service, pairs([1], canary="bad"))
        stopped = once(service, lambda found: found.verdict == "stop")
        assert "rubric" in stopped.causes
        assert "judge-2 in place of judge-1" in stopped.reason
        assert status_of(service).judge.unscored == {OTHER_MODEL.reason: 2}

        service.rollouts.override("v2", "revert", "to start again", "test")
        service.starts.start(RolloutSpec(**ARMS))
        send(service, pairs([2], canary="bad"))
        halted = once(service, lambda found: found.verdict != "wait")
        assert (halted.verdict, halted.causes) == ("revert", ["gate_broken:good"])


def test_a_question_expires_and_a_full_queue_is_shown(judge, tmp_path):
    judge.gate.clear()
    config = settings(judge, {"concurrency": 1, "queue": 6, "overtime": 0}, wait="500ms")
    with Service.embedded(Config.parse(config), tmp_path) as service:
        service.ingest.accept([json.dumps(event).encode() for event in pairs(range(50))])
        wait_until(lambda: EXPIRED in status_of(service).judge.unscored)
        status = wait_until(lambda: (found := status_of(service).judge).waiting <= 1 and found)
        assert status.unscored == {QUEUE_FULL: 94, EXPIRED: 6 - status.waiting}


def test_a_full_queue_does_not_favour_the_arm_that_answers_first(judge):
    config, store = Config.parse(settings(judge, {"queue": 100})), MemoryStore()
    table, rng, let_in = judging_queue.table(config).name, random.Random(0), {"v1": 0, "v2": 0}
    for number in range(2000):
        lot = rng.random()
        for variant in let_in:
            change, question = Change(), Question("good", str(number), variant, 0, lot, "{}")
            let_in[variant] += not judging_queue.enqueue(change, store, config, [question]).total()
            if variant == "v2" and number % 2:
                change.delete(table, store.keys(table)[0])
            store.commit(change)
        assert len(store.keys(table)) <= 100
    assert let_in["v2"] == pytest.approx(let_in["v1"], rel=0.1)
    assert sum(let_in.values()) > 1000
