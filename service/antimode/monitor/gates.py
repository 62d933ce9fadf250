"""Hard gates that are broken outside a rollout: one alert for each spell of violations."""

from collections.abc import Collection

from pydantic import BaseModel

from antimode.events.slices import ALL
from antimode.monitor.alert import Alert, gate_alert
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.detector import Tally
from antimode.monitor.drift.history import History
from antimode.monitor.drift.reference import Slices, Subject

_GAPS = 10


class Breach(BaseModel):
    alert: Alert
    subject: Subject
    violations: int
    counted_to: float
    last_violation: float
    level: Tally | None = None
    """Of a whole window, as people were last told of it."""
    accepted: bool = False

    def is_over(self, now: float, config: DriftConfig) -> bool:
        """After ten of its own usual gaps, so that rare violations are one incident too."""
        lasted = self.last_violation - self.alert.time.timestamp() + config.window
        quiet = min(max(_GAPS * lasted / self.violations, config.window), config.reference)
        return now - self.last_violation >= quiet


class Gates(BaseModel):
    breaches: list[Breach] = []

    @property
    def firing(self) -> list[Alert]:
        return [breach.alert for breach in self.breaches if not breach.accepted]

    def start(
        self, history: History, start: float, now: float, guarded: Collection[str], tick: float
    ) -> list[Alert]:
        """`guarded` names the variants whose gates a rollout answers for."""
        known, started = {breach.subject for breach in self.breaches}, []
        for subject, slices in history.between(start, now).items():
            if not _violations(slices) or subject in known or subject[0] in guarded:
                continue
            clean, broken = start, now
            while broken - clean > tick:
                middle = clean + max((broken - clean) // (2 * tick), 1) * tick
                early = _violations(history.of(subject, start, middle))
                clean, broken = (clean, middle) if early else (middle, broken)
            alert = gate_alert(subject, history.of(subject, clean, now) or slices, clean, now)
            self.breaches.append(
                Breach(
                    alert=alert,
                    subject=subject,
                    violations=_violations(slices),
                    counted_to=now,
                    last_violation=now,
                )
            )
            started.append(alert)
        return started

    def follow(self, history: History, now: float, config: DriftConfig) -> list[Alert]:
        """The alerts that end or get much worse."""
        changes = []
        for breach in [breach for breach in self.breaches if breach.counted_to < now]:
            if fresh := _violations(history.of(breach.subject, breach.counted_to, now)):
                breach.violations, breach.last_violation = breach.violations + fresh, now
            breach.counted_to = now
            window = history.of(breach.subject, now - config.window, now)
            if _violations(window):
                changes += _show(breach, window, now, config)
            elif breach.is_over(now, config):
                self.breaches.remove(breach)
                ended = breach.alert.resolved(now, "No answer has broken the gate for a while.")
                changes += [] if breach.accepted else [ended]
        return changes

    def accept(self, alert: Alert) -> None:
        """Until this spell ends or gets much worse."""
        next(breach for breach in self.breaches if breach.alert.id == alert.id).accepted = True


def _violations(slices: Slices) -> int:
    return slices[ALL].violations if ALL in slices else 0


def _show(breach: Breach, window: Slices, now: float, config: DriftConfig) -> list[Alert]:
    alert, seen, level = breach.alert, window[ALL], breach.level
    if now < alert.time.timestamp() + config.window:
        return []
    since = (alert.since or alert.time).timestamp()
    breach.alert = alert.with_figures_of(gate_alert(breach.subject, window, since, now))
    tally = Tally(seen.violations, seen.n, seen.design_effect)
    if level is None or (
        alert.worsened_at and now <= alert.worsened_at.timestamp() + config.window
    ):
        breach.level = tally
    elif tally.z_over(level) >= 5 and tally.share >= level.share + max(level.share, 0.1):
        breach.level, breach.accepted, breach.alert = tally, False, breach.alert.worsen(now)
        return [breach.alert]
    return []
