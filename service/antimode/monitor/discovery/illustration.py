"""An alert's rule and example ids, which must point at the traffic that its figures are about."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from antimode.events.rules import Clause, parse_rule, rule_text
from antimode.events.slices import ALL, TOPIC
from antimode.monitor.alert import Alert
from antimode.monitor.discovery.discover import column_of, discover_in
from antimode.monitor.discovery.findings import MAX_EXAMPLES, Discovery
from antimode.monitor.discovery.onset import Onset
from antimode.monitor.discovery.phrases import name_of
from antimode.monitor.discovery.sample import Sampled
from antimode.monitor.distribution import UNSCORED_SHARE, Metric
from antimode.rubric.batch import OVERFLOW
from antimode.rubric.scored import ERRORS
from antimode.topics.topic import NGRAMS, Encoder

_NO_CAUSES = "hour", "variant"
"""Within one alert, these only tell when the change began."""


@dataclass(frozen=True)
class Illustrator:
    metrics: Sequence[Metric]
    declared: Sequence[str]
    is_in: Callable[[str, Collection[str | None]], bool]
    """Whether an event with the given slices is counted in a slice."""
    encoder: Encoder = NGRAMS

    def illustrate(
        self, alert: Alert, sample: Sequence[Sampled], wait: float, others: Sequence[Alert]
    ) -> None:
        """`sample` is of the alert's line, oldest first, and `others` are its metric's alerts.

        Events from before the change show what was always weak. A late criterion's change began
        `wait` before it was seen to.
        """
        column = column_of((alert.metric or "").removesuffix(UNSCORED_SHARE), self.metrics)
        metric, since = self.metrics[column], alert.began - wait

        def is_bad(event: Sampled) -> bool:
            return alert.counts_as_bad(event.values[column], metric, event.values[ERRORS] == 1)

        # A variant that serves beside the one at fault, or mends it, says nothing of the change.
        at_fault = _at_fault(alert, sample, since, is_bad)
        sample = [e for e in sample if e.time < since or e.variant in at_fault]
        alert.bad_slice = place = self._place(alert, [e for e in sample if e.time >= since], is_bad)
        taken = [a.slice for a in others if a.cause == "slice_worse" and a.id != alert.id]
        inside = [
            event
            for event in sample
            if self.is_in(place, event.slices)
            and (place != ALL or not any(self.is_in(name, event.slices) for name in taken))
        ]
        if alert.metric == metric.name:
            own, whole = (
                [event for event in events if math.isfinite(event.values[column])]
                for events in (inside, sample)
            )
            self._discover(alert, place, own, whole, since)
        causes = alert.discovery.causes if alert.discovery else []
        named = {name for cause in causes for name in cause.examples}
        bad = [e.id for e in inside[::-1] if e.id and e.time >= since and is_bad(e)]
        ids = [name for name in bad if name in named] or sorted(named) or bad
        alert.examples = ids[:MAX_EXAMPLES] or alert.examples

    def _place(self, alert: Alert, recent: list[Sampled], is_bad: Callable[[Sampled], bool]) -> str:
        """The declared slice of the bad events. If traffic left a slice, they are elsewhere."""
        if alert.cause != "traffic_moved":
            return alert.measured_in or alert.slice
        own = [is_bad(event) for event in recent if self.is_in(alert.slice, event.slices)]
        return alert.slice if own and np.mean(own) > np.mean([*map(is_bad, recent)]) else ALL

    def _discover(
        self, alert: Alert, place: str, inside: list[Sampled], sample: list[Sampled], since: float
    ) -> None:
        """Search within the slice. Where nothing narrows it, the slice itself is the rule."""
        about = self.metrics, alert.metric or "", self.declared, alert.threshold, _NO_CAUSES
        recent = [event for event in sample if event.time >= since]
        if alert.reference:
            earlier = np.array([event.time < since for event in inside], dtype=bool)
            found = discover_in(
                inside, *about, self.encoder, Onset(earlier, alert.reference.bad_share)
            )
        else:
            found = discover_in([e for e in inside if e.time >= since], *about, self.encoder)
        is_declarable = place != ALL and not place.endswith(OVERFLOW)
        if is_declarable and not found.causes:
            rows = np.array([self.is_in(place, event.slices) for event in recent], dtype=bool)
            found = discover_in(recent, *about, only=(place, rows))
        elif is_declarable and not place.startswith(TOPIC):
            # A slice's name holds its value as it was sent, which need not read as a rule.
            attribute, _, value = place.partition("=")
            own = parse_rule(place) if place in self.declared else (Clause(attribute, "=", value),)
            for part in (part for part in found.slices if not part.topic):
                part.rule = rule_text(tuple(dict.fromkeys(own + parse_rule(part.rule))))
        _keep_names(found, alert.discovery)
        found.conclude(self.declared)
        before = None if alert.first_slice else alert.discovery
        loses_a_topic = before and before.has_topics and not found.has_topics
        if not loses_a_topic and (found.found or _low_events(found) >= _low_events(before)):
            alert.discovery = found


def _at_fault(
    alert: Alert, sample: Sequence[Sampled], since: float, is_bad: Callable[[Sampled], bool]
) -> set[str]:
    """The alert's variant, and the later ones that are more like it than like the usual."""
    outcomes: dict[str | None, list[bool]] = defaultdict(list)
    for event in sample if alert.later_variants else ():
        outcomes[event.variant if event.time >= since else None].append(is_bad(event))
    shares = {variant: sum(own) / len(own) for variant, own in outcomes.items()}
    midway = (shares.get(None, 0) + shares[alert.variant]) / 2 if alert.variant in shares else 0
    return {alert.variant, *(v for v in alert.later_variants if shares.get(v, 0) >= midway)}


def _keep_names(found: Discovery, before: Discovery | None) -> None:
    """People have been told a topic's name, so the topic most like it goes on having that."""
    topics = [part for part in found.slices if part.topic]
    told = [part for part in before.slices if part.phrases] if before else []
    taken = [part.rule.removeprefix(TOPIC) for part in told]
    for old in told[: len(topics)]:
        heir = max(topics, key=lambda new: len({*new.phrases} & {*old.phrases}))
        heir.rule, topics = old.rule, [part for part in topics if part is not heir]
    for part in topics:
        taken.append(name_of(part.phrases, taken))
        part.rule = TOPIC + taken[-1]


def _low_events(search: Discovery | None) -> float:
    return search.n * (search.low_share or 0.0) if search else 0.0
