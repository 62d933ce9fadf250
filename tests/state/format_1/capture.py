"""Makes the fixtures in this folder. It needs the source of commit 6e73bc4, and redis-server.

    git worktree add /tmp/format-1 6e73bc4
    PYTHONPATH=/tmp/format-1/service python -m tests.state.format_1.capture

Each archive holds a data folder and `answers.json`, which is what that commit's API said of it.
In the one for Redis, `redis.json` has every hash with its lifetime, in place of `state.sqlite`.
"""

import base64
import json
import math
import random
import tarfile
import tempfile
import time
from pathlib import Path
from unittest import mock

import redis
from fastapi.testclient import TestClient

from antimode.config import Config
from antimode.web.app import create_app
from antimode.web.settings import ServerSettings
from tests.events.otlp import spans
from tests.servers.receiver import HookReceiver
from tests.servers.redis import Redis
from tests.state.format_1.scenario import CAPTURED, HOUR, PREFIX, READS, conversations, settings


class Release:
    """The service without its threads, on a clock that moves only when told to."""

    def __init__(self, service, clock):
        self.service, self.clock = service, clock
        self.api = TestClient(create_app(service, ServerSettings()), base_url="http://localhost")

    def post(self, path, body):
        response = self.api.post(path, json=body)
        assert response.is_success, response.text
        assert not response.json().get("rejected")

    def step(self, until, without=()):
        self.clock.return_value = until
        for _ in range(3):
            for loop in (*self.service._loops, *self.service._dispatcher._senders):
                if loop.name not in ("the judge", *without):
                    loop._work()


def raise_two_alerts(release):
    draw = random.Random(1).random
    for hours_ago, passing in ((6, 0.97), (5, 0.97), (4, 0.97), (3, 0.97), (2, 0.5), (1, 0.5)):
        end = CAPTURED - (hours_ago - 1) * HOUR - 1500
        events = [
            {"id": f"{hours_ago}-{n}", "time": end - 100 - 900 * (n % 4), "variant": variant}
            | {"good": int(draw() < passing), "helpful": 4, "language": ["en", "de"][n // 4 % 2]}
            for variant in ("chat", "search")
            for n in range(200)
        ]
        release.clock.return_value = end
        release.post("/v1/events", events)
        release.step(end + 20)
    alerts = {alert["variant"]: alert for alert in release.api.get("/v1/alerts").json()["alerts"]}
    assert len(alerts) == 2, alerts
    release.post(f"/v1/alerts/{alerts['search']['id']}/accept", {"reason": "known", "by": "ann"})
    period = {"start": CAPTURED - 7 * HOUR, "end": CAPTURED - 3 * HOUR}
    release.post("/v1/references/pin", {"variant": "v1", "of": "chat", **period})


def end_two_attempts(release, receiver):
    now, arms = CAPTURED - 1400, {"name": "old", "baseline": "a", "canary": "b"}
    release.step(now)
    release.post("/v1/rollouts", arms)
    for action in ("stop", "resume", "promote"):
        release.step(now := now + 5)
        release.post(f"/v1/rollouts/old/{action}", {"reason": f"to {action}", "by": "bo"})
    release.step(now := now + 5)
    release.post("/v1/rollouts", arms | {"variants": {"b": {"prompt": "second try"}}})
    release.step(now := now + 5)
    receiver.status = 503
    halves = (("a", 1), ("b", 0))
    pairs = [{"id": n, "pair": n, "variant": v, "good": g} for n in range(60) for v, g in halves]
    release.post("/v1/events", pairs)
    release.step(now + 100)


def leave_work_under_way(release):
    def scores(events):
        return [{"id": e["id"], "variant": e["variant"], "scores": {"helpful": 4}} for e in events]

    release.step(CAPTURED - 1200)
    arms = {"name": "new", "baseline": "v1", "canary": "v2", "steps": [0.5, 1]}
    release.post("/v1/rollouts", arms)
    for first, now in ((0, CAPTURED - 1100), (80, CAPTURED - 30)):
        release.step(now)
        events = conversations(range(first, first + 80), now)
        release.post("/v1/events", events)
        release.step(now + 1)
        # Of the unsettled events, the last 40 are left to wait for their scores.
        release.post("/v1/scores", scores(events[: 80 if first else None]))
        release.step(now + 2)

    release.post("/v1/scores", scores([{"id": "early", "variant": "side"}]))
    asked = [{"id": f"q{n}", "variant": "side", "output": f"answer {n}"} for n in range(3)]
    release.post("/v1/events", asked)
    at = int(CAPTURED) - 28
    child = spans.span(7, 2, spans.chat("waiting", response="r7"), parent=1, at=at)
    release.post("/v1/traces", spans.traces(child, version="traced"))
    release.step(CAPTURED - 2)
    release.post("/v1/scores", scores(events[80:120]))
    release.step(CAPTURED - 1, without=["late scores"])
    release.clock.return_value = CAPTURED
    release.post("/v1/events", [{"id": "unread", "variant": "side", "good": 1}])


def note_lifetimes(store, ends):
    """Redis counts them down on its own clock, which is not the scenario's."""
    commit = store.commit

    def noting(change):
        ends.update({f"{PREFIX}:{t}": time.time() + left for t, left in change.lifetimes.items()})
        return commit(change)

    store.commit = noting


def hashes_of(url, ends):
    with redis.Redis.from_url(url) as client:
        return {
            key: {
                "lifetime": ends[key] - CAPTURED if key in ends else None,
                "fields": {
                    field.decode(): base64.b64encode(value).decode()
                    for field, value in client.hgetall(key).items()
                },
            }
            for key in sorted(map(bytes.decode, client.keys()))
            if ends.get(key, math.inf) > CAPTURED
        }


def capture(name, redis_url=None):

    from antimode.backends.redis_store import RedisStore
    from antimode.pipeline.service import Service, SqliteInbox, SqliteLog, SqliteStore

    from antimode.hooks.queue import HookQueue

    with (
        tempfile.TemporaryDirectory() as temporary,
        HookReceiver() as receiver,
        mock.patch.object(time, "time", return_value=CAPTURED - 8 * HOUR) as clock,
        mock.patch.object(HookQueue.__init__, "__defaults__", (clock,)),
    ):
        folder = Path(temporary)
        store = RedisStore(redis_url, PREFIX) if redis_url else SqliteStore(folder / "state.sqlite")
        note_lifetimes(store, ends := {})
        log = SqliteLog(folder / "log.sqlite", 1 << 26)
        inbox = SqliteInbox(folder / "spans.sqlite", 1 << 26)
        config = Config.parse(settings(receiver.url, receiver.url))
        release = Release(Service(config, log, store, None, inbox), clock)
        raise_two_alerts(release)
        end_two_attempts(release, receiver)
        leave_work_under_way(release)
        answers = {path: release.api.get(path).raise_for_status().json() for path in READS}
        release.service.__exit__()
        (folder / "answers.json").write_text(json.dumps(answers))
        if redis_url:
            (folder / "redis.json").write_text(json.dumps(hashes_of(redis_url, ends)))
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "w:xz") as archive:
            for file in sorted(folder.iterdir()):
                archive.add(file, file.name)


if __name__ == "__main__":
    capture("sqlite")
    with tempfile.TemporaryDirectory() as place, Redis(Path(place)) as server:
        capture("redis", server.url)
