"""What a signal amounts to: a new incident, a known one that got much worse, or nothing new."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from antimode.events.slices import ALL
from antimode.monitor import summary
from antimode.monitor.alert import MAX_ALSO_IN, Alert, Level
from antimode.monitor.distribution import Series
from antimode.monitor.drift.cause import CLEAR_Z, NOWHERE, Explanation, explain, family, is_general
from antimode.monitor.drift.change import DetectedChange, is_creep, leader_of, measure
from antimode.monitor.drift.detector import DriftTest, Finding, cut_value, tally
from antimode.monitor.drift.history import DAY
from antimode.monitor.drift.providers import SAME_HOURS, USUAL
from antimode.monitor.drift.reference import Slices, StoredDistribution, Subject, snapshots
from antimode.monitor.drift.scan import Due, Scan, Signal
from antimode.monitor.episode import Episode
from antimode.monitor.lifecycle import Cleared, Condition, Report
from antimode.stats.shape import MIN_EVENTS

_MUCH_WORSE = 4
"""Times the least change that matters: a further fall that is worth a second message."""
_CALM_Z = 2.0
"""An excess under this many standard deviations no longer speaks against a recovery."""
_RECOVERED = 5.0
"""The log likelihood ratio in favour of a recovery at which an alert ends."""
_SPREAD = Explanation(ALL, "unlocated", "It has spread to further slices.")


class Incident(Episode):
    """A change for the worse, and what it takes to know when it is over or much worse."""

    finding: Finding
    why: Explanation
    growth: float
    """Of the share beyond the finding's cut."""
    last_measured: float
    recovery: float = 0.0
    creep: bool = False
    """It shows only over a whole day, and so is followed over one."""
    shared: bool = False
    """That variant had only a part of the line's traffic."""
    level: dict[str, StoredDistribution] | None = None
    """Every slice, as people were last told of it."""
    level_since: float
    level_due: float | None = None
    """When to measure the level again, since it was first taken from few events."""

    def described(self, comparison: DriftTest, now: float) -> Alert:
        series, (kind, cut, _), why = self.series, self.finding, self.why
        both = comparison.now.counts + comparison.reference.counts
        before, after = (
            Level.of(seen, tally(seen, cut).share, both)
            for seen in (comparison.reference, comparison.now)
        )
        change = summary.of_drift(series, comparison, cut, self.since, self.shared)
        return Alert.about(
            series._replace(slice=why.slice),
            kind,
            self.since,
            now,
            summary=f"{change} {why.sentence}",
            cause=why.cause,
            measured_in=series.slice,
            threshold=cut_value(comparison.now.metric, cut),
            reference=before,
            now=after,
        )

    def sides(self, scan: Scan, start: float, end: float) -> tuple[Slices, Slices]:
        """The events of a span, and what would be usual. Empty unless both have its slice."""
        subject, name = self.subject, self.series.slice
        current, hold = scan.history.of(subject, start, end), scan.references.get(subject)
        if not (hold and name in current and current[name].n and name in hold.slices):
            return {}, {}
        if hold.fingerprint != current[ALL].metric.fingerprint:
            return {}, {}
        held = hold.restore(current[ALL].metric)
        if self.creep or hold.until is None:
            return current, held
        cycles = scan.cycles(subject, start, end, before=self.since)
        return current, cycles.expected(name, self.finding.cut, held)

    def follow(self, scan: Scan) -> Report | None:
        config, now, name = scan.config, scan.now, self.series.slice
        if scan.references.get(self.subject) is None:
            return Cleared(self.key, "The criterion was changed.")
        if not scan.traffic.has(self.line, name):
            return Cleared(self.key, "Its traffic has ended.")
        length = DAY if self.creep else config.window
        current, usual = self.sides(scan, max(now - length, self.level_since), now)
        if not current:
            gone = now - self.last_measured > config.reference
            return Cleared(self.key, "It is no longer measured.") if gone else None
        comparison, self.last_measured = DriftTest(current[name], usual[name], config), now
        if self.has_recovered(comparison, scan.threshold, config.step / length):
            return Cleared(self.key, "Back at the reference level.")
        if comparison.now.n >= MIN_EVENTS or self.persists(comparison, scan.threshold):
            return Condition(self.key, self.described(comparison, now))
        return None

    def is_absent(self, scan: Scan, start: float, end: float) -> bool:
        (current, usual), name = self.sides(scan, start, end), self.series.slice
        return bool(current) and self.model_copy(update={"recovery": 0.0}).has_recovered(
            DriftTest(current[name], usual[name], scan.config), scan.threshold, weight=1
        )

    def reconsider(self, current: Slices, usual: Slices, is_final: bool) -> None:
        """Blame that was laid on a few events is withdrawn, or laid at last, on more of them."""
        blamed, cause, _ = self.why
        is_measured = cause == "slice_worse" and blamed in current and blamed in usual
        if is_measured and is_general(blamed, current, usual, self.finding.cut):
            self.why, self.growth = NOWHERE, 0.0
            self.series = self.series._replace(slice=ALL)
        elif cause == "unlocated" and is_final and self.why != _SPREAD:
            why = explain(current, usual, self.finding.cut)
            self.why = self.why if why.cause == "traffic_moved" else why
            if why.cause == "slice_worse":
                self.series = self.series._replace(slice=why.slice)

    def persists(self, comparison: DriftTest, threshold: float) -> bool:
        kind, cut, _ = self.finding
        return comparison.z(cut) >= threshold and comparison.size(kind, cut) >= 1

    def has_recovered(self, comparison: DriftTest, threshold: float, weight: float) -> bool:
        """`weight` is the share of the comparison's events that the last look did not see."""
        kind, cut, _ = self.finding
        # A running sum, so that neither thin traffic nor one lucky window ends an alert.
        total = max(self.recovery + comparison.recovery(cut, self.growth) * weight, 0.0)
        self.recovery = 0.0 if self.persists(comparison, threshold) else total
        is_calm = comparison.z(cut) < _CALM_Z or comparison.size(kind, cut) < 0.5
        return is_calm and self.recovery >= _RECOVERED


