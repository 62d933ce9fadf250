"""Alerts in Prometheus Alertmanager, kept firing by repetition."""

import asyncio
import re
import time
from typing import Any, Literal, Self

import httpx
from pydantic import Field, model_validator
from pydantic_core import to_json

from antimode.hooks.http import HttpReceiver, Url
from antimode.hooks.message import Event, Message
from antimode.hooks.receiver import DeliveryError
from antimode.schema import PositiveDuration, moment

_PATH = "/api/v2/alerts"
_REPEATS_BEFORE_LAPSE = 5
_ALERTS: dict[Event, tuple[str, str]] = {
    "stop": ("RolloutStopped", "critical"),
    "revert": ("RolloutReverted", "critical"),
    "alert": ("Alert", "warning"),
    "test": ("Test", "info"),
}
_ENDS: dict[Event, Event] = {
    "resume": "stop",
    "promote": "stop",
    "revert": "stop",
    "resolved": "alert",
}


class AlertmanagerHook(HttpReceiver):
    type: Literal["alertmanager"] = "alertmanager"
    urls: tuple[Url, ...] = Field((), repr=False)
    """The address of every Alertmanager replica. In `url_env`, put spaces between them."""
    events: tuple[Event, ...] = ("stop", "revert", "alert")
    test: bool = True
    resend: PositiveDuration = Field(60.0, le=3600)
    """How often a firing alert is sent again."""
    revert_fires_for: PositiveDuration = 3600.0
    """How long a revert's alert fires. Nothing follows a revert, so it ends by itself."""

    @model_validator(mode="after")
    def _can_fire(self) -> Self:
        if bool(self.urls) == bool(self.url_env):
            raise ValueError("give either urls or url_env")
        if {"step", "regressed"} & {*self.events} or not _ALERTS.keys() & self.events:
            raise ValueError("only stop, revert and alert can fire in Alertmanager")
        return self

    def written_urls(self) -> list[str]:
        return list(self.urls)

    def subscriptions(self) -> set[Event]:
        return {*self.events, *(end for end, start in _ENDS.items() if start in self.events)}

    def repeat_after(self, event: Event, age: float) -> float | None:
        over = event == "revert" and age >= self.revert_fires_for
        return self.resend if event in _ALERTS and event in self.events and not over else None

    async def send(self, message: Message, seconds: float) -> None:
        body = to_json(self._alerts(message))

        async def failure_at(address: str) -> str | None:
            url = httpx.URL(address)
            path = url.path.rstrip("/").removesuffix(_PATH) + _PATH
            try:
                await self.post(url.copy_with(path=path), body, seconds)
            except DeliveryError as error:
                return error.reason
            return None

        outcomes = await asyncio.gather(*map(failure_at, self.addresses()))
        if any(outcomes):
            raise DeliveryError("; ".join(filter(None, outcomes)), arrived=not all(outcomes))

    def _alerts(self, message: Message) -> list[dict[str, Any]]:
        now = time.time()
        ends: dict[Event, float] = {}
        if message.event in _ENDS:
            ends[_ENDS[message.event]] = now
        if message.event in _ALERTS and message.event in (*self.events, "test"):
            ends[message.event] = now + _REPEATS_BEFORE_LAPSE * self.resend
        return [
            {
                "labels": _labels(message, event),
                "annotations": {"summary": message.headline, "description": message.text},
                "startsAt": moment(min(message.time.timestamp(), now)),
                "endsAt": moment(end),
                **({"generatorURL": message.link} if message.link else {}),
            }
            for event, end in ends.items()
        ]


def _labels(message: Message, event: Event) -> dict[str, str]:
    name, severity = _ALERTS[event]
    if message.observe_only:
        name, severity = f"Observed{name}", "info"
    own = {re.sub(r"^\d|\W", "_", k, flags=re.ASCII): v for k, v in message.labels.items() if v}
    return own | {"alertname": f"Antimode{name}", "severity": severity, "subject": message.subject}
