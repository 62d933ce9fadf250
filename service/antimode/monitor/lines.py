"""The application's history, through its deploys.

A line is the variants that have served the same traffic in turn. Alerts watch lines, so a deploy
neither resets a reference nor ends an alert. A line has the name of its first variant.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from heapq import nlargest
from itertools import product, takewhile

import numpy as np
from pydantic import BaseModel

from antimode.events.slices import ALL
from antimode.monitor.alert import Alert, ObservedDeploy
from antimode.monitor.drift.cause import families, unlikeness
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.handover import ALL_OF_IT, MOST_COMPARED, Timeline
from antimode.monitor.drift.history import HOUR, History, Subjects
from antimode.monitor.drift.reference import Slices
from antimode.schema import moment
from antimode.stats.arrays import Flags, Floats
from antimode.stats.shape import MIN_EVENTS

_LEAST_TAKEN = 1 / 3
"""Of a line's traffic, before a new variant counts as part of it."""
_STRAGGLERS = 0.15
"""The share of a line's requests that a variant may keep once it has been replaced."""
_AS_LIKELY = math.log(1.5)
"""Handovers whose sizes match to within this of the best cannot be told from it."""
_FEWEST = 8
"""Requests in a row that show a line to have gone to another variant."""
_MAX_DEPLOYS, _MAX_LATER = 1000, 50
_IN_COMMON = 0.05
"""Two lines serve other users if under this share of one's requests is in the other's slices."""
_LESS_ALIKE = 4.0
"""The `unlikeness` by which one line's metrics are clearly further off than another's."""


def overlaps(own: Slices, other: Slices) -> list[float]:
    """For each attribute that both have: the share of `own` events that is in `other`'s slices."""
    return [
        sum(own[name].n for name in names if name in other)
        / max(sum(own[name].n for name in names), 1)
        for attribute, names in families(own).items()
        if attribute in families(other)
    ]


def _likest(seen: Subjects, line: str, rivals: list[str], elders: list[str]) -> list[str]:
    """Rates cannot tell apart services that deploy together, but their slices or metrics may."""
    own, *others = (seen.get((name, "errors"), {}) for name in (line, *elders))
    unshared = [sum(share < _IN_COMMON for share in overlaps(own, other)) for other in others]
    elders = [elder for elder, n in zip(elders, unshared, strict=True) if n == min(unshared)]
    apart: dict[tuple[str, str], float] = defaultdict(float)
    for (elder, metric), newcomer in product(seen, (line, *rivals)):
        if elder in elders and (new := seen.get((newcomer, metric))):
            apart[newcomer, elder] += unlikeness(new[ALL], seen[elder, metric][ALL])
    # A bad deploy may look like another service, so only a rival that is more like it takes a line.
    taken = {
        elder
        for elder, other, rival in product(elders, elders, rivals)
        if apart[line, elder] > apart[line, other] + _LESS_ALIKE
        and apart[rival, other] > apart[rival, elder] + _LESS_ALIKE
    }
    return [elder for elder in elders if elder not in taken]


