"""What a hook is told."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import to_json

Event = Literal[
    "stop", "revert", "promote", "resume", "step", "alert", "regressed", "resolved", "test"
]

ANY_ROLLOUT = "*"
"""Stands for every rollout, when the store has lost their names."""
_VERDICTS = ("stop", "revert", "promote")
_TYPES = {
    "alert": "alert.firing",
    "regressed": "alert.regressed",
    "resolved": "alert.resolved",
    "test": "test",
}


class Message(BaseModel):
    id: str
    """The same in every attempt, so that a receiver can drop repeats."""
    event: Event
    subject: str
    """What it is about, such as `rollout/v2/1`. Order and staleness hold within a subject."""
    time: datetime
    title: str
    text: str
    labels: dict[str, str] = {}
    """The same in every message on a subject: Alertmanager knows an alert by them."""
    link: str | None = None
    data: dict[str, Any] = {}
    observe_only: bool = False
    rollouts: list[str] = []
    """The rollouts that a hook might act on when it hears this, by name."""
    ends_withdrawal: bool = False
    """It decides the fate of a canary whose traffic a restore has taken away."""

    @property
    def headline(self) -> str:
        return f"[observe only] {self.title}" if self.observe_only else self.title

    def payload(self) -> bytes:
        """The JSON for programs. Only a verdict to act on has `verdict`, at any level."""
        body: dict[str, Any] = {
            "type": _TYPES.get(self.event, f"rollout.{self.event}"),
            "timestamp": self.time,
            "id": self.id,
            "subject": self.subject,
            "title": self.headline,
            "text": self.text,
            "labels": self.labels,
            "link": self.link,
            "data": {key: value for key, value in self.data.items() if key != "verdict"},
        }
        if self.observe_only:
            body |= {"type": "observed", "data": {"would": self.event, "details": body["data"]}}
        elif self.event in _VERDICTS:
            body |= {
                "verdict": self.event,
                "reason": self.data.get("reason", self.text),
                "rollout": self.labels.get("rollout", self.data.get("name")),
                "data": self.data,
            }
        return to_json(body, inf_nan_mode="null")
