"""What format 1 stored opens whole. The fixtures are opened at the time of their capture."""

import base64
import json
import tarfile
import uuid
from pathlib import Path

import pytest
import redis
from fastapi.testclient import TestClient

from antimode import Config
from antimode.backends.redis import RedisStore
from antimode.backends.sqlite.inbox import SqliteInbox
from antimode.backends.sqlite.log import SqliteLog
from antimode.runtime.service import Service
from antimode.web.app import create_app
from antimode.web.settings import ServerSettings
from tests.events.otlp import spans
from tests.servers.server import wait_until
from tests.state.format_1.scenario import CAPTURED, PREFIX, conversations, settings


class Upgraded:
    """Today's service on an old data folder. `before` is what the old one answered."""

    def __init__(self, folder, config, redis_url):
        self.now, self.before = CAPTURED, json.loads((folder / "answers.json").read_text())
        if redis_url:
            store = RedisStore(redis_url, restore(folder / "redis.json", redis_url), self.clock)
            log = SqliteLog(folder / "log.sqlite", 1 << 26, self.clock)
            inbox = SqliteInbox(folder / "spans.sqlite", 1 << 26, self.clock)
            self.service = Service(config, log, store, inbox=inbox)
        else:
            self.service = Service.embedded(config, folder, clock=self.clock)
        app = create_app(self.service, ServerSettings())
        self._api = TestClient(app, base_url="http://localhost")

    def clock(self):
        return self.now

    def get(self, path, **params):
        return self._api.get(path, params=params or None).raise_for_status().json()

    def post(self, path, body):
        response = self._api.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def run(self, seconds=1):
        self.now += seconds
        for _ in range(2):
            self.service.run_once()

    def row(self, variant, metric):
        [row] = self.get("/v1/profile", variant=variant, metric=metric, slice="all")["rows"]
        return row


def restore(file, url):
    prefix = f"antimode:{uuid.uuid4().hex}"
    with redis.Redis.from_url(url) as client, client.pipeline() as writes:
        for old, stored in json.loads(file.read_text()).items():
            key = prefix + old.removeprefix(PREFIX)
            writes.hset(key, mapping={f: base64.b64decode(v) for f, v in stored["fields"].items()})
            if stored["lifetime"]:
                writes.pexpire(key, round(stored["lifetime"] * 1000))
        writes.execute()
    return prefix


@pytest.fixture(params=["sqlite", "redis"])
def upgraded(request, tmp_path, hook_receiver, judge):
    with tarfile.open(Path(__file__).with_name("format_1") / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else None
    opened = Upgraded(tmp_path, Config.parse(settings(hook_receiver.url, judge.url)), url)
    yield opened
    opened.service.close()


def fields(records, names):
    return [{name: record[name] for name in names.split()} for record in records]


def test_everything_that_was_stored_is_found(upgraded):
    def same(path, names, within=None):
        old, new = upgraded.before[path], upgraded.get(path)
        old, new = (old[within], new[within]) if within else ([old], [new])
        assert old, path
        kept = fields(new, names)
        assert len(kept) == len(old), path
        for record in fields(old, names):
            assert record in kept, path

    same("/v1/status", "rubric accepted counted unscored late_scores late_scores_filed losses")
    same("/v1/profile?window=8h", "variant slice metric n missing mean histogram", "rows")
    same("/v1/rollouts", "name attempt id verdict canary_units started weight steps", "rollouts")
    for path in ("/v1/rollouts/old?attempt=1", "/v1/rollouts/old?attempt=2", "/v1/rollouts/new"):
        same(path, "id verdict canary_units")
        same(path, "action verdict time reason by canary_units", "transitions")
        same(path, "metric slice state difference interval n_baseline n_canary", "checks")
    same("/v1/rollouts/old?attempt=2", "reason")
    assert "second try" in json.dumps(upgraded.get("/v1/rollouts/old")["manifest"])
    same("/v1/alerts", "id kind state variant metric time summary examples resolution", "alerts")
    same("/v1/references", "variant metric source pinned n", "references")
    same("/v1/deliveries", "id message_id event subject state attempts", "deliveries")
    assert upgraded.get("/v1/discover", metric="good", variant="chat")["n"] >= 100


def test_work_that_was_under_way_is_finished(upgraded, hook_receiver):
    resent = conversations([159], CAPTURED - 30)
    early = {"id": "early", "variant": "side", "good": 1}
    upgraded.post("/v1/events", [*resent, early])
    upgraded.post("/v1/scores", {"id": "c159-0", "variant": "v2", "scores": {"helpful": 4}})
    root = spans.span(7, 1, at=int(CAPTURED) - 28)
    upgraded.post("/v1/traces", spans.traces(root, version="traced"))
    upgraded.run()
    upgraded.run(15)

    def judged():
        upgraded.run(0.1)
        return upgraded.row("side", "polite")["n"] == 3

    wait_until(judged)
    old, status = upgraded.before["/v1/status"], upgraded.get("/v1/status")
    assert (status["counted"] - old["counted"], status["resends"]) == (3, 2)
    assert upgraded.row("side", "good")["n"] == 2  # One was still unread in the log.
    assert upgraded.row("traced", "errors")["n"] == 1
    assert upgraded.row("side", "helpful")["n"] == 1  # Its score had come first.
    # 240 were filed, 40 were in the inbox, and one came after the upgrade.
    assert upgraded.row("v1", "helpful")["n"] + upgraded.row("v2", "helpful")["n"] == 281

    [message] = [request.json for request in hook_receiver.requests]
    assert (message["verdict"], message["rollout"]) == ("revert", "old")
    [firing] = upgraded.get("/v1/alerts", state="firing")["alerts"]
    accepted = upgraded.post(f"/v1/alerts/{firing['id']}/accept", {"reason": "seen"})
    assert accepted["state"] == "resolved"


@pytest.mark.parametrize(("canary_good", "verdict"), [(1, "promote"), (0, "revert")])
def test_the_running_rollout_reaches_its_verdict(upgraded, hook_receiver, canary_good, verdict):
    for _ in range(4):
        upgraded.run(100)
    rollout = upgraded.get("/v1/rollouts/new")
    # 40 canary units had settled, and 40 were settling.
    assert (rollout["verdict"], rollout["canary_units"]) == ("wait", 80)

    for first in range(160, 4000, 80):
        events = conversations(range(first, first + 80), upgraded.now, canary_good)
        upgraded.post("/v1/events", [event | {"helpful": 4} for event in events])
        upgraded.run(200)
        if (rollout := upgraded.get("/v1/rollouts/new"))["verdict"] != "wait":
            break
    assert rollout["verdict"] == verdict, rollout["reason"]
    assert rollout["id"] == upgraded.before["/v1/rollouts/new"]["id"]
    upgraded.run()
    told = [request.json for request in hook_receiver.requests]
    assert [m["verdict"] for m in told if m.get("rollout") == "new"] == [verdict]
