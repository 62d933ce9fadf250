"""The demo: generated traffic goes over HTTP through the real service, which decides by itself."""

import base64
import os
import queue
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

import httpx

from antimode.cli.client import call
from antimode.cli.common import console
from antimode.cli.display import say, show_table
from antimode.config import Config, read_yaml
from antimode.demo.receiver import DemoReceiver
from antimode.demo.stage import DemoStage
from antimode.demo.traffic import DemoVariant
from antimode.errors import AntimodeError, InputError
from antimode.events.slices import ALL
from antimode.examples.example import ExampleList
from antimode.guard.report.wording import amount
from antimode.monitor.alert import Alert
from antimode.rollouts.status import RolloutStatus
from antimode.runtime.reports import Status
from antimode.runtime.service import Service
from antimode.web.server import Server
from antimode.web.settings import ServerSettings

_FIRST = DemoVariant("v1")
_GOOD = DemoVariant("v3", skill=0.03, effort=0.85)
_SECRET_VARIABLE = "ANTIMODE_DEMO_HOOK_SECRET"
_HEALTHY_QUESTIONS, _INCIDENTS = 1000, 10
_PATIENCE, _TIME_TO_LOOK, _INTERMISSION, _RETRY = 600, 15, 30, 5


def run_demo(url: str | None = None, repeat: bool = False) -> None:
    # Ending by exception lets the service stop and its temporary folder go.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if url:
        _play(url.rstrip("/"), os.environ.get("ANTIMODE_TOKEN"), None, repeat)
    else:
        with _own_service() as (address, receiver):
            _play(address, None, receiver, repeat)


def _config(*hooks: dict[str, Any]) -> Config:
    with as_file(files("antimode.demo") / "antimode.yaml") as path:
        return Config.parse(read_yaml(path) | {"hooks": hooks})


@contextmanager
def _own_service() -> Iterator[tuple[str, DemoReceiver]]:
    secret = f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"
    os.environ[_SECRET_VARIABLE] = secret
    server = Server(ServerSettings.model_construct(port=0))
    with tempfile.TemporaryDirectory() as folder, DemoReceiver(secret) as receiver:
        hook = {"type": "webhook", "url": receiver.url, "secret_env": _SECRET_VARIABLE}
        config = _config(hook | {"events": ["revert", "promote"]})
        with (
            Service.embedded(config, Path(folder), server.url) as service,
            server.in_background(service),
        ):
            yield server.url, receiver


def _play(url: str, token: str | None, receiver: DemoReceiver | None, repeat: bool) -> None:
    headers = {"Authorization": f"Bearer {token}"} if token else None
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120) as client:
        show = _Show(DemoStage(client), url, receiver)
        while repeat:
            try:
                show.play()
                show.stage.flow([show.production], _INTERMISSION)
            except InputError:
                raise
            except AntimodeError as error:
                say(f"{error}; trying again in {_RETRY} s.", "dim")
                time.sleep(_RETRY)
        show.play()
        if receiver and console.is_terminal:
            say(f"Still serving at {url}, with traffic flowing. Ctrl-C ends it.", "bold")
            with suppress(KeyboardInterrupt):
                show.stage.flow([show.production], float("inf"))


