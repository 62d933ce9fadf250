"""The life of alerts: each fires once for one cause, again if much worse, and resolves once."""

from collections.abc import Collection
from dataclasses import dataclass, field

from pydantic import BaseModel

from antimode.errors import ConflictError
from antimode.events.slices import ALL
from antimode.monitor.alert import ACCEPTED, Alert
from antimode.monitor.drift.cause import family
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.detector import Comparison, z_threshold
from antimode.monitor.drift.dormant import DormantReferences
from antimode.monitor.drift.history import DAY, History, Subjects, pooled
from antimode.monitor.drift.reference import Acceptance, References, Slices, Subject
from antimode.monitor.drift.scan import Scan
from antimode.monitor.drift.silence import Traffic
from antimode.monitor.gates import Gates
from antimode.monitor.incident import Incident
from antimode.monitor.triage import Triage
from antimode.stats.shape import MIN_EVENTS


class AlertState(BaseModel):
    incidents: list[Incident] = []
    references: References = References()
    dormant: DormantReferences = DormantReferences()
    traffic: Traffic = Traffic()
    gates: Gates = Gates()
    series: int = 0
    """How many the last window held."""
    last_look: float = 0.0

    @property
    def firing(self) -> list[Alert]:
        drifts = (incident.alert for incident in self.incidents)
        return [*drifts, *self.gates.firing, *self.traffic.alerts]


class WatchState(BaseModel):
    alerts: AlertState = AlertState()
    window_events: int = 0
    promotions: list[str] = []
    """Recent rollouts whose canary has inherited its reference."""


