"""What each format stored opens whole. The fixtures are opened at the time of their capture."""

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
from tests.servers.server import PASSWORD, wait_until
from tests.state.format_2 import scenario as format_2
from tests.state.format_2.scenario import SETTLED, traffic
from tests.state.scenario import CAPTURED, PREFIX, conversations, settings

pytestmark = pytest.mark.slow

SETTINGS = {1: settings, 2: format_2.settings}
USUAL = {1: {}, 2: format_2.USUAL}
since_format_2 = pytest.mark.parametrize("stored_format", [2])


class Upgraded:
    """Today's service on an old data folder. `before` is what the old one answered."""

    def __init__(self, folder, config, redis_url, usual):
        self._usual = usual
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

    def send(self, events):
        self.post("/v1/events", [self._usual | event for event in events])

    def run(self, seconds=1):
        self.now += seconds
        for _ in range(2):
            self.service.run_once()

    def settle(self):
        self.run()
        self.run(SETTLED)
        self.run()  # A trace that was given up on held the guard's clock until now.

    def row(self, variant, metric):
        [row] = self.get("/v1/profile", variant=variant, metric=metric, slice="all")["rows"]
        return row

    def same(self, path, names, within=None):
        old, new = self.before[path], self.get(path)
        old, new = (old[within], new[within]) if within else ([old], [new])
        assert old, path
        kept = fields(new, names)
        assert len(kept) == len(old), path
        for record in fields(old, names):
            assert record in kept, path

    def actions_since(self, name):
        path = f"/v1/rollouts/{name}"
        added = self.get(path)["transitions"][len(self.before[path]["transitions"]) :]
        return [transition["action"] for transition in added]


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


@pytest.fixture(params=SETTINGS)
def stored_format(request):
    return request.param