@dataclass(frozen=True)
class Triage:
    scan: Scan
    incidents: list[Incident]
    broken_gates: Collection[Subject]
    patient: bool
    """Another look will follow, so an alert may wait a moment to be described rightly."""

    def reports(self, quick: bool) -> Iterator[Report]:
        for incident in self.incidents:
            yield from self._settle(incident)
        due = [*self.scan.due(quick)]
        yield from self._in_other_slices(due)
        by_age = sorted(self.incidents, key=lambda incident: incident.sent)
        levels = {i.subject: (i.level or {}, i.level_since) for i in by_age}
        triage = replace(self, scan=replace(self.scan, levels=levels))
        for signal in triage.scan.signals(due):
            if not self._is_gate(signal) and (change := measure(triage.scan, signal, self.patient)):
                is_known = signal.span.subject in levels
                yield from triage._beside(change) if is_known else triage._start(change)

    def _settle(self, incident: Incident) -> Iterator[Condition]:
        """An alert is sent on its first few events. Later ones correct its level and its blame."""
        config, now, cut = self.scan.config, self.scan.now, incident.finding.cut
        if incident.level is not None and (incident.level_due is None or now < incident.level_due):
            return
        start = min(max(incident.level_since + config.tick, now - DAY), now - config.tick)
        current, usual = incident.sides(self.scan, start, now)
        if not current:
            return
        age = now - incident.sent
        incident.level = snapshots(current)
        incident.level_due = incident.sent + min(4 * age, config.window)
        is_final = age >= config.window
        incident.level_due = None if is_final else incident.level_due
        if len(self._of(incident.subject)) == 1:
            incident.reconsider(current, usual, is_final)
        name = incident.series.slice
        comparison = DriftTest(current[name], usual[name], config)
        incident.growth = max(incident.growth, comparison.growth(cut))
        yield Condition(incident.key, incident.described(comparison, now))

    def _of(self, subject: Subject) -> list[Incident]:
        return [incident for incident in self.incidents if incident.subject == subject]

    def _is_gate(self, signal: Signal) -> bool:
        """Violations that already have an alert need no second one as a rising share."""
        if signal.span.subject not in self.broken_gates:
            return False
        name, finding = leader_of(signal)
        seen, usual = signal.span.current[name], signal.reference.slices[name]
        growth = DriftTest(seen, usual, self.scan.config).growth(finding.cut)
        return 2 * seen.violations >= growth * seen.n

    def _in_other_slices(self, due: Sequence[Due]) -> Iterator[Condition]:
        """Where some values of an attribute have alerts, judge its others as if none had."""
        besides = {}
        for subject in {incident.subject for incident in self.incidents}:
            whys = [incident.why for incident in self._of(subject)]
            is_located = all(why.cause == "slice_worse" for why in whys)
            if is_located and len({family(why.slice) for why in whys}) == 1:
                besides[subject] = [why.slice for why in whys]
        scan = replace(self.scan, history=self.scan.history.outside(besides))
        for signal in scan.signals(due) if besides else ():
            change = measure(scan, signal, self.patient)
            if change and change.why.cause == "slice_worse":
                yield from self._start(change)

    def _beside(self, change: DetectedChange) -> Iterator[Condition]:
        """A further fall is a second alert if it has another cause, and else may be a worse one."""
        signal, _, current, level, where, finding, _ = change
        config, incidents, cut = self.scan.config, self._of(signal.span.subject), finding.cut
        usual = self.scan.reference(signal.span, USUAL).slices
        if where not in usual:
            return
        whole = DriftTest(current[where], usual[where], config)
        if whole.z(cut) < CLEAR_Z or whole.size(*finding[:2]) < 1:
            return
        if not (same := _with_the_cause_of(change, incidents)):
            yield from self._start(change._replace(usual=usual))
            return
        further = DriftTest(current[where], level[where], config)
        told = DriftTest(level[where], usual[where], config).size(*finding[:2])
        gross = replace(further, config=config.gross).size("shift", cut) >= 1
        if gross or further.size(*finding[:2]) >= max(_MUCH_WORSE, told):
            yield from self._worsen(same[-1], change, tell=True)

    def _worsen(self, known: Incident, change: DetectedChange, tell: bool) -> Iterator[Condition]:
        config, now, name = self.scan.config, self.scan.now, known.series.slice
        current, usual = known.sides(self.scan, change.since, now)
        if current:
            known.level, known.level_since = snapshots(current), change.since
            known.sent, known.level_due, known.recovery = now, now + config.tick, 0.0
            alert = known.described(DriftTest(current[name], usual[name], config), now)
            yield Condition(known.key, alert, worse=tell)

    def _start(self, change: DetectedChange) -> Iterator[Condition]:
        scan, (signal, since, current, usual, where, finding, why) = self.scan, change
        subject, reference, creep = signal.span.subject, signal.reference, is_creep(scan, signal)
        comparison = DriftTest(current[where], usual[where], scan.config)
        variant, began, shared, is_deploy = change.origin(scan)
        # One deploy is one cause, whichever slices it reaches in turn, if all traffic shows it.
        is_wide = DriftTest(current[ALL], usual[ALL], scan.config).size(*finding[:2]) >= 1
        for known in self._of(subject):
            if is_deploy and is_wide and known.series.variant == variant:
                is_news, known.why, known.growth = known.why.slice != ALL, _SPREAD, 0.0
                known.series = known.series._replace(slice=ALL)
                yield from self._worsen(known, change, is_news)
                return
        incident = Incident(
            line=subject[0],
            series=Series(variant, where, subject[1]),
            shared=shared,
            finding=finding,
            why=why,
            since=began,
            sent=scan.now,
            growth=comparison.growth(finding.cut),
            last_measured=scan.now,
            creep=creep,
            level=snapshots(scan.history.of(subject, since, scan.now)),
            level_since=since,
            level_due=scan.now + scan.config.tick,
        )
        alert = incident.described(comparison, scan.now)
        others = signal.findings.keys() - {ALL, why.slice}
        alert.also_in = sorted(others, key=lambda n: (-signal.findings[n].z, n))[:MAX_ALSO_IN]
        alert.reference_source = reference.source
        # A few hours must not stand for the whole day, nor one incident's level for what is usual.
        if reference.source == SAME_HOURS or self._of(subject):
            reference = scan.reference(signal.span, USUAL)
        scan.references.freeze(subject, usual | reference.slices, reference.source, scan.now)
        yield incident.opened(alert, self.incidents)


def _with_the_cause_of(change: DetectedChange, incidents: list[Incident]) -> list[Incident]:
    why = change.why
    if same := [i for i in incidents if (i.why.slice, i.why.cause) == (why.slice, why.cause)]:
        return same
    if why.cause == "slice_worse":
        # These name no slice yet, and may still turn out to be about this one.
        return [i for i in incidents if i.why.cause == "unlocated" and i.level_due]
    if same := [i for i in incidents if i.series.slice == ALL and i.why.cause != "traffic_moved"]:
        return same
    cut = change.finding.cut
    now, before = (tally(side[ALL], cut) for side in (change.current, change.usual))
    for name in (i.why.slice for i in incidents if i.why.cause == "slice_worse"):
        now = now.without(tally(change.current.get(name), cut))
        before = before.without(tally(change.usual.get(name), cut))
    has_spread = why.cause != "traffic_moved" and now.z_over(before) >= CLEAR_Z
    return [] if has_spread else incidents