@dataclass
class Alerting:
    """Changes `state` in place. Methods return the alerts that started, worsened or ended."""

    config: DriftConfig
    state: AlertState = field(default_factory=AlertState)

    def look(
        self, now: float, history: History, guarded: Collection[str] = (), last: bool = False
    ) -> list[Alert]:
        """Judge every span that ends `now`. Call it every step, after `state.traffic.look`.

        `guarded` names the canaries of rollouts. `last` says that no look will follow.
        """
        state, config = self.state, self.config
        window = history.between(now - config.window, now)
        state.series = sum(map(len, window.values()))
        self._keep_references(now, history, window)
        changes = state.gates.follow(history, now, config)
        for alert in changes:
            if alert.state == "resolved" and alert.metric:
                state.references.mark((alert.variant, alert.metric)).cleared = now
        start = min(now - config.window, max(state.last_look or now, now - config.reference))
        changes += state.gates.start(history, start, now, guarded, config.tick)
        state.last_look = now
        triage = self._triage(now, history, last)
        for incident in list(state.incidents):
            if ending := triage.follow(incident, state.traffic):
                changes.append(self._resolve(incident, now, ending))
                if now - incident.alert.time.timestamp() > DAY:
                    state.references.mark(incident.subject).long_incident = (incident.since, now)
        return changes + triage.changes(quick=False)

    def glance(self, now: float, history: History, guarded: Collection[str] = ()) -> list[Alert]:
        """Judge the shortest spans alone. Call it every tick between looks."""
        config = self.config
        start = now - min(5 * config.tick, config.window)
        changes = self.state.gates.start(history, start, now, guarded, config.tick)
        return changes + self._triage(now, history, last=False).changes(quick=True)

    def accept(self, alert_id: str, now: float, by: str, reason: str) -> Alert:
        """Make the level behind one firing alert the reference, or its silence a usual lull."""
        state, resolution = self.state, f"{ACCEPTED} by {by}: {reason}"
        alert = next((alert for alert in state.firing if alert.id == alert_id), None)
        if alert is None:
            raise ConflictError(f"alert {alert_id} has already resolved")
        incident = next((i for i in state.incidents if i.alert.id == alert_id), None)
        if incident:
            alert = self._accept(incident, now, resolution)
        else:
            (state.gates if alert.kind == "gate" else state.traffic).accept(alert)
        return alert.resolved(now, resolution)

    def inherit(self, variant: str, baseline: str, history: History, now: float) -> None:
        until = now + self.config.window + self.config.reference
        end = now - self.config.window
        trailing = history.between(end - self.config.reference, end)
        dormant = self.state.dormant.take(baseline)
        self.state.references.inherit(variant, baseline, trailing, dormant, until)
        self.state.traffic.newcomers.pop(variant, None)

    def _triage(self, now: float, history: History, last: bool) -> Triage:
        state = self.state
        scan = Scan(self.config, history, state.references, {}, z_threshold(state.series), now)
        return Triage(scan, state.incidents, state.gates, patient=not last)

    def _keep_references(self, now: float, history: History, window: Subjects) -> None:
        state, config = self.state, self.config
        references, dormant = state.references, state.dormant
        firing = {incident.subject for incident in state.incidents}
        if state.last_look and now - state.last_look > config.reference / 2:
            # The trailing span of the last look is the last good one.
            then = history.between(state.last_look - config.reference, state.last_look)
            dormant.set_aside(references, {}, then, firing, now, config)
        past = history.trailing(now - config.window)
        self._hand_over(history, past, now)
        expected = {s: seen for s, seen in past.items() if s[0] in state.traffic.flows}
        dormant.discard(past.keys() - expected.keys())
        dormant.set_aside(references, window, expected, firing, now, config)
        references.advance(now, window, firing)
        for subject, slices in window.items():
            hold = references.get(subject)
            if hold and hold.adopt_at is not None and now >= hold.adopt_at and slices[ALL].n:
                self._adopt(subject, hold.adopt_at - config.window, slices, history, now)
        dormant.restore(references, window, past, now, config)

    def _hand_over(self, history: History, trailing: Subjects, now: float) -> None:
        """A variant with no history inherits from the one whose traffic it took over."""
        newcomers = self.state.traffic.newcomers
        for variant, newcomer in list(newcomers.items()):
            if newcomer.since == now and any(
                owner == variant and slices[ALL].n >= MIN_EVENTS
                for (owner, _), slices in trailing.items()
            ):
                del newcomers[variant]
            elif newcomer.predecessor:
                self.inherit(variant, newcomer.predecessor, history, now)

    def _accept(self, incident: Incident, now: float, resolution: str) -> Alert:
        subject, blamed = incident.subject, incident.alert.slice
        alert = self._resolve(incident, now, resolution)
        self.state.dormant.discard({subject})
        if hold := self.state.references.get(subject):
            others = {i.series.slice for i in self.state.incidents if i.subject == subject}
            if incident.why.cause == "slice_worse":
                others |= {name for name in hold.slices if family(name) == family(blamed)}
            # Of two acceptances in one window, each takes its own slices off the list.
            pending = set(hold.unaccepted) if hold.adopt_at is not None else others
            hold.unaccepted = sorted((others & pending) - {blamed, incident.series.slice})
            sent = (alert.worsened_at or alert.time).timestamp()
            hold.adopt_at = max(sent + self.config.window, hold.adopt_at or 0.0)
        return alert

    def _adopt(
        self, subject: Subject, since: float, window: Slices, history: History, now: float
    ) -> None:
        config, references = self.config, self.state.references
        # A window of thin traffic is too little to judge by.
        start = now - config.window
        if window[ALL].n < 10 * MIN_EVENTS:
            start = max(min(since, start), now - config.reference)
        level = history.of(subject, start, now)
        days = self._triage(now, history, False).scan.cycles(subject, start, now, since).days()
        usual = pooled([history.of_line(references.line(subject), *span) for span in days])
        until = now + config.reference + max([config.window, *config.long_spans])
        sizes = {
            name: max(Comparison(level[name], usual[name], config).mean_size, 0.0)
            for name in references.adopt(subject, level, until)
            if name in usual
        }
        references.mark(subject).accepted = Acceptance(since=since, sizes=sizes)

    def _resolve(self, incident: Incident, now: float, resolution: str) -> Alert:
        state, subject = self.state, incident.subject
        state.incidents.remove(incident)
        state.references.mark(subject).cleared = now
        hold = state.references.get(subject)
        if hold and hold.until is not None:
            # The trailing reference holds the incident for one more span.
            hold.until = now + self.config.window + self.config.reference
        for other in state.incidents:
            if other.subject == subject:
                other.level_due = now
                other.level_since = max(other.changed, now - self.config.window)
        alert = incident.alert.with_figures_of(incident.worst or incident.alert)
        return alert.resolved(now, resolution)
