"""The demo: generated traffic goes over HTTP through the real service, which decides by itself."""

import base64
import os
import queue
import secrets
import tempfile
import time
from importlib.resources import as_file, files
from pathlib import Path

import httpx

from antimode.cli.display import say, show_decision, show_profile
from antimode.config import Config, read_yaml
from antimode.demo.receiver import Receiver
from antimode.demo.traffic import Traffic, Version
from antimode.errors import AntimodeError
from antimode.monitor.profile import Profile
from antimode.pipeline.rollouts import RolloutStatus
from antimode.pipeline.service import Service
from antimode.web.server import Server
from antimode.web.settings import ServerSettings

_BASELINE = Version("v1")
_CANARY = Version("v2", skill=0.05, lost_in="de")
_SECRET_VARIABLE = "ANTIMODE_DEMO_HOOK_SECRET"
_PAIRS_A_POST, _PAUSE, _PATIENCE = 25, 0.1, 45


def run_demo() -> None:
    secret = os.environ[_SECRET_VARIABLE] = (
        f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"
    )
    server = Server(ServerSettings.model_construct(port=0))
    with (
        tempfile.TemporaryDirectory() as folder,
        Receiver(secret) as receiver,
        Service.embedded(_config(receiver), Path(folder), server.url) as service,
        server.in_background(service),
        httpx.Client(base_url=server.url, trust_env=False, timeout=_PATIENCE) as client,
    ):
        say(f"Antimode is serving a documentation assistant at {server.url}.")
        _play_rollout(client)
        try:
            hook = receiver.verified.get(timeout=10)
        except queue.Empty:
            raise AntimodeError("the demo's receiver got no webhook") from None
        say(f"\nThe receiver got a signed webhook: {hook['verdict']} {hook['rollout']}.", "bold")


def _config(receiver: Receiver) -> Config:
    hook = {"type": "webhook", "url": receiver.url, "secret_env": _SECRET_VARIABLE}
    with as_file(files("antimode.demo") / "antimode.yaml") as path:
        return Config.parse(read_yaml(path) | {"hooks": [hook | {"events": ["revert"]}]})


def _play_rollout(client: httpx.Client) -> None:
    arms = {"name": "new-retriever", "baseline": _BASELINE.name, "canary": _CANARY.name}
    status = RolloutStatus(**client.post("/v1/rollouts", json=arms).raise_for_status().json())
    say(f"Rollout {status.name}: each question goes to {status.baseline} and {status.canary}.\n")
    traffic, give_up = Traffic(seed=1), time.monotonic() + _PATIENCE
    while status.verdict not in ("revert", "promote"):
        if time.monotonic() > give_up:
            raise AntimodeError(f"the demo reached no final verdict. {status.reason}")
        questions = [traffic.question() for _ in range(_PAIRS_A_POST)]
        events = [traffic.answer(q, version) for q in questions for version in (_BASELINE, _CANARY)]
        client.post("/v1/events", json=events).raise_for_status()
        time.sleep(_PAUSE)
        status = RolloutStatus(**client.get(f"/v1/rollouts/{status.name}").json())
    profile = Profile(**client.get("/v1/profile", params={"metric": "faithful"}).json())
    profile.rows = [row for row in profile.rows if not row.slice.startswith("topic=")]
    show_profile(profile)
    show_decision(status)