@pytest.fixture(params=["sqlite", "redis"])
def upgraded(request, stored_format, tmp_path, hook_receiver, judge):
    folder = Path(__file__).with_name(f"format_{stored_format}")
    with tarfile.open(folder / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else None
    config = Config.parse(SETTINGS[stored_format](hook_receiver.url, judge.url))
    opened = Upgraded(tmp_path, config, url, USUAL[stored_format])
    yield opened
    opened.service.close()


def fields(records, names):
    return [{name: record[name] for name in names.split()} for record in records]


def test_everything_that_was_stored_is_found(upgraded, stored_format):
    same = upgraded.same
    same("/v1/status", "rubric accepted counted unscored late_scores late_scores_filed losses")
    same("/v1/profile?window=8h", "variant slice metric n missing mean histogram", "rows")
    same("/v1/rollouts", "name attempt id verdict canary_units started weight steps", "rollouts")
    for path in ("/v1/rollouts/old?attempt=1", "/v1/rollouts/old?attempt=2", "/v1/rollouts/new"):
        same(path, "id verdict canary_units")
        same(path, "action verdict time reason by canary_units", "transitions")
        if stored_format == 1:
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
    upgraded.send([*resent, early])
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
    assert [status[count] - old[count] for count in ("counted", "resends")] == [3, 2]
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
        upgraded.send([event | {"helpful": 4} for event in events])
        upgraded.run(200)
        if (rollout := upgraded.get("/v1/rollouts/new"))["verdict"] != "wait":
            break
    assert rollout["verdict"] == verdict, rollout["reason"]
    assert rollout["id"] == upgraded.before["/v1/rollouts/new"]["id"]
    upgraded.run()
    told = [request.json for request in hook_receiver.requests]
    assert [m["verdict"] for m in told if m.get("rollout") == "new"] == [verdict]


@since_format_2
def test_rollouts_examples_feedback_and_sessions_are_found(upgraded):
    for name in format_2.RUNNING + format_2.FINISHED:
        path = f"/v1/rollouts/{name}"
        upgraded.same(path, "id verdict step weight mirroring canary_units")
        upgraded.same(path, "action verdict time reason by canary_units", "transitions")
        upgraded.same(path, "criterion n_canary baseline_violations canary_violations", "gates")
    for name in ("worse", *format_2.FINISHED):
        upgraded.same(f"/v1/rollouts/{name}", "reason")
    examples = "/v1/examples?variant=rated"
    upgraded.same(examples, "id unit input scores", "examples")
    assert "wrong airport" in json.dumps(upgraded.get(examples))
    assert upgraded.row("rated", "thumbs")["n"] == 1

    app = create_app(upgraded.service, ServerSettings(token=PASSWORD))
    for cookies, status in ((upgraded.before["cookies"], 200), (None, 401)):
        assert TestClient(app, cookies=cookies).get("/v1/status").status_code == status


@since_format_2
def test_the_audits_of_finished_attempts_still_agree(upgraded):
    upgraded.run()
    for path in ("promoted/audit", "reverted/audit", "old/audit?attempt=2"):
        upgraded.same(f"/v1/rollouts/{path}", "attempt verdict by recomputed agrees")
        assert upgraded.get(f"/v1/rollouts/{path}")["agrees"]
    upgraded.same("/v1/rollouts/old/audit?attempt=1", "verdict by")  # A person promoted it.


@since_format_2
def test_a_resent_error_counts_once(upgraded):
    upgraded.send([format_2.ERROR])
    upgraded.run()
    row = upgraded.row("erring", "errors")
    assert (row["n"], row["mean"]) == (1, 1)
    assert upgraded.get("/v1/status")["resends"] == upgraded.before["/v1/status"]["resends"] + 1


@since_format_2
def test_running_rollouts_keep_their_evidence_and_their_verdicts(upgraded):
    def overall(rollout):
        counts = {c["metric"]: c["n_canary"] for c in rollout["checks"] if c["slice"] == "all"}
        # Where there are units, there is now one check on escalation, which is the units'.
        if "escalation_per_unit" in counts:
            counts["escalation"] = counts.pop("escalation_per_unit")
        if "latency_per_unit" in counts:
            counts["latency_ms_per_unit"] = counts.pop("latency_per_unit")
        return counts

    for seconds in (1, SETTLED, 1):
        upgraded.run(seconds)
        for name in format_2.RUNNING:
            old, new = upgraded.before[f"/v1/rollouts/{name}"], upgraded.get(f"/v1/rollouts/{name}")
            assert (new["id"], upgraded.actions_since(name)) == (old["id"], [])
            assert new["canary_units"] >= old["canary_units"] > 0, name
            for metric, n in overall(old).items():
                assert overall(new)[metric] >= n, (name, metric)

    old, new = upgraded.before["/v1/rollouts/live"], upgraded.get("/v1/rollouts/live")
    assert new["canary_units"] == old["canary_units"] + 20  # These were still settling.
    for cause in ("late", "refused", "id_reused"):
        assert new["canary_events"]["set_aside"][cause] == old["canary_events"]["set_aside"][cause]


@since_format_2
def test_the_stopped_rollout_can_be_resumed_and_then_still_be_reverted(upgraded):
    upgraded.post("/v1/rollouts/worse/resume", {"reason": "seen"})
    upgraded.settle()
    assert upgraded.actions_since("worse") == ["resume"]
    upgraded.send(traffic("worse", range(9000, 9200), upgraded.now, True, is_bad=lambda _: True))
    upgraded.settle()
    assert upgraded.actions_since("worse") == ["resume", "revert"]


@since_format_2
@pytest.mark.parametrize("verdict", ["promote", "revert"])
def test_running_rollouts_reach_their_verdicts_with_no_stop_for_what_was_accepted(
    upgraded, verdict
):
    running = [name for name in format_2.RUNNING if name != "worse"]
    units, harmed = (800, False) if verdict == "promote" else (200, True)
    for first in range(9000, 9000 + 10 * units, units):
        for name in running:
            paired = upgraded.get(f"/v1/rollouts/{name}")["mirroring"] > 0
            numbers, turns = range(first, first + units), 3 if name == "live" else 1
            upgraded.send(traffic(name, numbers, upgraded.now, paired, turns, lambda _: harmed))
        upgraded.settle()
        if "shop.argo" in running:
            told = upgraded.post("/v1/argo", format_2.argo("last"))
        running = [n for n in running if upgraded.get(f"/v1/rollouts/{n}")["verdict"] == "wait"]
        if not running:
            break
    assert told["verdict"] == verdict, told["reason"]
    for name in ("shadow", "live", "split", "gate", "shop.argo"):
        steps = ["step"] if name == "shadow" and not harmed else []
        reason = upgraded.get(f"/v1/rollouts/{name}")["reason"]
        assert upgraded.actions_since(name) == [*steps, verdict], reason


@since_format_2
def test_promotions_become_live_variants(upgraded):
    live = {name: found["variant"] for name, found in upgraded.get("/v1/rollouts")["live"].items()}
    assert (live["promoted"], live["reverted"]) == ("promoted-b", "reverted-a")
    assert not live.keys() & {*format_2.RUNNING}
    upgraded.post("/v1/rollouts/promoted/rollback", {"reason": "bad"})
    flag = upgraded.post("/ofrep/v1/evaluate/flags/promoted", {"context": {"targetingKey": 1}})
    assert flag["value"] == "promoted-a"
