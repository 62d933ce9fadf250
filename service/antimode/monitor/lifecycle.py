"""The life of every alert: it fires once, again if much worse, and ends or is accepted once.

Detectors only report what they see. Whatever people are told is decided here.
"""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel

from antimode.errors import ConflictError
from antimode.monitor.alert import Alert
from antimode.schema import moment

_FIGURES = "summary", "reference", "now", "slice", "measured_in", "cause"
"""The fields that follow the detector while an alert fires."""


class Condition(NamedTuple):
    """Something is wrong. While it lasts, its detector reports it under the same key."""

    key: str
    alert: Alert
    worse: bool = False


class Cleared(NamedTuple):
    key: str
    why: str


Report = Condition | Cleared


class Lifecycle(BaseModel):
    open: dict[str, Alert] = {}
    """By key. An accepted alert stays here, so that its condition does not raise it again."""
    worst: dict[str, Alert] = {}
    """Each one as it was at its worst, which is how it is remembered."""

    @property
    def firing(self) -> list[Alert]:
        return [alert for alert in self.open.values() if alert.state == "firing"]

    def reconcile(self, reports: Iterable[Report], now: float) -> list[Alert]:
        """The alerts that people must hear of: those that fire, get much worse or end."""
        told = [
            self._clear(report, now) if isinstance(report, Cleared) else self._observe(report, now)
            for report in reports
        ]
        return [alert for alert in told if alert]

    def accept(self, alert_id: str, by: str, reason: str, now: float) -> Alert:
        for key, alert in self.open.items():
            if alert.id == alert_id and alert.state == "firing":
                self.open[key] = self._ended(key, now, f"Accepted by {by}: {reason}")
                self.open[key].accepted = True
                return self.open[key]
        raise ConflictError(f"alert {alert_id} has already resolved")

    def _observe(self, condition: Condition, now: float) -> Alert | None:
        key, seen, worse = condition
        if (known := self.open.get(key)) is None:
            self.open[key] = seen
            return seen
        if known.accepted and not worse:
            return None
        alert = self.open[key] = _with_figures(known, seen)
        if moved := alert.slice != known.slice:
            alert.first_slice = known.first_slice or known.slice
            alert.also_in = [name for name in known.also_in if name != alert.slice]
        worst = self.worst.get(key, known)
        is_worst = moved or (seen.now and worst.now and seen.now.bad_share >= worst.now.bad_share)
        self.worst[key] = seen if is_worst else worst
        if worse:
            alert.state, alert.resolved_at, alert.resolution = "firing", None, None
            alert.accepted, alert.worsened, alert.worsened_at = False, True, moment(now)
        return alert if worse else None

    def _clear(self, cleared: Cleared, now: float) -> Alert | None:
        key, why = cleared
        is_firing = key in self.open and self.open[key].state == "firing"
        ended = self._ended(key, now, why) if is_firing else None
        self.open.pop(key, None)
        self.worst.pop(key, None)
        return ended

    def _ended(self, key: str, now: float, why: str) -> Alert:
        alert = self.open[key]
        return _with_figures(alert, self.worst.get(key, alert)).resolved(now, why)


def _with_figures(alert: Alert, other: Alert) -> Alert:
    return alert.model_copy(update={name: getattr(other, name) for name in _FIGURES})
