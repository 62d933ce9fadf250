import json
import threading

import httpx
import pytest
from openai import OpenAI

from antimode_client import Client, connection
from tests.client import provider
from tests.client.agent import ASKED
from tests.servers.server import wait_until


class Recorder:
    """Stands in for the service, to show what the client sends."""

    def __init__(self):
        self.flag = {"id": "r1", "baseline": "v1", "canary": "v2", "weight": 0.0, "mirror": 0.0}
        self.events, self.scores, self.attempts = [], [], []
        self.status = 200
        self.answering = threading.Event()
        self.answering.set()

    def transport(self):
        return httpx.MockTransport(self._handle)

    def client(self, kind=Client, **options):
        return kind("http://127.0.0.1/apps/bot/", transport=self.transport, **options)

    def variant(self, name):
        return [event for event in self.events if event["variant"] == name]

    def wait_for(self, count):
        wait_until(lambda: len(self.events) >= count)

    def _handle(self, request):
        self.answering.wait()
        route = request.url.path.removeprefix("/apps/bot/v1/")
        records = [json.loads(line) for line in request.content.splitlines()]
        self.attempts += records
        if self.status != 200:
            return httpx.Response(self.status)
        if route == "flags":
            return httpx.Response(200, json={"flags": {"new": self.flag}})
        getattr(self, route).extend(records)
        return httpx.Response(202, json={"accepted": len(records), "rejected": []})


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(connection, "_warned", {})
    return Recorder()


@pytest.fixture(scope="module")
def provider_url():
    with provider.serving() as url:
        yield url


@pytest.fixture
def create(provider_url):
    completions = OpenAI(base_url=provider_url, api_key="none").chat.completions
    return lambda turn, **more: completions.create(model="m", messages=ASKED * (1 + turn), **more)