class _Show:
    def __init__(self, stage: DemoStage, url: str, receiver: DemoReceiver | None) -> None:
        self.stage, self._url, self._receiver = stage, url, receiver
        self._config, self.production = _config(), _FIRST

    def play(self) -> None:
        if not self._receiver:
            self._check_service()
        say(f"Antimode is watching a documentation assistant. The page: {self._url}\n", "bold")
        self._incident()
        better = replace(self.production, name="v2", skill=self.production.skill + 0.07)
        self._rollout(
            "new-retriever", replace(better, lost_in=frozenset({"de"})), "a new retriever"
        )
        # Names take turns, since a service keeps only so many variants apart.
        good = _GOOD if self.production.name != _GOOD.name else replace(_GOOD, name=_FIRST.name)
        self._rollout("shorter-prompt", good, "a shorter prompt")

    def _check_service(self) -> None:
        """Made-up events must not end up among real ones."""
        status, ours = call(self._url, "/v1/status", Status), self._config
        if (status.name, status.rubric) != (ours.name, ours.criteria.fingerprint):
            path = files("antimode.demo") / "antimode.yaml"
            raise InputError(f"--url: that service is not the demo's; start one with -c {path}")

    def _incident(self) -> None:
        def raised() -> Alert | None:
            new = (alert for alert in self.stage.alerts() if alert.id not in earlier)
            return next(filter(_is_split_by_a_topic, new), None)

        healthy, window = self.production, self._config.drift.window
        broken = replace(healthy, lost_in=frozenset({"billing"}))
        # If the machine stalls, a break can slip into the reference unseen. Then it happens again.
        for _ in range(_INCIDENTS):
            say(f"{healthy.name} is in production, and all is well.")
            self.stage.flow([healthy], window + 1, _HEALTHY_QUESTIONS)
            say("Now part of its search index goes stale, and nothing reports an error.\n", "bold")
            earlier = {alert.id for alert in self.stage.alerts()}
            if alert := self.stage.flow_until([broken], raised, 5 * window):
                say(f"ALERT  {alert.title}. {alert.explanation}", "bold yellow")
                say(f"{self._url}/alerts/{alert.id}")
                self._show_failures(alert)
                self.stage.flow([broken], _TIME_TO_LOOK * console.is_terminal)
                say("Someone rebuilds the index.\n")
                return
        raise AntimodeError("the demo's incident raised no alert")

    def _show_failures(self, alert: Alert) -> None:
        say("\nNo attribute sets these requests apart. What people asked does:\n")
        kept = ExampleList(**self.stage.call(f"/v1/examples?alert={alert.id}&limit=3")).examples
        show_table(["asked", "answered"], [[e.input or "", e.output or ""] for e in kept])
        say(f"\n{self._url}/examples?alert={alert.id}\n")

    def _rollout(self, name: str, canary: DemoVariant, what: str) -> None:
        def final() -> RolloutStatus | None:
            status = self.stage.rollout(name)
            return status if status.verdict in ("revert", "promote") else None

        baseline = self.production
        self.stage.start(name, baseline, canary)
        say(f"{canary.name} has {what}. Each question goes to {baseline.name} and to it.", "bold")
        say(f"{self._url}/rollouts/{name}\n")
        status = self.stage.flow_until([baseline, canary], final, _PATIENCE)
        if not status:
            raise AntimodeError(f"{name} reached no verdict. {self.stage.rollout(name).reason}")
        if status.verdict == "promote":
            self.production = canary
        _show_verdict(status)
        if self._receiver:
            try:
                hook = self._receiver.verified.get(timeout=_PATIENCE)
            except queue.Empty:
                raise AntimodeError("the demo's receiver got no webhook") from None
            say(f"The receiver got a signed webhook: {hook['verdict']} {hook['rollout']}.", "bold")
        say("")


def _is_split_by_a_topic(alert: Alert) -> bool:
    """With few examples, discovery may find only a symptom, such as the answers' length."""
    found = alert.discovery
    is_explained = found is not None and found.has_topics and found.unexplained < 0.25
    return alert.kind == "bimodal_drift" and is_explained


def _show_verdict(status: RolloutStatus) -> None:
    colour = "green" if status.verdict == "promote" else "red"
    say(f"{str(status.verdict).upper()}  {status.reason}\n", f"bold {colour}")
    rows = [
        [check.slice, amount("faithful", check.baseline), amount("faithful", check.canary)]
        for check in status.checks
        if check.metric == "faithful" and (check.slice == ALL or "language" in check.slice)
    ]
    show_table(["mean faithful in", str(status.baseline), str(status.canary)], sorted(rows))
    say("")
