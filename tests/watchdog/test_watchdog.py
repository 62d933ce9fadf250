"""The service's alerts on itself, on a clock of the test's own."""

import copy
import gzip
import json
from contextlib import closing, suppress
from functools import partial

import pytest
from fastapi.testclient import TestClient

from antimode import Config
from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.errors import UnavailableError
from antimode.guard.spec import RolloutSpec
from antimode.rollouts import store as rollouts
from antimode.runtime.duties import Duties, roles_in
from antimode.runtime.reports import status_of
from antimode.runtime.service import Service
from antimode.state.tables import ATTEMPTS, RUNNING
from antimode.web.app import create_app
from antimode.web.settings import ServerSettings
from tests.servers.server import wait_until
from tests.stage import START, UnkeyedLog

EVENTS = ["stop", "revert", "alert", "resolved"]


class Failing(MemoryStore):
    trouble = None

    def commit(self, change):
        if self.trouble:
            raise UnavailableError(self.trouble)
        return super().commit(change)


class Replicas:
    """Two, on one store and one log. Loops named in `stuck` do not run, and others may fail."""

    def __init__(self, receiver, hook=None, criterion=None):
        hooks = [{"type": "webhook", "url": receiver.url, **(hook or {"events": EVENTS})}]
        self.config = Config.parse(
            {"rubric": {"good": criterion or {"type": "provided"}}, "hooks": hooks}
        )
        self.now, self.stuck, self.receiver = START, (), receiver
        self.store = Failing(lambda: self.now)
        self.log = UnkeyedLog(1, self.store.now)
        self.restart()
        self.services[0].starts.start(RolloutSpec(name="r", baseline="old", canary="new"))
        self.wait(2)

    def restart(self):
        self.services = [Service(self.config, self.log, self.store) for _ in range(2)]
        app = create_app(self.services[1], ServerSettings())
        self.api = TestClient(app, base_url="http://localhost")

    def wait(self, seconds, step=2):
        for _ in range(seconds // step):
            self.now += step
            for service in self.services:
                service._patient = False
                for loop in service.loops:
                    with suppress(UnavailableError):
                        while loop.name not in self.stuck and loop.work():
                            pass

    def told(self):
        """Each message once, however many replicas sent it."""
        messages = {request.json["id"]: request.json for request in self.receiver.requests}
        return [m.get("verdict") or (m["type"], m["labels"]["metric"]) for m in messages.values()]

    @property
    def rollout(self):
        return self.api.get("/v1/rollouts/r").json()

    @property
    def alerts(self):
        return self.api.get("/v1/alerts").json()["alerts"]


@pytest.fixture
def replicas(hook_receiver):
    return Replicas(hook_receiver)


@pytest.mark.parametrize(("loop", "cause"), [("the worker", "backlog"), ("the guard", "guard")])
def test_a_stalled_loop_is_announced_once_and_stops_the_rollout(replicas, loop, cause):
    replicas.stuck = [loop]
    replicas.wait(24)
    assert (replicas.told(), replicas.rollout["verdict"]) == ([], "wait")
    replicas.wait(20)
    assert sorted(replicas.told(), key=str) == [("alert.firing", cause), "stop"]
    assert len(replicas.receiver.requests) == 2
    assert [r.interruption for r in replicas.services[0].rollouts.running()] == ["lasting"]
    assert [entry["causes"] for entry in replicas.rollout["transitions"]] == [[], [cause]]
    [alert] = replicas.alerts
    for path in ("/", f"/alerts/{alert['id']}"):
        assert alert["summary"][:9] in replicas.api.get(path).text
    assert "Check the sender" not in replicas.api.get(f"/alerts/{alert['id']}").text

    replicas.api.post("/v1/rollouts/r/resume", json={"reason": "I am watching"})
    replicas.wait(10)
    replicas.stuck = ()
    replicas.wait(10)
    assert (replicas.told()[2:], replicas.rollout["verdict"]) == (
        [("alert.resolved", cause)],
        "wait",
    )


def test_a_deadline_passes_while_scoring_is_stalled(replicas):
    spec = {"name": "soon", "baseline": "old", "canary": "next", "deadline": "10s"}
    replicas.api.post("/v1/rollouts", json=spec).raise_for_status()
    replicas.stuck = ["the worker"]
    replicas.wait(14)
    assert replicas.api.get("/v1/rollouts/soon").json()["causes"] == ["deadline"]
    assert replicas.told() == ["stop"]


def test_a_rollout_that_starts_before_the_worker_says_that_it_is_behind(replicas):
    replicas.store.close()
    replicas.stuck = ["the worker"]
    replicas.restart()
    replicas.api.post("/v1/rollouts", json={"name": "r", "baseline": "old", "canary": "new"})
    replicas.wait(4)
    assert "still behind the log" in replicas.rollout["reason"]


def test_a_backlog_of_late_scores_is_a_backlog(replicas):
    replicas.stuck = ["late scores"]
    replicas.api.post("/v1/scores", json={"id": 1, "variant": "new", "scores": {"good": 0}})
    replicas.wait(40)
    assert replicas.api.get("/v1/status").json()["lag_seconds"] > 30
    assert replicas.rollout["verdict"] == "stop"


def test_a_suspended_process_and_a_short_stall_raise_nothing(replicas):
    replicas.stuck = ["the worker", "the guard"]
    replicas.wait(3600, step=3600)
    replicas.wait(8)
    replicas.stuck = ()
    replicas.wait(60)
    assert (replicas.told(), replicas.rollout["verdict"]) == ([], "wait")


def test_a_failing_loop_is_announced_and_can_be_accepted(replicas):
    [alerting] = [loop for loop in replicas.services[0].loops if loop.name == "alerting"]
    alerting.trouble = "KeyError"
    replicas.wait(50)
    [alert] = replicas.alerts
    assert "Alerting: KeyError" in alert["summary"]
    accepted = replicas.api.post(f"/v1/alerts/{alert['id']}/accept", json={"reason": "known"})
    assert accepted.json()["state"] == "resolved"
    replicas.wait(60)
    assert replicas.told() == [("alert.firing", "loop"), ("alert.resolved", "loop")]


def test_a_store_that_is_away_is_announced_without_it(replicas):
    for spell in (1, 2):
        replicas.store.trouble = "the disk is full"
        replicas.wait(36)
        assert "the disk is full" in replicas.alerts[0]["summary"]
        replicas.store.trouble = None
        replicas.wait(20)
        assert replicas.told() == [("alert.firing", "store"), ("alert.resolved", "store")] * spell
        assert [alert["state"] for alert in replicas.alerts] == ["resolved"] * spell
    assert replicas.rollout["verdict"] == "wait"


def test_a_rollout_that_the_store_lost_comes_back_stopped(replicas):
    replicas.store.close()
    replicas.wait(10)
    assert sorted(replicas.told(), key=str) == [("alert.firing", "loss"), "stop"]
    assert len(replicas.receiver.requests) == 2
    assert [entry["causes"] for entry in replicas.rollout["transitions"]] == [[], ["loss"]]
    assert "store lost" in replicas.rollout["reason"]
    replicas.api.post("/v1/rollouts/r/revert", json={"reason": "to start again"})
    replicas.wait(4)
    assert replicas.rollout["verdict"] == "revert"


def test_a_rollout_that_alone_was_lost_is_held_for_good(replicas):
    identity = replicas.rollout["id"]
    replicas.store.commit(Change(writes={(t, identity): None for t in (ATTEMPTS.name, RUNNING)}))
    replicas.wait(20)
    assert (replicas.rollout["causes"], replicas.rollout["needs_new_attempt"]) == (["loss"], True)
    replicas.api.post("/v1/rollouts/r/resume", json={"reason": "go on"}).raise_for_status()
    replicas.wait(30)
    assert (replicas.rollout["verdict"], replicas.rollout["causes"]) == ("wait", ["loss"])
    assert len(replicas.rollout["holds"]) == 1
    assert replicas.api.post("/v1/rollouts/r/restart").json()["causes"] == []


def test_a_revert_that_the_store_lost_comes_back_and_reaches_only_hooks_that_missed_it(replicas):
    revert = partial(replicas.api.post, json={"reason": "bad"})
    revert("/v1/rollouts/r/revert")
    replicas.services[0].starts.start(RolloutSpec(name="next", baseline="old", canary="newer"))
    replicas.wait(4)
    replicas.stuck = [loop.name for loop in replicas.services[0].loops if "hook" in loop.name]
    revert("/v1/rollouts/next/revert")
    replicas.wait(4)
    replicas.store.close()
    replicas.wait(2)
    replicas.stuck = ()
    replicas.wait(10)
    told = [request.json for request in replicas.receiver.requests]
    assert [message["rollout"] for message in told if "verdict" in message] == ["r", "next"]
    assert replicas.rollout["verdict"] == "revert"


@pytest.mark.parametrize("verdict", ["revert", "stop"])
def test_a_store_that_goes_back_reopens_no_rollout_and_reuses_no_id(replicas, verdict):
    before = copy.deepcopy({k: v for k, v in vars(replicas.store).items() if isinstance(v, dict)})
    replicas.api.post(f"/v1/rollouts/r/{verdict}", json={"reason": "bad"})
    replicas.wait(4)
    vars(replicas.store).update(before)
    replicas.wait(4)
    again = replicas.api.post("/v1/rollouts/r/revert", json={"reason": "worse"})
    assert again.status_code == (409 if verdict == "revert" else 200)
    replicas.wait(4)
    verdicts = [told for told in replicas.told() if isinstance(told, str)]
    assert verdicts == (["revert"] if verdict == "revert" else ["stop", "revert"])


def test_attempts_that_make_way_for_newer_ones_are_no_loss(replicas, monkeypatch):
    monkeypatch.setattr(rollouts, "MAX_ATTEMPTS", 2)
    for name in ("r", "second", "third"):
        replicas.api.post(f"/v1/rollouts/{name}/revert", json={"reason": "bad"})
        replicas.wait(2)
        then = {"r": "second", "second": "third"}.get(name, "last")
        replicas.api.post("/v1/rollouts", json={"name": then, "baseline": "a", "canary": "b"})
        replicas.wait(2)
    assert (replicas.api.get("/v1/rollouts/r").status_code, replicas.alerts) == (404, [])


def test_a_rollout_that_falls_off_the_list_of_running_ones_is_stopped(replicas):
    replicas.store.commit(Change(writes={(RUNNING, replicas.rollout["id"]): None}))
    replicas.wait(6)
    assert sorted(replicas.told(), key=str) == [("alert.firing", "loss"), "stop"]


@pytest.mark.parametrize(("roles", "verdict"), [("worker", "stop"), ("api jobs", "wait")])
def test_a_worker_that_lacks_a_topic_stops_the_rollout(replicas, roles, verdict):
    backends = replicas.config, replicas.log, replicas.store
    replicas.services = [Service(*backends, duties=Duties(roles_in(roles)))]
    replicas.log.topics = ["theirs"]
    replicas.services.append(Service(*backends))
    replicas.wait(16)
    assert replicas.rollout["verdict"] == verdict
    assert replicas.rollout["transitions"][-1]["causes"] == ["replicas"] * (verdict == "stop")
    assert ("topic theirs" in replicas.rollout["reason"]) == (verdict == "stop")


def test_a_hook_that_a_replica_lacks_is_told_so_once_a_deploy_would_be_over(replicas):
    without = Config.parse({"rubric": {"good": {"type": "provided"}}})
    replicas.services[0] = Service(without, replicas.log, replicas.store)
    replicas.wait(100, step=4)
    assert replicas.told() == []
    replicas.wait(40, step=4)
    assert replicas.told() == [("alert.firing", "replicas")]


@pytest.mark.parametrize(
    ("criterion", "scored_of_five", "told"),
    [
        ({"type": "contains", "none": ["x"], "gate": True}, 5, True),
        ({"type": "provided", "gate": True, "wait": "30s"}, 5, True),
        ({"type": "contains", "none": ["x"]}, 5, False),
        ({"type": "provided", "gate": True}, 0, False),
    ],
)
def test_a_gate_that_scores_neither_arm_is_announced_unless_it_seldom_did(
    hook_receiver, criterion, scored_of_five, told
):
    replicas, read = Replicas(hook_receiver, criterion=criterion), {"output": "fine", "good": 1}
    for number in range(30):
        scored = max(scored_of_five, number == 4) * (number < 5)
        answers = [read] * scored + [{}] * (5 - scored)
        events = [answer | {"variant": arm} for answer in answers for arm in ("old", "new")]
        replicas.api.post("/v1/events", json=events)
        replicas.wait(8, step=4)
        assert number > 5 or ("alert.firing", "unscored") not in replicas.told()
    assert (("alert.firing", "unscored") in replicas.told()) == told


def test_a_long_rollout_is_not_forgotten_as_soon_as_it_ends(replicas, monkeypatch):
    monkeypatch.setattr(rollouts, "MAX_ATTEMPTS", 2)
    for started, ended in (("short", "short"), (None, "r"), ("next", None)):
        if started:
            replicas.api.post(
                "/v1/rollouts", json={"name": started, "baseline": "a", "canary": "b"}
            )
        if ended:
            replicas.api.post(f"/v1/rollouts/{ended}/revert", json={"reason": "bad"})
        replicas.wait(2)
    assert (replicas.rollout["verdict"], replicas.alerts) == ("revert", [])


def test_a_time_with_no_replica_is_announced_afterwards(replicas):
    replicas.now += 600
    replicas.restart()
    replicas.wait(10)
    assert replicas.told() == [("alert.firing", "downtime")]
    assert " 10m" in replicas.alerts[0]["summary"]


def test_refused_exports_are_counted_shown_and_announced(replicas):
    for _ in range(2):
        replicas.api.post("/v1/traces", content=b"{}", headers={"Content-Type": "text/plain"})
    replicas.api.post("/v1/events", content=b"{}", headers={"Content-Encoding": "br"})
    replicas.wait(4)
    assert replicas.api.get("/v1/status").json()["refused"] == [
        {"route": "/v1/events", "status": 415, "count": 1},
        {"route": "/v1/traces", "status": 415, "count": 2},
    ]
    assert replicas.told() == [("alert.firing", "refusals")]


def test_an_export_too_large_to_read_stops_the_rollout(replicas):
    body, headers = gzip.compress(b" " * (49 << 20), 1), {"Content-Type": "application/json"}
    headers["Content-Encoding"] = "gzip"
    assert replicas.api.post("/v1/traces", content=body, headers=headers).status_code == 413
    replicas.wait(4)
    assert sorted(replicas.told(), key=str) == [("alert.firing", "refusals"), "stop"]


def test_scores_that_meet_no_event_are_shown_with_the_likely_cause(replicas):
    def unmatched():
        replicas.wait(2)
        status = replicas.api.get("/v1/status").json()
        causes = {s["id"]: s["likely_cause"] for s in status["recent_unmatched_scores"]}
        assert len(causes) == status["late_scores_unmatched"]
        return causes

    replicas.api.post("/v1/events", json=[{"id": name, "variant": "new"} for name in "ab"])
    replicas.wait(2)
    named = [("a", "new"), ("b", "old"), ("c", "new"), ("d", "nwe")]
    scores = [{"id": name, "variant": variant, "scores": {"good": 1}} for name, variant in named]
    replicas.api.post("/v1/scores", json=scores)
    causes = unmatched()
    assert causes.keys() == {"b", "c", "d"}
    assert "the event with this id has new" in causes["b"]
    assert "has this id" in causes["c"]
    assert "no recent event has the variant nwe" in causes["d"]
    replicas.api.post("/v1/events", json={"id": "c", "variant": "new"})
    assert unmatched().keys() == {"b", "d"}


def test_a_gate_behind_poison_reverts_and_a_hung_scorer_does_not_hold_up_a_shutdown(tmp_path):
    (tmp_path / "own.py").write_text(
        "import os, time\ndef score(output):\n"
        "    if output == 'exit': os._exit(1)\n"
        f"    if output == 'hang': open({str(tmp_path / 'hung')!r}, 'w'); time.sleep(600)\n"
        "    return 1"
    )
    rubric = {
        "own": {"type": "python", "function": "own:score", "timeout": "10m"},
        "clean": {"type": "contains", "none": "forbidden", "gate": True},
    }
    config = Config.parse({"rubric": rubric}, tmp_path)
    with Service.embedded(config, tmp_path) as service:

        def send(*outputs):
            service.ingest.accept(
                json.dumps({"variant": "b", "output": o}).encode() for o in outputs
            )

        service.starts.start(RolloutSpec(name="r", baseline="a", canary="b"))
        send("exit", "forbidden")
        wait_until(lambda: service.rollouts.get("r").verdict == "revert")
        send("hang")
        wait_until((tmp_path / "hung").exists)
    with closing(Service.embedded(config, tmp_path)) as service:
        status = status_of(service)
        assert (status.counted, status.unscored, status.backlog) == (2, 1, 1)


@pytest.mark.parametrize(
    ("trouble", "hook", "told"),
    [
        ("store", {"name": "default"}, [("alert.firing", "store")]),
        ("backlog", {"name": "default"}, ["stop"]),
        ("store", {"events": ["revert"]}, []),
        ("store", {"rollouts": "other-*"}, []),
        ("backlog", {"rollouts": "other-*"}, []),
        ("backlog", {"rollouts": ["other", "r*"]}, ["stop"]),
    ],
)
def test_a_webhook_hears_once_that_its_rollout_is_unguarded(hook_receiver, trouble, hook, told):
    replicas = Replicas(hook_receiver, hook)
    if trouble == "store":
        replicas.store.trouble = "the disk is full"
    else:
        replicas.stuck = ["the worker"]
    replicas.wait(44, step=4)
    assert replicas.told() == told


def test_with_no_rollout_running_a_default_webhook_is_left_alone(hook_receiver):
    """It may roll back on any call."""
    replicas = Replicas(hook_receiver, {"name": "default"})
    replicas.services[0].rollouts.override("r", "revert", "done", "me")
    replicas.wait(2)
    replicas.store.trouble = "the disk is full"
    replicas.wait(44, step=4)
    assert replicas.told() == ["revert"]


def test_every_rollout_hears_of_a_dead_scorer(hook_receiver):
    replicas = Replicas(hook_receiver, criterion={"type": "provided", "gate": True})
    replicas.api.post("/v1/rollouts", json={"name": "second", "baseline": "a", "canary": "b"})
    for number in range(30):
        answer = {"good": 1} if number < 5 else {}
        events = [answer | {"variant": arm} for arm in ("old", "new", "a", "b")] * 5
        replicas.api.post("/v1/events", json=events)
        replicas.wait(8, step=4)
    told = [request.json["data"] for request in hook_receiver.requests]
    summaries = [alert["summary"] for alert in told if alert.get("metric") == "unscored"]
    assert sorted(summary.split(" in ")[1].split(".")[0] for summary in summaries) == [
        "r",
        "second",
    ]
