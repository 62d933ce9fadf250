"""Makes the fixtures in this folder. It needs the source of commit 5433c08, and redis-server.

    git worktree add /tmp/format-2 5433c08
    PYTHONPATH=/tmp/format-2/service python -m tests.state.format_2.capture

Besides the shared scenario's `old` and `new`, the store has these rollouts:

    shadow     in its shadow step
    live       in a live step after a passed shadow step, with messy and unsettled conversations
    worse      stopped for a check that is worse in one slice
    split      stopped for a wrong split, and resumed
    gate       stopped for a gate that the baseline breaks too, and resumed
    shop.argo  under the control of Argo Rollouts
    promoted   by the guard
    reverted   by the guard, on a failed check
"""

import itertools
import tempfile
from pathlib import Path
from unittest import mock

from fastapi.testclient import TestClient

from antimode.backends.redis import RedisStore
from antimode.backends.sqlite.inbox import SqliteInbox
from antimode.backends.sqlite.log import SqliteLog
from antimode.backends.sqlite.store import SqliteStore
from antimode.config import Config
from antimode.runtime.service import Service
from antimode.state.tables import ATTEMPTS, EVIDENCE, FEED, FORMAT
from antimode.web.app import create_app
from antimode.web.settings import ServerSettings
from tests.servers.receiver import HookReceiver
from tests.servers.server import PASSWORD
from tests.state import capturing
from tests.state.format_2 import scenario
from tests.state.format_2.scenario import SETTLED, TOLERANCES, arms, traffic
from tests.state.scenario import CAPTURED, HOUR, PREFIX


class Format2(capturing.Release):
    def __init__(self, service, clock):
        super().__init__(service, clock, scenario.USUAL)
        service._patient = False
        self._numbers = itertools.count()

    def work(self, without):
        for loop in self.service.loops:
            while loop.name not in without and loop.work():
                pass

    def start(self, name, **spec):
        self.post("/v1/rollouts", {"name": name, "tolerances": TOLERANCES} | arms(name) | spec)
        self.step(self.clock() + 5)

    def traffic(self, name, units, **how):
        return traffic(name, itertools.islice(self._numbers, units), self.clock(), **how)

    def settle(self, events, wait=SETTLED):
        self.send(events)
        self.step(self.clock() + 1)
        self.step(self.clock() + wait)

    def send_until(self, action, name, units, **how):
        for _ in range(12):
            self.settle(self.traffic(name, units, **how))
            rollout = self.get(f"/v1/rollouts/{name}")
            if rollout["transitions"][-1]["action"] != "start":
                break
        assert rollout["transitions"][-1]["action"] == action, rollout["reason"]


def finish_two_rollouts(release):
    release.start("promoted", weight=0.5, tolerances={"latency_p95": None, "cost": None})
    release.send_until("promote", "promoted", 120, turns=2)
    release.start("reverted", weight=0.5)
    release.send_until("revert", "reverted", 60, is_bad=lambda event: True)


def stop_three_and_resume_two(release):
    def is_bad(event):
        return event["language"] == "de" and event["latency_ms"] < 1000

    release.start("worse")
    release.send_until("stop", "worse", 40, paired=True, is_bad=is_bad)
    release.start("split", weight=0.1)
    release.send_until("stop", "split", 100)
    release.start("gate", weight=0.5)
    events = release.traffic("gate", 100)
    for n in (0, 2, 4, 11):
        events[n] |= {"safe": 0, "error": False}
    release.settle(events)
    for name in ("split", "gate"):
        release.post(f"/v1/rollouts/{name}/resume", {"reason": "known", "by": "cy"})


