"""The life of alerts: each fires once, for one cause, and resolves once."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel

from antimode.errors import NotFoundError
from antimode.events.slices import ALL
from antimode.monitor.alert import Alert, drift_alert
from antimode.monitor.distribution import Series
from antimode.monitor.drift.cause import Explanation, explain
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.detector import (
    Comparison,
    Distributions,
    Finding,
    follows_errors,
    significant_cuts,
    with_unscored_shares,
    z_threshold,
)
from antimode.monitor.drift.dormant import DormantReferences
from antimode.monitor.drift.reference import (
    References,
    Slices,
    Snapshot,
    Subject,
    by_subject,
    snapshots,
)
from antimode.monitor.drift.silence import Traffic
from antimode.stats.shape import MIN_EVENTS

_CALM_Z = 2.0
_RECOVERED = 5.0  # a log likelihood ratio
_MAX_ALSO_IN = 10


class Incident(BaseModel):
    """A firing drift alert, and what it takes to know when it is over."""

    alert: Alert
    series: Series
    finding: Finding
    why: Explanation
    growth: float
    """Of the share beyond the finding's cut."""
    explained_by: list[str]
    last_measured: float
    recovery: float = 0.0
    level: dict[str, Snapshot] | None = None
    """Every slice, once a whole window lies within the incident."""
    worst: Alert | None = None
    """The alert with its worst figures so far, which it keeps once it has resolved."""

    @property
    def worst_share(self) -> float:
        shown = (self.worst or self.alert).now
        return shown.bad_share if shown else 0.0

    def show(self, comparison: Comparison, now: float) -> None:
        self.worst = self.worst or self.alert.model_copy()
        current = drift_alert(self.series, comparison, self.finding, self.why, now)
        self.alert = self.alert.with_figures_of(current)
        if current.now and current.now.bad_share >= self.worst_share:
            self.worst = current

    @property
    def subject(self) -> Subject:
        return (self.series.variant, self.series.metric)


class AlertState(BaseModel):
    incidents: list[Incident] = []
    references: References = References()
    dormant: DormantReferences = DormantReferences()
    traffic: Traffic = Traffic()

    @property
    def firing(self) -> list[Alert]:
        return [*(incident.alert for incident in self.incidents), *self.traffic.alerts]


class WatchState(BaseModel):
    alerts: AlertState = AlertState()
    first_look: float | None = None
    last_look: float = 0.0
    window_events: int = 0
    promotions: list[str] = []
    """Recent rollouts whose canary has inherited its reference."""