class Lines(BaseModel):
    members: dict[str, str] = {}
    """The line of each variant that has joined one. Any other variant is a line by itself."""
    serving: dict[str, str] = {}
    """By line, where that is no longer its first variant."""
    deploys: list[ObservedDeploy] = []
    """Oldest first."""
    settled: list[str] = []
    """The serving variants of the oldest lines. While only they serve, there is no deploy."""
    newcomers: dict[str, dict[str, float]] = {}
    """The other lines. For each, the elders beside which it serves, with the clearest evidence
    so far that it took its requests from them or, if negative, did not."""

    def of(self, variant: str) -> str:
        return self.members.get(variant, variant)

    def head(self, line: str) -> str:
        return self.serving.get(line, line)

    def deploys_in(self, line: str) -> list[ObservedDeploy]:
        return [deploy for deploy in self.deploys if self.of(deploy.variant) == line]

    def deploys_of(self, variant: str, since: float = -math.inf) -> list[ObservedDeploy]:
        return [d for d in self.deploys if d.variant == variant and d.time.timestamp() >= since]

    def join(self, line: str, older: str) -> None:
        self.members = {v: older if own == line else own for v, own in self.members.items()}
        self.members[line] = older
        self.serving.pop(line, None)

    def follow(
        self,
        history: History,
        now: float,
        config: DriftConfig,
        guarded: Collection[str],
        expected: Mapping[str, float],
        held: Collection[str],
    ) -> Iterator[tuple[str, str]]:
        """Note new deploys. Gives each line that has joined another, and that other.

        A `guarded` variant is a rollout's business until it has nearly all of the traffic.
        `expected` gives the requests a second that each line should be having. A line that is
        `held` has a reference which stands for all of its variants, and so is not parted.
        """
        recent = history.counts.requests(now - config.step, now).keys()
        if not history.turned("lines", config.period) and recent <= {*self.settled}:
            return
        timeline = Timeline.read(history.counts, now, config)
        while handovers := [*self._handovers(history, timeline, guarded, expected)]:
            for line, older, deploy in handovers:
                if (line := self.of(line)) != (older := self.of(older)):
                    self.join(line, older)
                    self._note(deploy)
                    yield line, older
        rows = {line: row for line, row in self._rows(timeline, ()).items() if row.any()}
        for line in sorted({*self.members.values()} & rows.keys()):
            self._follow_head(line, rows[line], timeline)
            if line not in held:
                self._part(line, rows[line], timeline)
        births = {line: np.argmax(row > 0) for line, row in rows.items()}
        first = min(births.values()) if expected.keys() <= rows.keys() and rows else 0
        self.settled = [self.head(line) for line, born in births.items() if born <= first]
        oldest = {line: rows[line] for line, born in births.items() if born <= first}
        self.newcomers = {
            line: {e: self.newcomers.get(line, {}).get(e, 0) for e in timeline.elders(row, oldest)}
            for line, row in rows.items()
            if line not in oldest
        }
        if history.turned("newcomers", config.step):
            self._weigh_newcomers(timeline, rows)
        self._forget(now - history.counts.retention, timeline.requests)

    def describe(self, alert: Alert, config: DriftConfig) -> None:
        """Say with which deploy the alert's change began, and where its traffic went afterwards."""
        since, deploys = alert.began, self.deploys_in(self.of(alert.variant))
        own = [deploy for deploy in self.deploys_of(alert.variant) if deploy.time <= alert.time]
        for deploy in own[-1:]:
            # A change that was slow to show is dated less exactly.
            margin = max(5 * config.tick, alert.time.timestamp() - since)
            # A limit knows nothing of the past, so it blames a deploy only if passed at once.
            longest = {"no_data": 0, "limit": config.step}.get(alert.kind, config.reference / 2)
            is_sudden = margin <= longest
            if is_sudden and abs(deploy.time.timestamp() - since) <= margin and not alert.deploy:
                alert.deploy, alert.previous_variant = deploy, deploy.previous
        after = max([since, *(deploy.time.timestamp() for deploy in own)])
        if later := [deploy.variant for deploy in deploys if deploy.time.timestamp() > after]:
            alert.later_variants = later[-_MAX_LATER:]

    def _weigh_newcomers(self, timeline: Timeline, rows: Mapping[str, Floats]) -> None:
        # Requests that are still under way would pass for a loss to one that has only just come.
        lines = [line for line in self.newcomers if timeline.is_established(rows[line])]
        for line in nlargest(MOST_COMPARED, lines, key=lambda line: rows[line].sum()):
            for elder, known in self.newcomers[line].items():
                evidence = timeline.evidence_of_taking(rows[elder], rows[line])
                self.newcomers[line][elder] = max(known, evidence, key=abs)

    def _rows(self, timeline: Timeline, silent: Collection[str]) -> dict[str, Floats]:
        rows = {self.of(line): np.zeros(len(timeline.edges) - 1) for line in silent}
        for variant, row in timeline.requests.items():
            rows[self.of(variant)] = rows.get(self.of(variant), 0) + row
        return rows

    def _handovers(
        self,
        history: History,
        timeline: Timeline,
        guarded: Collection[str],
        expected: Mapping[str, float],
    ) -> Iterator[tuple[str, str, ObservedDeploy]]:
        """A newcomer that may have taken over any of several lines joins them all."""
        rows, now = self._rows(timeline, expected), timeline.edges[-1]
        newer = [line for line, row in rows.items() if row.any() and not row[0]]
        newer = nlargest(MOST_COMPARED, newer, key=lambda line: tuple(rows[line][::-1]))
        for line in newer:
            new, least = rows[line], ALL_OF_IT if line in guarded else _LEAST_TAKEN
            if len(elders := timeline.elders(new, rows)) > 1:
                seen = history.between(now - 4 * timeline.config.window, now)
                elders = _likest(seen, line, [n for n in newer if n not in (line, *elders)], elders)
            found = {
                older: handover
                for older in elders
                if (handover := timeline.handover(rows[older], new, expected.get(older, 0), least))
            }
            # Of lines that served in turn, it can only have taken over from the last.
            least_gap = min((handover.gap for handover in found.values()), default=0)
            found = {older: h for older, h in found.items() if h.gap <= 1.5 * least_gap}
            best = min((handover.mismatch for handover in found.values()), default=0)
            likely = [older for older in found if found[older].mismatch <= best + _AS_LIKELY]
            # Lines cannot be parted again, so another heir gets a step to show itself.
            is_clear = len(likely) == 1 or timeline.is_established(new)
            for older in likely if is_clear and all(found[o].is_sure for o in likely) else ():
                yield line, older, self._deploy(timeline, older, line, rows[older], new)

    def _deploy(
        self, timeline: Timeline, older: str, line: str, old: Floats, new: Floats
    ) -> ObservedDeploy:
        period, time = timeline.turn(old, new)
        variant, previous = self._busiest(timeline, line, period), self.head(older)
        for last in np.flatnonzero(old[: period + 1])[-1:]:
            previous = self._busiest(timeline, older, last)
        return ObservedDeploy(time=moment(round(time)), variant=variant, previous=previous)

    def _busiest(self, timeline: Timeline, line: str, periods: int | Flags) -> str:
        own = [variant for variant in timeline.requests if self.of(variant) == line]
        return max(own, key=lambda variant: timeline.requests[variant][periods].sum())

    def _follow_head(self, line: str, row: Floats, timeline: Timeline) -> None:
        """The traffic may also go to a variant that is in the line already, as in a rollback."""
        head, behind = self.head(line), row[::-1].cumsum()[::-1]
        old = timeline.requests.get(head, 0 * row)
        latest, longer, fewest = (behind - row < n for n in (MIN_EVENTS, 5 * MIN_EVENTS, _FEWEST))
        # A few requests are enough where the head had nearly all, but not where it shared them.
        latest = fewest if old[longer].sum() >= 0.75 * row[longer].sum() else latest
        busiest = self._busiest(timeline, line, latest)
        if old[latest].sum() <= _STRAGGLERS * row[latest].sum() and busiest != head:
            self.serving[line] = busiest
            time = moment(round(timeline.turn(old, timeline.requests[busiest])[1]))
            # A variant that has joined the line since the head did has its deploy on record.
            own = (deploy.variant for deploy in reversed(self.deploys_in(line)))
            if busiest not in takewhile(lambda variant: variant != head, own):
                self._note(ObservedDeploy(time=time, variant=busiest, previous=head))

    def _part(self, line: str, row: Floats, timeline: Timeline) -> None:
        """A variant that has served beside the others for a day has a history of its own."""
        hours = np.diff(timeline.edges) >= HOUR
        # The line would lose the past of a variant that once had its traffic.
        staying = {self.head(line), *(deploy.previous for deploy in self.deploys)}
        for variant in [v for v, own in self.members.items() if own == line and v not in staying]:
            own = timeline.requests.get(variant, 0 * row)[hours]
            if ((own > 0) & (own < row[hours])).mean() > 0.9:
                del self.members[variant]

    def _note(self, deploy: ObservedDeploy) -> None:
        self.deploys = sorted([*self.deploys, deploy], key=lambda d: d.time)[-_MAX_DEPLOYS:]

    def _forget(self, before: float, recent: Collection[str]) -> None:
        """A variant is forgotten when its counts are, so the state does not grow with deploys."""
        self.deploys = [deploy for deploy in self.deploys if deploy.time.timestamp() >= before]
        named = {name for deploy in self.deploys for name in (deploy.variant, deploy.previous)}
        kept = {*named, *recent, *self.serving.values()}
        self.members = {variant: line for variant, line in self.members.items() if variant in kept}