def leave_three_running(release):
    release.start("shadow", steps=["shadow", 0.5, 1])
    for _ in range(2):  # Latency and cost count only after the warm-up.
        release.settle(release.traffic("shadow", 60, paired=True))

    for stage in ("start", "step"):
        release.post("/v1/argo", scenario.argo(stage))
    release.step(release.clock() + 5)
    for _ in range(2):
        release.settle(release.traffic("shop.argo", 80))

    release.start("live", steps=["shadow", 0.5, 1])
    release.send_until("step", "live", 200, paired=True)
    release.step(release.clock() + 5)
    for _ in range(2):
        release.settle(release.traffic("live", 100, turns=3))
    events = release.traffic("live", 80, turns=3)
    canary = [event for event in events if event["variant"] == "live-b"]
    canary[90] |= {"latency_ms": 60_000, "error": False}
    canary[99] |= {"cost_usd": 0.15}
    release.settle(events)
    late, reused = canary[0] | {"id": "late", "unit": "late"}, canary[1] | {"helpful": 1}
    # In the canary alone, an answer that the gate cannot read would stop the rollout.
    refused = [{"variant": variant, "scores": "unreadable"} for variant in arms("live").values()]
    assert release.api.post("/v1/events", json=[late, reused, *refused]).json()["rejected"]
    release.step(release.clock() + 1)


def add_recent_events(release):
    rated = [
        {"id": f"r{n}", "unit": f"rater-{n}", "variant": "rated", "input": f"question {n}"}
        | {"good": n % 2}
        for n in range(3)
    ]
    release.settle([*release.traffic("live", 40, turns=3), *rated], wait=2)
    release.settle([scenario.ERROR], wait=1)
    release.post("/v1/scores", {"id": "r0", "scores": {"thumbs": 0}, "comment": "wrong airport"})
    release.step(release.clock() + 1)


def sign_in(service):
    app = create_app(service, ServerSettings(token=PASSWORD))
    browser = TestClient(app, base_url="http://localhost", follow_redirects=False)
    return dict(browser.post("/sign-in", data={"token": PASSWORD}).cookies)


def check_contents(store, answers):
    """What no answer of the API shows, but a migration has to meet."""
    assert FORMAT.read(store) == 2
    rollouts = {rollout.spec.name: rollout for rollout in ATTEMPTS.read(store).values()}
    assert (rollouts["worse"].verdict, rollouts["worse"].causes) == (
        "stop",
        ["worse:good:language=de"],
    )
    for name in ("split", "gate"):
        assert rollouts[name].verdict == "wait"
        assert rollouts[name].accepted == rollouts[name].causes != []
        assert rollouts[name].accepted[0].startswith(name)
    assert rollouts["shadow"].in_shadow and rollouts["shop.argo"].control
    compared = {c["metric"] for c in answers["/v1/rollouts/shadow"]["checks"] if c["interval"]}
    assert {"good", "latency_p50", "cost"} <= compared
    live = rollouts["live"]
    trial = EVIDENCE.read(store)[live.id].trial
    assert (live.verdict, live.step) == ("wait", 1), live.trail[-1].reason
    assert trial.checkpoints.tests and len(trial.totals.keys) and FEED.part(live.id).read(store)
    assert [found.counts[1, 1] for found in trial.runaways.values()] == [1, 1]
    accounts = answers["/v1/rollouts/live"]["canary_events"]
    assert accounts["waiting"] and {"late", "refused", "id_reused"} <= set(accounts["set_aside"])


def capture(redis_url):
    with tempfile.TemporaryDirectory() as temporary, HookReceiver() as receiver:
        folder, clock = Path(temporary), mock.Mock(return_value=CAPTURED - 14 * HOUR)
        if redis_url:
            store = RedisStore(redis_url, PREFIX, clock)
        else:
            store = SqliteStore(folder / "state.sqlite", clock)
        capturing.note_lifetimes(store, ends := {}, clock)
        log = SqliteLog(folder / "log.sqlite", 1 << 26, clock)
        inbox = SqliteInbox(folder / "spans.sqlite", 1 << 26, clock)
        config = Config.parse(scenario.settings(receiver.url, receiver.url))
        release = Format2(Service(config, log, store, None, inbox), clock)
        finish_two_rollouts(release)
        stop_three_and_resume_two(release)
        leave_three_running(release)
        assert clock() < CAPTURED - 6 * HOUR
        capturing.raise_two_alerts(release)
        capturing.end_two_attempts(release, receiver)
        capturing.leave_a_rollout_running(release)
        add_recent_events(release)
        capturing.leave_work_under_way(release)
        answers = {path: release.get(path) for path in scenario.READS}
        answers["cookies"] = sign_in(release.service)
        check_contents(store, answers)
        release.service.close()
        capturing.pack(folder, answers, redis_url, ends, beside=__file__)


if __name__ == "__main__":
    capturing.on_both_backends(capture)