@dataclass
class Alerting:
    """Changes `state` in place. Methods return the alerts that started or ended."""

    config: DriftConfig
    state: AlertState = field(default_factory=AlertState)

    def look(
        self,
        now: float,
        window: Distributions,
        trailing: Distributions,
        latest: Callable[[], Distributions] | None = None,
    ) -> list[Alert]:
        """Judge the window that ends `now`. Call it every step, after `state.traffic.look`.

        `latest` gives the window's last step alone. Leave it out where no look will follow.
        """
        self._hand_over(trailing, now)
        window, trailing = with_unscored_shares(window), with_unscored_shares(trailing)
        current, past = by_subject(window), by_subject(trailing)
        references, dormant, firing = self.state.references, self.state.dormant, self._firing()
        expected = {s: seen for s, seen in past.items() if s[0] in self.state.traffic.flows}
        dormant.discard(past.keys() - expected.keys())
        dormant.set_aside(references, current, expected, firing, now, self.config)
        references.advance(now, self.config.reference, current, firing)
        dormant.restore(references, current, past, now, self.config)
        reference = references.effective(window, trailing)
        before, threshold = by_subject(reference), z_threshold(len(window))
        cuts = {
            series: cut
            for series, cut in significant_cuts(window, reference, threshold).items()
            if not self._echoes_errors(series, window, reference, trailing)
        }
        fresh = latest() if latest and cuts else None
        findings = self._findings(cuts, window, reference, fresh or {})

        changes = []
        for incident in list(self.state.incidents):
            subject = incident.subject
            found = incident.series.slice in findings.get(subject, {})
            if ending := self._follow(incident, now, current[subject], before[subject], found):
                changes.append(self._resolve(incident, now, ending))
        for subject, found_in in findings.items():
            sides = (current[subject], before[subject])
            if self._incidents(subject):
                alert = self._start_another(subject, found_in, *sides, now, threshold)
            else:
                alert = self._start(subject, found_in, *sides, now, fresh)
            changes += [alert] if alert else []
        return changes

    def accept(self, alert_id: str, now: float, resolution: str = "Accepted.") -> list[Alert]:
        """Make the level behind a firing alert the reference, or its silence a usual lull."""
        alert = next((alert for alert in self.state.firing if alert.id == alert_id), None)
        if alert is None:
            raise NotFoundError(f"no alert '{alert_id}' is firing")
        if alert.metric is None:
            self.state.traffic.accept(alert)
            return [alert.resolved(now, resolution)]
        subject = (alert.variant, alert.metric)
        incidents = self._incidents(subject)
        self.state.dormant.discard({subject})
        if hold := self.state.references.get(subject):
            hold.adopt_at = incidents[-1].alert.time.timestamp() + self.config.window
        return [self._resolve(incident, now, resolution) for incident in incidents]

    def inherit(self, variant: str, baseline: str, trailing: Distributions, now: float) -> None:
        until = now + self.config.window + self.config.reference
        dormant = self.state.dormant.take(baseline)
        self.state.references.inherit(variant, baseline, trailing, dormant, until)
        self.state.traffic.newcomers.pop(variant, None)

    def bridge(self, trailing: Distributions, now: float) -> None:
        """After a long time without a look, keep the `trailing` reference of the last one."""
        state, past = self.state, by_subject(with_unscored_shares(trailing))
        state.dormant.set_aside(state.references, {}, past, self._firing(), now, self.config)

    def _hand_over(self, trailing: Distributions, now: float) -> None:
        """A variant with no history inherits from the one whose traffic it took over."""
        newcomers = self.state.traffic.newcomers
        for variant, newcomer in list(newcomers.items()):
            if newcomer.since == now and any(
                series.variant == variant and seen.n >= MIN_EVENTS
                for series, seen in trailing.items()
            ):
                del newcomers[variant]
            elif newcomer.predecessor:
                self.inherit(variant, newcomer.predecessor, trailing, now)

    def _echoes_errors(
        self,
        series: Series,
        window: Distributions,
        reference: Distributions,
        trailing: Distributions,
    ) -> bool:
        if not series.metric.endswith(".missing"):
            return False
        errors = series._replace(metric="errors")
        # Both must be measured from the same period, also once the errors have been accepted.
        held = self.state.references.get((series.variant, series.metric))
        usual = (reference if held else trailing).get(errors)
        unscored = Comparison(window[series], reference[series], self.config)
        return follows_errors(unscored, window.get(errors), usual)

    def _firing(self) -> set[Subject]:
        return {incident.subject for incident in self.state.incidents}

    def _incidents(self, subject: Subject) -> list[Incident]:
        return [incident for incident in self.state.incidents if incident.subject == subject]

    def _findings(
        self,
        cuts: dict[Series, int],
        window: Distributions,
        reference: Distributions,
        latest: Distributions,
    ) -> dict[Subject, dict[str, Finding]]:
        findings: dict[Subject, dict[str, Finding]] = {}
        for series, cut in cuts.items():
            overall = series._replace(slice=ALL)
            comparison = Comparison(
                window[series], reference[series], self.config, latest.get(series)
            )
            if overall in reference and (found := comparison.finding(cut, window[overall])):
                findings.setdefault((series.variant, series.metric), {})[series.slice] = found
        return findings

    def _locate(
        self, findings: dict[str, Finding], current: Slices, before: Slices
    ) -> tuple[str, Finding, Explanation]:
        """The one slice to watch for all these findings, what is wrong there, and why."""
        leader = max(findings, key=lambda name: findings[name].z)
        finding = findings[leader]
        if finding.kind == "shift" and ALL in findings and findings[ALL].kind != "shift":
            finding = findings[ALL]
        why = explain(current, before, finding.cut)
        where = why.slice if why.cause == "slice_worse" else ALL
        if Comparison(current[where], before[where], self.config).size(*finding[:2]) < 1:
            where = leader
        return where, finding, why

    def _start(
        self,
        subject: Subject,
        findings: dict[str, Finding],
        current: Slices,
        before: Slices,
        now: float,
        latest: Distributions | None,
    ) -> Alert | None:
        where, finding, why = self._locate(findings, current, before)
        series = Series(subject[0], where, subject[1])
        fresh = latest.get(series) if latest else None
        comparison = Comparison(current[where], before[where], self.config, fresh)
        if latest and comparison.now.metric.kind == "score" and not comparison.is_pass_fail:
            confirmed = comparison.confirm(finding, latest.get(series._replace(slice=ALL)))
            if confirmed is None:
                return None
            finding = confirmed
        return self._fire(series, finding, why, findings, comparison, before, now)

    def _start_another(
        self,
        subject: Subject,
        findings: dict[str, Finding],
        current: Slices,
        before: Slices,
        now: float,
        threshold: float,
    ) -> Alert | None:
        """Beside a firing alert, only a further fall that another slice explains is news."""
        incidents = self._incidents(subject)
        if (stored := incidents[-1].level) is None:
            return None
        level = {name: kept.restore(current[ALL].metric) for name, kept in stored.items()}
        now_by_series, level_by_series = (
            {Series(subject[0], name, subject[1]): seen for name, seen in side.items()}
            for side in (current, level)
        )
        cuts = significant_cuts(now_by_series, level_by_series, threshold)
        further = self._findings(cuts, now_by_series, level_by_series, {}).get(subject)
        if not further:
            return None
        where, finding, why = self._locate(further, current, level)
        if any(why.slice in incident.explained_by for incident in incidents):
            incidents[-1].level = snapshots(current)
            return None
        if where not in findings:
            return None
        comparison = Comparison(current[where], before[where], self.config)
        series = Series(subject[0], where, subject[1])
        return self._fire(series, finding, why, further, comparison, before, now)

    def _fire(
        self,
        series: Series,
        finding: Finding,
        why: Explanation,
        findings: dict[str, Finding],
        comparison: Comparison,
        before: Slices,
        now: float,
    ) -> Alert:
        alert = drift_alert(series, comparison, finding, why, now)
        others = sorted(findings.keys() - {ALL, why.slice}, key=lambda n: (-findings[n].z, n))
        alert.also_in = others[:_MAX_ALSO_IN]
        incident = Incident(
            alert=alert,
            series=series,
            finding=finding,
            why=why,
            growth=comparison.growth(finding.cut),
            explained_by=[why.slice],
            last_measured=now,
        )
        alert.reference_source = self.state.references.freeze(incident.subject, before, now)
        self.state.incidents.append(incident)
        return alert

    def _follow(
        self, incident: Incident, now: float, current: Slices, before: Slices, still_found: bool
    ) -> str | None:
        """Why the incident is over, if it is."""
        variant, name, _ = incident.series
        kind, cut, _ = incident.finding
        if self.state.references.get(incident.subject) is None:
            return "The criterion was changed."
        if name not in self.state.traffic.flows.get(variant, {}):
            return "Its traffic has ended."
        if name not in before or not current[name].n:
            gone = now - incident.last_measured > self.config.reference
            return "It is no longer measured." if gone else None
        incident.last_measured = now
        comparison = Comparison(current[name], before[name], self.config)
        started = incident.alert.time.timestamp()
        if incident.level is None and now >= started + self.config.window - self.config.step:
            incident.level = snapshots(current)
            incident.explained_by.append(explain(current, before, cut).slice)
            # It may have fired on a window that was still partly healthy.
            incident.growth = max(incident.growth, comparison.growth(cut))
        if still_found or current[name].n >= MIN_EVENTS:
            incident.show(comparison, now)
        # A running sum, so that neither thin traffic nor one lucky window ends an alert.
        evidence = comparison.recovery(cut, incident.growth) * self.config.step / self.config.window
        incident.recovery = 0.0 if still_found else max(incident.recovery + evidence, 0.0)
        calm = comparison.z(cut) < _CALM_Z or comparison.size(kind, cut) < 0.5
        return "Back at the reference level." if calm and incident.recovery >= _RECOVERED else None

    def _resolve(self, incident: Incident, now: float, resolution: str) -> Alert:
        self.state.incidents.remove(incident)
        hold = self.state.references.get(incident.subject)
        if hold and hold.until is not None:
            # The trailing reference holds the incident for one more span.
            hold.until = now + self.config.window + self.config.reference
        alert = incident.alert.with_figures_of(incident.worst or incident.alert)
        return alert.resolved(now, resolution)
