import random
import uuid
from contextlib import closing, contextmanager

import httpx
from playwright.sync_api import expect

from antimode.config import Config
from antimode.runtime.reports import status_of
from antimode.runtime.service import Service
from antimode.web.server import Server
from antimode.web.settings import ServerSettings
from tests.servers.server import wait_until
from tests.stage import Stage

CONFIG = {
    "name": "shop",
    "rubric": {"helpful": {"type": "provided"}},
    "slices": ["language"],
    "guard": {
        "interval": 0.2,
        "min_duration": 0,
        "warmup": 0,
        "lateness": 0.2,
        "silence": 3600,
        "min_units": 100_000,
    },
}
TOKEN, INGEST_TOKEN = "the-whole-token", "the-ingest-token"
MARKUP = "\"'><a href=//x>é</a><img src=x onerror=alert(1)>{{7*7}}"


def pairs(count, broken=None, canary="new", languages=("en", "de")):
    """The same answers from both arms, except in the language that the canary has broken."""
    draw, events = random.Random(count), []
    for number in range(count):
        identity, language = uuid.uuid4().hex, languages[number % len(languages)]
        both = {"id": identity, "pair": identity, "language": language, "cost_usd": 0.002}
        both |= {"helpful": draw.betavariate(20, 4), "latency_ms": draw.uniform(20, 40)}
        harm = {"helpful": draw.betavariate(3, 20)} if language == broken else {}
        events += [both | {"variant": "old"}, both | {"variant": canary} | harm]
    return events


class Site:
    def __init__(self, service, url, api):
        self.service, self.url, self.api = service, url, api

    def post(self, path, body):
        return self.api.post(path, json=body).raise_for_status().json()

    def start(self, canary="new", **more):
        self.post("/v1/rollouts", {"name": "r1", "baseline": "old", "canary": canary, **more})

    def send(self, events):
        wanted = status_of(self.service).counted + len(events)
        self.post("/v1/events", events)
        wait_until(lambda: status_of(self.service).counted >= wanted, seconds=300)

    def rollout(self, attempt=None):
        return self.service.rollouts.get("r1", attempt)


def play(stage, events, seconds=400):
    stage.send(event | {"time": stage.now} for event in events)
    stage.wait(1)
    stage.wait(seconds)


def expect_drawn(charts):
    expect(charts.first).to_be_attached()
    for chart in charts.all():
        expect(chart.locator(".bar, .band, circle").first).to_be_visible()


def confirm(page, action, reason):
    page.locator("#view").get_by_role("button", name=action).click()
    page.get_by_label("Reason", exact=True).fill(reason)
    page.locator("#proceed").click()


@contextmanager
def staged(config=None):
    """The page of a service on the test's own clock."""
    stage, server = Stage(Config.parse(CONFIG | (config or {}))), Server(ServerSettings(port=0))
    with server.in_background(stage.service), closing(stage.service):
        stage.url = server.url
        yield stage


@contextmanager
def running(folder, config=None, **tokens):
    server = Server(ServerSettings(port=0, **tokens))
    headers = {"Authorization": f"Bearer {tokens['token']}"} if tokens else {}
    with (
        Service.embedded(Config.parse(CONFIG | (config or {})), folder, server.url) as service,
        server.in_background(service),
        httpx.Client(base_url=server.url, headers=headers, timeout=60, trust_env=False) as api,
    ):
        yield Site(service, server.url, api)
