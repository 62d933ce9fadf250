"""What a signal amounts to: a new alert, a firing one that got much worse, or nothing new."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from antimode.events.slices import ALL
from antimode.monitor.alert import Alert, drift_alert
from antimode.monitor.distribution import Series
from antimode.monitor.drift.cause import NOWHERE, Explanation, explain, has_suspect
from antimode.monitor.drift.detector import Comparison, Finding, tally
from antimode.monitor.drift.history import DAY
from antimode.monitor.drift.reference import Slices, Subject, snapshots
from antimode.monitor.drift.scan import SAME_HOURS, Scan, Signal
from antimode.monitor.drift.silence import Traffic
from antimode.monitor.gates import Gates
from antimode.monitor.incident import Incident

_MAX_ALSO_IN = 10
_MUCH_WORSE = 4  # times the least change that matters
_CLEAR_Z = 3.0
_ALL_OF_IT = 0.9
_FEW_EVENTS = 20


class Change(NamedTuple):
    """A signal, measured from its onset."""

    since: float
    current: Slices
    usual: Slices
    where: str
    finding: Finding
    why: Explanation


@dataclass(frozen=True)
class Triage:
    scan: Scan
    incidents: list[Incident]
    gates: Gates
    patient: bool
    """Another look will follow, so an alert may wait a moment to be described rightly."""

    def changes(self, quick: bool) -> list[Alert]:
        levels = {}
        for incident in sorted(self.incidents, key=lambda incident: incident.changed):
            self._settle(incident)
            levels[incident.subject] = incident.level or {}, incident.changed
        triage = replace(self, scan=replace(self.scan, levels=levels))
        alerts = [
            triage._beside(signal) if signal.subject in levels else triage._start(signal)
            for signal in triage.scan.signals(quick)
            if not self._is_gate(signal)
        ]
        return [alert for alert in alerts if alert]

    def follow(self, incident: Incident, traffic: Traffic) -> str | None:
        """Why the incident is over, if it is."""
        config, now, (variant, name, _) = self.scan.config, self.scan.now, incident.series
        if self.scan.references.get(incident.subject) is None:
            return "The criterion was changed."
        if name not in traffic.flows.get(variant, {}):
            return "Its traffic has ended."
        length = DAY if incident.creep else config.window
        start = max(now - length, incident.changed)
        current, usual = self._sides(incident, start)
        if name not in usual or name not in current or not current[name].n:
            gone = now - incident.last_measured > config.reference
            return "It is no longer measured." if gone else None
        comparison = Comparison(current[name], usual[name], config)
        if incident.has_recovered(comparison, self.scan.threshold, config.step / length, now):
            return "Back at the reference level."
        return None

    def _sides(self, incident: Incident, start: float) -> tuple[Slices, Slices]:
        """The events since `start`, and what would be usual for them."""
        scan, subject = self.scan, incident.subject
        current, hold = scan.history.of(subject, start, scan.now), scan.references.get(subject)
        if ALL not in current or not hold or hold.fingerprint != current[ALL].metric.fingerprint:
            return {}, {}
        held = hold.restore(current[ALL].metric)
        if incident.creep or hold.until is None:
            return current, held
        cycles = scan.cycles(subject, start, scan.now, before=incident.since)
        return current, cycles.expected(incident.series.slice, incident.finding.cut, held)

    def _settle(self, incident: Incident) -> None:
        """An alert is sent on its first few events. Later ones correct its level and its blame."""
        config, now, cut = self.scan.config, self.scan.now, incident.finding.cut
        if incident.level is not None and (incident.level_due is None or now < incident.level_due):
            return
        start = min(max(incident.changed + config.tick, now - DAY), now - config.tick)
        current, usual = self._sides(incident, start)
        name = incident.series.slice
        if name not in usual or name not in current or not current[name].n:
            return
        whole = (incident.alert.worsened_at or incident.alert.time).timestamp() + config.window
        incident.level, incident.level_due = snapshots(current), whole if now < whole else None
        alone = len(self._of(incident.subject)) == 1
        if incident.why.cause == "unlocated" and incident.level_due is None and alone:
            why = explain(current, usual, cut)
            if why.cause == "slice_worse":
                name, incident.why, incident.worst = why.slice, why, None
                incident.series = incident.series._replace(slice=name)
                incident.alert = incident.alert.blaming(why)
            elif why.cause == "unlocated" and why != incident.why:
                incident.why, incident.worst = why, None
        comparison = Comparison(current[name], usual[name], config)
        incident.growth = max(incident.growth, comparison.growth(cut))
        incident.show(comparison, now)

    def _of(self, subject: Subject) -> list[Incident]:
        return [incident for incident in self.incidents if incident.subject == subject]

    def _is_gate(self, signal: Signal) -> bool:
        """Violations that already have an alert need no second one as a rising share."""
        if not any((alert.variant, alert.metric) == signal.subject for alert in self.gates.firing):
            return False
        name, finding = _leader(signal)
        seen = signal.current[name]
        growth = Comparison(seen, signal.reference.slices[name], self.scan.config).growth(
            finding.cut
        )
        return 2 * seen.violations >= growth * seen.n

    def _measure(self, signal: Signal, besides: tuple[str, ...] = ()) -> Change | None:
        """When it began, the one slice to watch, what is wrong there, and why."""
        scan, subject, usual = self.scan, signal.subject, signal.reference.slices
        config, now = scan.config, scan.now
        leader, finding = _leader(signal)
        since, current = signal.start, signal.current
        if not self._is_creep(signal):
            since = scan.onset(signal, leader, finding.cut)
            current = scan.history.of(subject, since, now)
            if subject not in scan.levels and not scan.references.is_pinned(subject):
                usual = scan.cycles(subject, since, now).expected(ALL, finding.cut, usual)
        why = explain(current, usual, finding.cut, besides)
        young = self.patient and now - since < 2 * config.step
        if young and why == NOWHERE and has_suspect(current, usual, finding.cut):
            return None
        where = why.slice if why.cause == "slice_worse" else ALL
        if Comparison(current[where], usual[where], config).size(*finding[:2]) < 1:
            where = leader
        comparison = Comparison(current[where], usual[where], config)
        is_cycle = usual is not signal.reference.slices
        if comparison.z(finding.cut) < (scan.threshold - 1 if is_cycle else _CLEAR_Z):
            return None  # The hours since the onset are as they always are.
        if comparison.now.metric.kind == "score" and not comparison.is_pass_fail:
            mixed = tally(comparison.now, finding.cut).share < _ALL_OF_IT
            # Its first moments may hold both the old and the new, and a few events have no shape.
            if young and ((mixed and now - since <= config.tick) or comparison.now.n < _FEW_EVENTS):
                return None
            half = max((now - since) // (2 * config.tick), 1) * config.tick
            later = scan.history.of(subject, now - half, now)
            finding = replace(comparison, latest=later.get(where)).refine(
                finding, current[ALL], later.get(ALL)
            )
        return Change(since, current, usual, where, finding, why)

    def _is_creep(self, signal: Signal) -> bool:
        return signal.end - signal.start == DAY != self.scan.config.window

    def _start(self, signal: Signal) -> Alert | None:
        change = self._measure(signal)
        return self._fire(signal, change) if change else None

    def _beside(self, signal: Signal) -> Alert | None:
        """A further fall is a second alert if it has another cause, and else may be a worse one."""
        scan, incidents = self.scan, self._of(signal.subject)
        blamed = tuple(i.why.slice for i in incidents if i.why.cause == "slice_worse")
        change = self._measure(signal, blamed)
        if change is None:
            return None
        (_, current, level, where, finding, why), cut = change, change.finding.cut
        usual = scan.held_or_trailing(signal.subject, signal.start, current).slices
        if where not in usual:
            return None
        whole = Comparison(current[where], usual[where], scan.config)
        if whole.z(cut) < _CLEAR_Z or whole.size(*finding[:2]) < 1:
            return None
        same = [i for i in incidents if (i.why.slice, i.why.cause) == (why.slice, why.cause)]
        if not same and why.cause == "slice_worse":
            unlocated = [i for i in incidents if i.why.cause == "unlocated" and i.level_due]
            same = unlocated  # Its blame is still to be settled.
        elif not same:
            same = [
                i for i in incidents if i.series.slice == ALL and i.why.cause != "traffic_moved"
            ]
            if not same and (why.cause == "traffic_moved" or not _spread(change, blamed)):
                same = incidents
        if not same:
            return self._fire(signal, change._replace(usual=usual))
        further = Comparison(current[where], level[where], scan.config)
        told = Comparison(level[where], usual[where], scan.config).size(*finding[:2])
        gross = replace(further, config=scan.config.gross).size("shift", cut) >= 1
        if not gross and further.size(*finding[:2]) < max(_MUCH_WORSE, told):
            return None
        return self._worsen(same[-1], change)

    def _worsen(self, incident: Incident, change: Change) -> Alert:
        scan, name = self.scan, incident.series.slice
        incident.level, incident.level_since = snapshots(change.current), change.since
        incident.level_due, incident.recovery = scan.now + scan.config.tick, 0.0
        current, usual = self._sides(incident, change.since)
        if name in current and name in usual:
            incident.show(Comparison(current[name], usual[name], scan.config), scan.now)
        incident.alert = incident.alert.worsen(scan.now)
        return incident.alert

    def _fire(self, signal: Signal, change: Change) -> Alert:
        scan, (since, current, usual, where, finding, why) = self.scan, change
        subject, reference, creep = signal.subject, signal.reference, self._is_creep(signal)
        series = Series(subject[0], where, subject[1])
        comparison = Comparison(current[where], usual[where], scan.config)
        began = reference.day[1] if reference.day else since
        alert = drift_alert(series, comparison, finding, why, began, scan.now)
        others = signal.findings.keys() - {ALL, why.slice}
        alert.also_in = sorted(others, key=lambda n: (-signal.findings[n].z, n))[:_MAX_ALSO_IN]
        alert.usual_share = tally(usual[ALL], finding.cut).share
        alert.reference_source = reference.source
        # A few hours must not stand for the whole day.
        if reference.source == SAME_HOURS or subject in scan.levels:
            reference = scan.held_or_trailing(subject, signal.start, current)
        slices = reference.slices if ALL in reference.slices else usual
        scan.references.freeze(subject, usual | slices, reference.source, scan.now)
        self.incidents.append(
            Incident(
                alert=alert,
                series=series,
                finding=finding,
                why=why,
                growth=comparison.growth(finding.cut),
                last_measured=scan.now,
                creep=creep,
                level=snapshots(current),
                level_since=since,
                level_due=scan.now + scan.config.tick,
            )
        )
        return alert


def _leader(signal: Signal) -> tuple[str, Finding]:
    findings = signal.findings
    name = max(findings, key=lambda name: findings[name].z)
    splits = findings[name].kind == "shift" and ALL in findings and findings[ALL].kind != "shift"
    return name, findings[ALL if splits else name]


def _spread(change: Change, blamed: tuple[str, ...]) -> bool:
    """Whether traffic outside the slices that already have an alert got worse too."""
    now, before = (tally(side[ALL], change.finding.cut) for side in (change.current, change.usual))
    for name in blamed:
        now = now.without(tally(change.current.get(name), change.finding.cut))
        before = before.without(tally(change.usual.get(name), change.finding.cut))
    return now.z_over(before) >= _CLEAR_Z
