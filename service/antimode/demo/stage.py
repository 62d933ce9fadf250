"""The application's side of the demo. It knows the service only by its HTTP API."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import httpx

from antimode.demo.traffic import DemoTraffic, DemoVariant
from antimode.errors import UnavailableError
from antimode.monitor.alert import Alert
from antimode.rollouts.status import RolloutStatus
from antimode.runtime.reports import Status

Found = TypeVar("Found")
_QUESTIONS_A_POST, _SECONDS_A_POST = 25, 0.2
_MAX_BACKLOG = 1000


class DemoStage:
    def __init__(self, client: httpx.Client) -> None:
        self._client, self._traffic = client, DemoTraffic(seed=1)

    def call(self, path: str, body: object = None) -> Any:
        try:
            reply = self._client.request("GET" if body is None else "POST", path, json=body)
        except httpx.HTTPError as error:
            raise UnavailableError(f"cannot reach the service ({type(error).__name__})") from None
        if not reply.is_success:
            raise UnavailableError(f"the service answered {path} with {reply.status_code}")
        return reply.json()

    def send(self, versions: Sequence[DemoVariant]) -> int:
        """A moment of traffic, or none while the service is behind. Counts the questions."""
        due = time.monotonic() + _SECONDS_A_POST
        asked = _QUESTIONS_A_POST * (Status(**self.call("/v1/status")).backlog < _MAX_BACKLOG)
        if questions := [self._traffic.question() for _ in range(asked)]:
            answers = [self._traffic.answer(q, version) for q in questions for version in versions]
            self.call("/v1/events", answers)
        time.sleep(max(due - time.monotonic(), 0))
        return asked

    def flow(self, versions: Sequence[DemoVariant], seconds: float, questions: int = 0) -> None:
        """Traffic for at least this long, and at least this much."""
        end = time.monotonic() + seconds
        while questions > 0 or time.monotonic() < end:
            questions -= self.send(versions)

    def flow_until(
        self, versions: Sequence[DemoVariant], look: Callable[[], Found | None], seconds: float
    ) -> Found | None:
        end = time.monotonic() + seconds
        while not (found := look()) and time.monotonic() < end:
            self.send(versions)
        return found

    def alerts(self) -> list[Alert]:
        return [Alert(**alert) for alert in self.call("/v1/alerts")["alerts"]]

    def rollout(self, name: str) -> RolloutStatus:
        return RolloutStatus(**self.call(f"/v1/rollouts/{name}"))

    def start(self, name: str, baseline: DemoVariant, canary: DemoVariant) -> None:
        for other in self.call("/v1/rollouts")["rollouts"]:
            if other["name"] == name and other["verdict"] in ("wait", "stop"):
                why = {"reason": "an earlier run of the demo left it running", "by": "the demo"}
                self.call(f"/v1/rollouts/{name}/revert", why)
        self.call("/v1/rollouts", {"name": name, "baseline": baseline.name, "canary": canary.name})
