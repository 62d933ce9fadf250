"""A look for alerts: follow the deploys, run every detector, and reconcile their reports."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

from pydantic import BaseModel

from antimode.events.slices import ALL
from antimode.monitor.agreement import AgreementWatch
from antimode.monitor.alert import Alert
from antimode.monitor.drift.cause import family
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.detector import DriftTest, z_threshold
from antimode.monitor.drift.history import DAY, History, Subjects, pooled
from antimode.monitor.drift.providers import BESIDE, TRAILING
from antimode.monitor.drift.reference import SILENCE, Acceptance, References, Subject, events_in
from antimode.monitor.drift.scan import Scan
from antimode.monitor.drift.silence import Flows
from antimode.monitor.gates import GateBreach, new_gate_breaches
from antimode.monitor.lifecycle import Cleared, Lifecycle, Report
from antimode.monitor.limits.check import LimitBreach, new_limit_breaches, unmet_limits
from antimode.monitor.limits.config import Limit
from antimode.monitor.lines import Lines
from antimode.monitor.triage import Incident, Triage
from antimode.stats.shape import MIN_EVENTS


class AlertState(BaseModel):
    alerts: Lifecycle = Lifecycle()
    lines: Lines = Lines()
    references: References = References()
    incidents: list[Incident] = []
    gates: list[GateBreach] = []
    limits: list[LimitBreach] = []
    traffic: Flows = Flows()
    agreement: dict[str, AgreementWatch] = {}
    series: int = 0
    """How many series the last window held. The threshold rises with their number."""
    window_events: int = 0
    last_look: float = 0.0
    scores_due: float = 0.0
    """Until then, the scores of backfilled events may be on their way."""

    @property
    def firing(self) -> list[Alert]:
        return self.alerts.firing

    @property
    def episodes(self) -> list[GateBreach | LimitBreach | Incident]:
        return [*self.gates, *self.limits, *self.incidents]


@dataclass(frozen=True)
class Verdicts:
    """What rollouts say of variants."""

    guarded: Collection[str] = ()
    """Canaries, which their rollouts answer for."""
    halted: Collection[str] = ()
    """Canaries whose traffic is expected to stop."""
    promoted: Sequence[tuple[str, str]] = ()
    """Pairs of a canary and the baseline that it has replaced."""


@dataclass
class Alerting:
    """Changes `state` in place. Methods return the alerts that started, worsened or ended."""

    config: DriftConfig
    state: AlertState = field(default_factory=AlertState)
    limits: Sequence[Limit] = ()

    def look(
        self, now: float, history: History, verdicts: Verdicts, blind: bool, last: bool = False
    ) -> list[Alert]:
        """Judge every span that ends `now`. Call it every step.

        `blind` says that silence may be the monitor's own fault, and `last` that no look follows.
        """
        state, config, scan = self.state, self.config, self._begin(now, history, verdicts)
        window = history.between(now - config.window, now)
        state.series = sum(map(len, window.values()))
        # Every event has a value for errors, and it never comes late.
        requests = history.by_line("errors", now - config.window, now)
        events = {(line, name): d.n for line, own in requests.items() for name, d in own.items()}
        state.window_events = sum(map(events_in, requests.values()))
        silences = state.traffic.look(scan, events, verdicts.halted, blind)
        changes = self._reconcile(silences, now)
        self._keep_references(scan, window)
        # Nothing that came since the last look may be missed, however long ago that was.
        start = min(now - config.window, max(state.last_look or now, now - config.reference))
        state.last_look = now
        ongoing = [report for known in state.episodes if (report := known.follow(scan))]
        is_watched = last or state.traffic.known_since(now - config.window)
        is_due = bool(is_watched) and (history.turned("unmet", config.period) or last)
        ongoing += unmet_limits(scan, state.alerts.open, is_due)
        changes += self._reconcile(ongoing, now)
        return changes + self._detect(scan, start, verdicts, quick=False, patient=not last)

    def quick_look(self, now: float, history: History, verdicts: Verdicts) -> list[Alert]:
        """Judge the shortest spans alone. Call it every tick between looks."""
        start = now - min(5 * self.config.tick, self.config.window)
        return self._detect(self._begin(now, history, verdicts), start, verdicts, True, True)

    def accept(self, alert_id: str, now: float, by: str, reason: str) -> Alert:
        """Make the level behind one firing alert the reference, or its silence a usual lull."""
        state = self.state
        alert = state.alerts.accept(alert_id, by, reason, now)
        state.traffic.accept(alert_id)
        for incident in [incident for incident in state.incidents if incident.key == alert_id]:
            self._reconcile([Cleared(alert_id, reason)], now)
            self._accept_level(incident)
        return alert

    def _begin(self, now: float, history: History, verdicts: Verdicts) -> Scan:
        state, config, lines = self.state, self.config, self.state.lines
        history.advance(now)
        for canary, baseline in verdicts.promoted:
            if (line := lines.of(canary)) != (older := lines.of(baseline)):
                lines.join(line, older)
                self._merge(line, older, history, now)
        guarded, expected = {*verdicts.guarded, *verdicts.halted}, state.traffic.rates(now, config)
        for line, older in lines.follow(
            history, now, config, guarded, expected, state.references.holds
        ):
            self._merge(line, older, history, now)
        history.group(lines.members)
        # For its first step, a newcomer may yet turn out to belong to an older line.
        apart = {*lines.newcomers} & state.traffic.known_since(now - config.step)
        limits, threshold = {limit.key: limit for limit in self.limits}, z_threshold(state.series)
        past = config, history, state.references, now, lines, apart - guarded
        return Scan(*past, threshold, state.traffic, limits, now < state.scores_due)

    def _merge(self, line: str, older: str, history: History, now: float) -> None:
        state, references = self.state, self.state.references
        for metric, hold in references.holds.get(line, {}).items():
            # That reference is at the newcomer's mix of slices, and does not fit the whole line.
            usual = history.trailing(now - self.config.window).get((older, metric))
            if usual and hold.source == BESIDE and hold.adopt_at is None:
                references.freeze((line, metric), usual, TRAILING, now)
        references.merge(line, older, {incident.subject for incident in state.incidents})
        state.traffic.merge(line, older)
        for known in state.episodes:
            known.line = older if known.line == line else known.line

    def _detect(
        self, scan: Scan, start: float, verdicts: Verdicts, quick: bool, patient: bool
    ) -> list[Alert]:
        state = self.state
        changes = self._reconcile(chain(self._mended(scan), self._duplicates()), scan.now)
        gates = new_gate_breaches(scan, start, state.gates, verdicts.guarded)
        changes += self._reconcile(gates, scan.now)
        canaries = {*verdicts.guarded} - {*state.lines.members.values()}
        limits = new_limit_breaches(scan, state.limits, canaries, quick)
        broken = [gate.subject for gate in state.gates if not state.alerts.open[gate.key].accepted]
        drifts = Triage(scan, state.incidents, broken, patient).reports(quick)
        return changes + self._reconcile(chain(limits, drifts), scan.now)

    def _mended(self, scan: Scan) -> Iterator[Cleared]:
        """A fault that came with a deploy ends with the first later one that is shown to be clear.

        So a bad deploy soon after a rollback has an alert of its own.
        """
        state, now, tick = self.state, scan.now, self.config.tick
        for known in state.episodes:
            cause = state.alerts.open[known.key].deploy
            later = [d for d in state.lines.deploys_in(known.line) if cause and d.time > cause.time]
            starts = [math.ceil(deploy.time.timestamp() / tick) * tick for deploy in later]
            for deploy, (start, end) in zip(later, pairwise([*starts, now + tick]), strict=True):
                if start > now - scan.config.window and known.is_absent(scan, start, end - tick):
                    state.references.mark(known.subject).mended = start
                    yield Cleared(known.key, f"It ended with the deploy of {deploy.variant}.")
                    break

    def _duplicates(self) -> Iterator[Cleared]:
        """Two lines that have become one may each have had an alert for the same thing."""
        first: dict[tuple[object, ...], str] = {}
        for known in self.state.episodes:
            alert = self.state.alerts.open[known.key]
            about = type(known), known.subject, alert.slice, alert.cause
            if (key := first.setdefault(about, known.key)) != known.key:
                yield Cleared(known.key, f"It is the same as alert {key}.")

    def _reconcile(self, reports: Iterable[Report], now: float) -> list[Alert]:
        state, reports = self.state, list(reports)
        for key in (report.key for report in reports if isinstance(report, Cleared)):
            self._close(key, now)
        changes = state.alerts.reconcile(reports, now)
        for alert in (*state.firing, *changes):
            state.lines.describe(alert, self.config)
        for alert in changes:
            if alert.reference_source in (TRAILING, SILENCE):
                since = alert.time.timestamp() - self.config.window - self.config.reference
                for deploy in state.lines.deploys_of(alert.variant, since)[-1:]:
                    alert.reference_source = f"inherited from {deploy.previous}"
        return changes

    def _close(self, key: str, now: float) -> None:
        state, config = self.state, self.config
        for known in (known for known in state.episodes if known.key == key):
            state.references.mark(known.subject).cleared = now
        state.gates = [breach for breach in state.gates if breach.key != key]
        state.limits = [breach for breach in state.limits if breach.key != key]
        for incident in [incident for incident in state.incidents if incident.key == key]:
            state.incidents.remove(incident)
            subject, alert = incident.subject, state.alerts.open[key]
            if now - alert.time.timestamp() > DAY and not alert.accepted:
                state.references.mark(subject).long_incident = (incident.since, now)
            if (hold := state.references.get(subject)) and hold.until is not None:
                # Stay frozen until the incident's events have left the trailing reference.
                hold.until = now + config.window + config.reference
            for other in (other for other in state.incidents if other.subject == subject):
                other.level_due = now
                other.level_since = max(other.level_since, now - config.window)

    def _keep_references(self, scan: Scan, window: Subjects) -> None:
        state, config, history, now = self.state, self.config, scan.history, scan.now
        references = state.references
        if state.last_look and now - state.last_look > config.reference / 2:
            # After a long pause in looking, keep the reference of the last look before it.
            then = history.between(state.last_look - config.reference, state.last_look)
            references.keep_dormant({}, then, now, config)
        trailing = history.trailing(now - config.window)
        expected = {s: seen for s, seen in trailing.items() if s[0] in state.traffic.flows}
        references.keep_dormant(window, expected, now, config)
        references.advance(now, window, {incident.subject for incident in state.incidents})
        for subject, slices in window.items():
            hold = references.get(subject)
            if hold and hold.adopt_at is not None and now >= hold.adopt_at and slices[ALL].n:
                self._adopt(scan, subject, hold.adopt_at - config.window, slices[ALL].n)

    def _accept_level(self, incident: Incident) -> None:
        subject, blamed = incident.subject, incident.why.slice
        self.state.references.dormant.get(incident.line, {}).pop(subject[1], None)
        if hold := self.state.references.get(subject):
            others = {i.series.slice for i in self.state.incidents if i.subject == subject}
            if incident.why.cause == "slice_worse":
                others |= {name for name in hold.slices if family(name) == family(blamed)}
            # An earlier acceptance may still be pending, and its slices must stay accepted.
            pending = set(hold.unaccepted) if hold.adopt_at is not None else others
            hold.unaccepted = sorted((others & pending) - {blamed, incident.series.slice})
            hold.adopt_at = max(incident.sent + self.config.window, hold.adopt_at or 0.0)

    def _adopt(self, scan: Scan, subject: Subject, since: float, window_events: int) -> None:
        config, references, history, now = self.config, scan.references, scan.history, scan.now
        # A window of thin traffic is too little to judge by.
        start = now - config.window
        if window_events < 10 * MIN_EVENTS:
            start = max(min(since, start), now - config.reference)
        level, days = (
            history.of(subject, start, now),
            scan.cycles(subject, start, now, since).days(),
        )
        usual = pooled([history.of(subject, *span) for span in days])
        until = now + config.reference + max([config.window, *config.long_spans])
        sizes = {
            name: max(DriftTest(level[name], usual[name], config).mean_size, 0.0)
            for name in references.adopt(subject, level, until)
            if name in usual
        }
        references.mark(subject).accepted = Acceptance(since=since, sizes=sizes)
