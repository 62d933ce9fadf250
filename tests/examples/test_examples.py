"""Examples through the whole service, stepped on a clock of its own."""

import json
import logging
import random
from contextlib import ExitStack, closing
from html import unescape

import httpx
import pytest

import antimode
from antimode.config import Config
from antimode.examples import retention
from antimode.monitor.discovery.findings import WithTopics
from antimode.runtime.reports import status_of
from antimode.runtime.service import Service
from antimode.topics.topic import members
from antimode.web.server import Server
from antimode.web.settings import ServerSettings
from tests.servers.antimode import run_cli
from tests.servers.judge import JudgeEndpoint
from tests.servers.server import wait_until
from tests.web.page.support import INGEST_TOKEN, MARKUP, TOKEN

pytestmark = pytest.mark.slow

REDACT = """
import re
def redact(text):
    if "explode" in text:
        raise ValueError(text)
    return None if "nothing" in text else re.sub(r"\\b4111 ?\\d+|\\S+@\\S+", "[private]", text)
"""
CONFIG = {
    "rubric": {"good": {"type": "provided"}},
    "examples": {"keep": "1d"},
    "guard": {"lateness": 1, "silence": 3600},
    "drift": {"window": "10m", "reference": "1h"},
    "links": {"trace": "https://traces.example.com/t/{id}"},
}
TRAVEL = ["luggage", "flight", "passport"]
OTHER = ["invoice", "password", "recipe", "playlist", "weather", "timer", "salary", "tyres"]


