"""A signal measured from its onset: when it began, where to watch it, what is wrong, and why."""

from dataclasses import replace
from typing import NamedTuple

from antimode.events.slices import ALL
from antimode.monitor.drift.cause import CLEAR_Z, NOT_YET, Explanation, explain
from antimode.monitor.drift.detector import DriftTest, Finding, tally
from antimode.monitor.drift.history import DAY
from antimode.monitor.drift.reference import Slices
from antimode.monitor.drift.scan import FaultOrigin, Scan, Signal

_ALL_OF_IT = 0.9
_FEW_EVENTS = 20


class DetectedChange(NamedTuple):
    signal: Signal
    since: float
    current: Slices
    usual: Slices
    where: str
    finding: Finding
    why: Explanation

    def origin(self, scan: Scan) -> FaultOrigin:
        span, cut, usual = self.signal.span, self.finding.cut, self.usual[self.where]
        since = day[1] if (day := self.signal.reference.day) else self.since
        if is_creep(scan, self.signal):
            # A creep is no one variant's doing, so it goes under the one that serves now.
            line = span.subject[0]
            return FaultOrigin(scan.lines.head(line), since, bool(scan.lines.deploys_in(line)))
        return scan.origin(
            span.subject, since, lambda s: tally(s.get(self.where), cut), tally(usual, cut).share
        )


def is_creep(scan: Scan, signal: Signal) -> bool:
    return signal.span.end - signal.span.start == DAY != scan.config.window


def leader_of(signal: Signal) -> tuple[str, Finding]:
    findings = signal.findings
    name = max(findings, key=lambda name: findings[name].z)
    splits = findings[name].kind == "shift" and ALL in findings and findings[ALL].kind != "shift"
    return name, findings[ALL if splits else name]


def measure(scan: Scan, signal: Signal, patient: bool) -> DetectedChange | None:
    """None if it is no change after all or, while `patient`, if it is too young to describe."""
    (subject, since, _, current), usual = signal.span, signal.reference.slices
    config, now, (leader, finding) = scan.config, scan.now, leader_of(signal)
    if not is_creep(scan, signal):
        before = tally(usual[leader], cut := finding.cut)
        since = scan.onset(signal.span, lambda seen: tally(seen.get(leader), cut).z_over(before))
        current = scan.history.of(subject, since, now)
        if subject not in scan.levels and not scan.references.is_pinned(subject):
            usual = scan.cycles(subject, since, now).expected(ALL, finding.cut, usual)
    why = explain(current, usual, finding.cut)
    young = patient and now - since < 2 * config.step
    if young and why == NOT_YET:
        return None
    where = why.slice if why.cause == "slice_worse" else ALL
    if DriftTest(current[where], usual[where], config).size(*finding[:2]) < 1:
        where = leader
    comparison = DriftTest(current[where], usual[where], config)
    is_cycle = usual is not signal.reference.slices
    if comparison.z(finding.cut) < (scan.threshold - 1 if is_cycle else CLEAR_Z):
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
    return DetectedChange(signal, since, current, usual, where, finding, why)
