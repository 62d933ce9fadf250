"""What the captures of all formats share. It must import under each of their releases.

Each archive holds a data folder and `answers.json`, which is what that release's API said of it.
In the one for Redis, `redis.json` has every hash with its lifetime, in place of `state.sqlite`.
"""

import base64
import json
import math
import random
import tarfile
import tempfile
from pathlib import Path

import redis
from fastapi.testclient import TestClient

from antimode.web.app import create_app
from antimode.web.settings import ServerSettings
from tests.events.otlp import spans
from tests.servers.redis import Redis
from tests.state.scenario import CAPTURED, HOUR, PREFIX, conversations


class Release:
    """The service without its threads, on a clock that moves only when told to.

    Subclasses give `work(without)`. `usual` has the fields that their rollouts need in any event.
    """

    def __init__(self, service, clock, usual=None):
        self.service, self.clock, self.usual = service, clock, usual or {}
        self.api = TestClient(create_app(service, ServerSettings()), base_url="http://localhost")

    def get(self, path):
        return self.api.get(path).raise_for_status().json()

    def post(self, path, body):
        response = self.api.post(path, json=body)
        assert response.is_success, response.text
        assert not response.json().get("rejected")

    def send(self, events):
        self.post("/v1/events", [self.usual | event for event in events])

    def step(self, until, without=()):
        self.clock.return_value = until
        for _ in range(3):
            self.work(("the judge", *without))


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
        release.send(events)
        release.step(end + 20)
    alerts = {alert["variant"]: alert for alert in release.get("/v1/alerts?state=firing")["alerts"]}
    assert [alert["metric"] for alert in alerts.values()] == ["good", "good"], alerts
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
    release.send(pairs)
    release.step(now + 100)


def scores(events):
    return [{"id": e["id"], "variant": e["variant"], "scores": {"helpful": 4}} for e in events]


def leave_a_rollout_running(release):
    release.step(CAPTURED - 1200)
    arms = {"name": "new", "baseline": "v1", "canary": "v2", "steps": [0.5, 1]}
    release.post("/v1/rollouts", arms)
    for first, now in ((0, CAPTURED - 1100), (80, CAPTURED - 30)):
        release.step(now)
        events = conversations(range(first, first + 80), now)
        release.send(events)
        release.step(now + 1)
        # Of the unsettled events, the last 40 are left to wait for their scores.
        release.post("/v1/scores", scores(events[: 80 if first else None]))
        release.step(now + 2)


def leave_work_under_way(release):
    release.post("/v1/scores", scores([{"id": "early", "variant": "side"}]))
    asked = [{"id": f"q{n}", "variant": "side", "output": f"answer {n}"} for n in range(3)]
    release.post("/v1/events", asked)
    at = int(CAPTURED) - 28
    child = spans.span(7, 2, spans.chat("waiting", response="r7"), parent=1, at=at)
    release.post("/v1/traces", spans.traces(child, version="traced"))
    release.step(CAPTURED - 2)
    release.post("/v1/scores", scores(conversations(range(120, 140), CAPTURED - 30)))
    release.step(CAPTURED - 1, without=["late scores"])
    release.clock.return_value = CAPTURED
    release.post("/v1/events", [{"id": "unread", "variant": "side", "good": 1}])


def note_lifetimes(store, ends, clock):
    """Redis counts them down on its own clock, which is not the scenario's."""
    commit = store.commit

    def noting(change):
        ends.update({f"{PREFIX}:{t}": clock() + left for t, left in change.lifetimes.items()})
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


def pack(folder, answers, redis_url, ends, beside):
    (folder / "answers.json").write_text(json.dumps(answers))
    if redis_url:
        (folder / "redis.json").write_text(json.dumps(hashes_of(redis_url, ends)))
    name = "redis" if redis_url else "sqlite"
    with tarfile.open(Path(beside).with_name(f"{name}.tar.xz"), "w:xz") as archive:
        for file in sorted(folder.iterdir()):
            archive.add(file, file.name)


def on_both_backends(capture):
    capture(None)
    with tempfile.TemporaryDirectory() as place, Redis(Path(place)) as server:
        capture(server.url)