class Scene:
    def __init__(self, stack, folder, config):
        self.now, self.folder, self._random, self._sent = (
            1_800_000_000.0,
            folder,
            random.Random(0),
            0,
        )
        (folder / "privacy.py").write_text(REDACT)
        self.config = Config.parse(CONFIG | config, folder)
        self.service = Service.embedded(self.config, folder, clock=lambda: self.now)
        stack.enter_context(closing(self.service))
        server = Server(ServerSettings(port=0, token=TOKEN, ingest_token=INGEST_TOKEN))
        stack.enter_context(server.in_background(self.service))
        self.url, headers = server.url, {"Authorization": f"Bearer {TOKEN}"}
        self.api = stack.enter_context(httpx.Client(base_url=self.url, headers=headers, timeout=60))

    def post(self, path, body, seconds=1):
        answer = self.api.post(path, json=body).raise_for_status().json()
        assert not answer.get("rejected")
        self.wait(seconds)
        return answer

    def wait(self, seconds):
        self.now += seconds
        self.service.run_once()

    def traffic(self, minutes, broken, late=False):
        for _ in range(minutes // 2):
            events, scores = [], []
            for _ in range(120):
                self._sent += 1
                thing = self._random.choice(TRAVEL + 2 * OTHER)
                good = self._random.random() > (0.9 if broken and thing in TRAVEL else 0.02)
                name = {"id": f"r{self._sent}", "variant": "v1"}
                text = {"input": f"help with my {thing}", "output": "Gladly" if good else "Cannot"}
                events.append(name | text | ({} if late else {"good": good}))
                scores.append(name | {"scores": {"good": good}, "comment": f"on {name['id']}"})
            self.post("/v1/events", events, 60)
            self.post("/v1/scores", scores, 60) if late else self.wait(60)

    def examples(self, **query):
        reply = self.api.get("/v1/examples", params={"limit": 1000, **query})
        return reply.raise_for_status().json()["examples"]


@pytest.fixture
def scene(tmp_path):
    with ExitStack() as stack:
        yield lambda **config: Scene(stack, tmp_path, config)


@pytest.mark.parametrize("late", [False, True])
def test_an_alert_names_its_topic_and_leads_to_its_requests(scene, late, monkeypatch):
    s = scene(rubric={"good": {"type": "provided", "wait": "2m" if late else 0}})
    s.traffic(30, broken=False, late=late)
    s.traffic(16, broken=True, late=late)
    [alert] = [a for a in s.api.get("/v1/alerts").json()["alerts"] if a["metric"] == "good"]
    topic = alert["discovery"]["slices"][0]
    assert topic["rule"].startswith("topic:")
    assert set(topic["phrases"]) <= set(TRAVEL)
    assert "help with" not in json.dumps(alert) + s.api.get("/metrics").text

    page = s.api.get(f"/alerts/{alert['id']}").text
    assert f"examples?alert={alert['id']}" in page
    assert f"https://traces.example.com/t/{alert['examples'][0]}" in page
    listing = s.api.get("/examples", params={"alert": alert["id"]}).text
    assert listing.index(topic["rule"]) < listing.index("help with my") < listing.index("Cannot")
    assert ("The user:" in listing) == late

    saved = WithTopics(**s.api.get(f"/v1/alerts/{alert['id']}/topics").json()).topics
    own = saved[topic["rule"].removeprefix("topic:")]
    asked = [f"help with my {thing}" for thing in (topic["phrases"][0], "recipe")]
    assert members([own], asked, s.config.encoder).tolist() == [[True, False]]

    failures = s.examples(alert=alert["id"])
    assert len(failures) > 50
    assert {example["output"] for example in failures} == {"Cannot"}
    # What was pointed to outlasts every other bound, but not `keep`.
    monkeypatch.setattr(retention, "MAX_RECENT", 0)
    monkeypatch.setattr(retention, "MAX_FAILING", 0)
    s.wait(86400 - 3600)
    left = {example["id"] for example in s.examples(metric="good", low=0)}
    assert {*topic["examples"], *alert["examples"]} <= left
    assert len(left) < 100
    s.wait(3700)
    assert s.service.store.keys("examples") == s.service.store.keys("examples/remarks") == []


def test_without_the_setting_late_scores_are_still_explained_and_no_text_is_kept(scene):
    s = scene(examples=None)
    names = [{"id": f"r{n}", "variant": "v1"} for n in range(600)]
    s.post(
        "/v1/events", [e | {"input": "zebulon", "tier": f"t{n % 4}"} for n, e in enumerate(names)]
    )
    scores = [
        e | {"scores": {"good": n % 4 > 0}, "comment": "zebulon"} for n, e in enumerate(names)
    ]
    s.post("/v1/scores", scores, 5)
    [found] = s.api.get("/v1/discover").json()["slices"]
    assert found["rule"] == "tier=t0"
    assert {int(name[1:]) % 4 for name in found["examples"]} == {0}
    assert "examples: {keep: 7d}" in s.api.get("/examples").text
    assert "examples: {keep: 7d}" in s.api.get("/v1/examples").json()["detail"]
    assert s.service.store.keys("examples") == s.service.store.keys("examples/remarks") == []


def test_a_judges_reason_is_kept_redacted(scene):
    with JudgeEndpoint() as judge:
        s = scene(rubric={"good": judge.criterion()}, examples={"redact": "privacy:redact"})
        s.post("/v1/events", [{"id": "a", "output": "bad, ann@example.com"}, {"output": "fine"}])
        [example] = wait_until(lambda: s.wait(0.1) or s.examples(metric="good"))
    assert (example["scores"]["good"], example["reasons"]["good"]) == (0, "It says bad, [private]")


def test_redaction_comes_first_and_its_failure_keeps_nothing(scene, caplog):
    s = scene(examples={"redact": "privacy:redact"})
    secret = "4111 222233334444"
    call = {"name": "pay", "arguments": {"card": 4111222233334444, "to": [f"x\n{secret}"]}}
    full = {"id": "full", "unit": "ann@example.com", "good": 0, "tool_calls": [call]}
    full |= {"input": f"{'x' * 3988} {secret} {'é' * 9000}", "output": secret, "context": [secret]}
    broken = [
        {"id": word, "good": 0, "context": [f"{word} {secret}"]} for word in ("explode", "nothing")
    ]
    with caplog.at_level(logging.WARNING):
        s.post("/v1/events", [full | {"reference": secret, "prompt": secret}, *broken])
        s.post("/v1/scores", {"id": "full", "scores": {"good": 0}, "comment": f"It said {secret}"})
    [example] = s.examples()
    assert (example["output"], example["comments"]) == ("[private]", ["It said [private]"])
    assert example["clipped"] == ["input"]
    assert len(example["input"].encode()) <= 8000
    assert "4111" not in json.dumps(example) + caplog.text
    assert "ann@" not in json.dumps(example)
    assert "raised ValueError" in caplog.text
    assert status_of(s.service).counted == 3
    assert s.post("/v1/examples/erase", {"unit": "ann@example.com"}) == {"erased": 1}


def test_erasing_takes_the_pair_and_the_comments_and_needs_the_full_token(scene):
    s = scene()
    events = [{"id": f"{p}{v}", "pair": p, "variant": v, "good": 0} for p in "pq" for v in "ab"]
    s.post("/v1/events", events)
    s.post("/v1/scores", {"id": "pb", "variant": "b", "scores": {"good": 0}, "comment": "mine"})
    weak = {"Authorization": f"Bearer {INGEST_TOKEN}"}
    for path in ("/v1/examples", "/v1/examples/pa", "/examples"):
        assert s.api.get(path).status_code == 200
        assert s.api.get(path, headers=weak).status_code == 403
    assert s.post("/v1/examples/erase", {"id": "pa"}) == {"erased": 2}
    assert {example["id"] for example in s.examples()} == {"qa", "qb"}
    assert s.service.store.keys("examples/remarks") == []


def test_under_load_failures_keep_both_answers_and_discovery_sees_true_shares(scene, monkeypatch):
    monkeypatch.setattr("antimode.examples.collector._A_WINDOW", {"any": 400, "failing": 400})
    s, events = scene(), []
    for n in range(2000):
        both = {"id": f"r{n}", "pair": f"r{n}", "input": "hello"}
        answers = [both | {"variant": "a", "good": 1}, both | {"variant": "b", "good": n % 10 > 0}]
        events += answers[:: 1 if n % 20 else -1]
    s.post("/v1/events", events)
    assert len(s.service.store.keys("examples")) < 2000
    failures = {example["id"] for example in s.examples(metric="good")}
    index = s.service.examples.index()
    assert len(failures) == 200
    assert len(index.named(failures)) == 400
    drawn = retention.recent(index.entries)
    assert sum(entry.failing for entry in drawn) / len(drawn) == pytest.approx(0.05, abs=0.02)


def test_a_rollout_shows_both_answers_as_text_and_exports_its_failures(scene):
    s = scene()
    s.post("/v1/rollouts", {"name": "r1", "baseline": "a", "canary": "b"})
    for start in range(0, 600, 200):
        events = []
        for n in range(start, start + 200):
            thing = (TRAVEL + OTHER)[n % 11]
            both = {"id": f"r{n}", "pair": f"r{n}", "input": f"my {thing} {n}", "tier": "free"}
            lost = {"good": 0, "output": MARKUP} if thing in TRAVEL else {}
            fine = both | {"good": 1, "output": "Gladly", "latency_ms": 5}
            events += [fine | {"variant": "a"}, fine | {"variant": "b"} | lost]
        s.post("/v1/events", events, 30)
    s.wait(120)
    assert s.service.rollouts.get("r1").verdict in ("stop", "revert")
    assert "examples?rollout=r1" in s.api.get("/rollouts/r1").text
    page = s.api.get("/examples?rollout=r1").text
    first = page.partition("<article")[2].partition("</article>")[0]
    assert "topic:" in page.partition("<article")[0]
    assert MARKUP not in page
    assert unescape(first).index("Gladly") < unescape(first).index(MARKUP)

    def export(*options):
        done = run_cli(
            "cases",
            "export",
            "--rollout",
            "r1",
            "--url",
            s.url,
            *options,
            env={"ANTIMODE_TOKEN": TOKEN},
        )
        return [json.loads(line) for line in done.stdout.splitlines()]

    development, decision = export("--split", "development"), export("--split", "decision")
    ids = [event["id"] for event in development + decision]
    assert sorted(ids) == sorted(example["id"] for example in s.examples(rollout="r1"))
    assert min(len(development), len(decision)) > len(ids) / 3 > 10
    rows = antimode.profile(decision, s.config.varied(slices=["tier"])).rows
    means = {(row.variant, row.slice, row.metric): row.mean for row in rows}
    assert (means["b", "tier=free", "good"], means["b", "all", "latency_ms"]) == (0, 5)


def test_odd_values_are_kept_and_hold_up_nothing(scene):
    s = scene()
    call = {"name": "pay", "arguments": {"amount": 10**40}}
    s.post("/v1/events", [{"id": "a/b?", "good": 0, "tool_calls": [call], "input": "\0"}])
    [example] = s.api.get("/v1/examples/a%2Fb%3F").json()["examples"]
    assert example["tool_calls"][0]["arguments"] == {"amount": str(10**40)}
    assert "https://traces.example.com/t/a%2Fb%3F" in s.api.get("/examples").text
