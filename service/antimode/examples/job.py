"""Kept examples in the service: finding them, and keeping them within bounds."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Annotated, Self

import numpy as np
from pydantic import AwareDatetime, Field, model_validator

from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.errors import InputError, NotFoundError
from antimode.events.features import words_of
from antimode.events.rules import is_rule, parse_rule
from antimode.events.slices import ALL, TOPIC
from antimode.examples.example import Example, fails_any
from antimode.examples.retention import ExampleKey, recent, tag
from antimode.examples.store import ATTACHED, EXAMPLES, HELD_EXAMPLES, REMARKS, ExampleIndex
from antimode.monitor.alert import Alert
from antimode.monitor.discovery.discover import column_of
from antimode.monitor.discovery.findings import FoundSlice
from antimode.monitor.distribution import UNSCORED_SHARE
from antimode.rollouts.status import RolloutStatus
from antimode.rollouts.store import Rollouts
from antimode.rubric.score import SKIPPED, UNSCORED
from antimode.schema import PositiveDuration, Section
from antimode.state.counts.windows import EVERY_VARIANT, Windows
from antimode.state.lease import Lease
from antimode.state.tables import ALERTS
from antimode.state.topics import read_topics
from antimode.topics.ngrams import excerpt
from antimode.topics.topic import Topic, members

NOT_KEPT = "no text is kept; add `examples: {keep: 7d}` to the configuration"
PRUNE_SECONDS = 2.0
"""Within a lease's life, so that one replica keeps the job."""
_BETWEEN_PRUNINGS = 10.0
_WORST_SHARE = 0.2


class Selection(Section):
    """An alert's, a rollout's or a metric's failures. With `low` or `high`, a range of values."""

    alert: str | None = None
    rollout: str | None = None
    attempt: int | None = None
    metric: str | None = None
    id: str | None = None
    variant: str | None = None
    slice: str = ALL
    window: PositiveDuration | None = None
    start: AwareDatetime | None = None
    end: AwareDatetime | None = None
    low: float | None = None
    high: float | None = None
    below: Annotated[float | None, Field(description="As `high`, but left out itself.")] = None

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if sum(given is not None for given in (self.alert, self.rollout, self.id)) > 1:
            raise ValueError("give only one of alert, rollout and id")
        if self.is_range and self.metric is None:
            raise ValueError("low and high need a metric")
        if self.start and self.end and self.start > self.end:
            raise ValueError("start must come before end")
        return self

    @property
    def is_range(self) -> bool:
        return any(end is not None for end in (self.low, self.high, self.below))


class Examples:
    def __init__(
        self,
        store: Store,
        config: Config,
        rollouts: Rollouts,
        alert: Callable[[str], Alert],
        candidates: Callable[[ExampleIndex, Change], set[str]],
    ) -> None:
        """`candidates` gives the ids that the review queue wants kept."""
        self._candidates = candidates
        self._store, self._config, self._rollouts, self._alert = store, config, rollouts, alert
        self._lease, self._windows = Lease(store, "examples"), Windows(store, config)
        self._next_pruning = 0.0
        self._ended: dict[str, set[str]] = {}

    def index(self) -> ExampleIndex:
        return ExampleIndex(self._store, self._config, self._store.now())

    def find(self, index: ExampleIndex, wanted: Selection) -> Iterator[Example]:
        """Those that an alert or a verdict points to, and then the latest first."""
        if not self._config.examples:
            raise InputError(NOT_KEPT)
        if wanted.metric is not None:
            column_of(wanted.metric, self._config.metrics)
        start = self._store.now() - (wanted.window or math.inf)
        start = max(start, wanted.start.timestamp()) if wanted.start else start
        end = wanted.end.timestamp() if wanted.end else math.inf
        entries = [e for e in index.entries if start <= e.time <= end]
        if wanted.variant not in (None, EVERY_VARIANT):
            variant = tag(wanted.variant)
            entries = [entry for entry in entries if entry.variant == variant]
        if wanted.id is not None:
            return index.read(index.named([wanted.id]))
        if wanted.alert is not None:
            found = self._of_alert(index, entries, self._alert(wanted.alert))
        elif wanted.rollout is not None:
            rollout = self._rollouts.get(wanted.rollout, wanted.attempt)
            found = self._of_rollout(index, entries, rollout, wanted.metric)
        else:
            found = filter(self._test(index, entries, wanted), index.read(entries))
        is_in = self._windows.membership()
        return (example for example in found if is_in(wanted.slice, example.slices))

    def at_random(self, index: ExampleIndex, count: int, wanted: Selection) -> list[Example]:
        """Each of the latest fair examples has the same chance, whatever its scores."""
        if not self._config.examples:
            raise InputError(NOT_KEPT)
        if wanted.metric is not None:
            column_of(wanted.metric, self._config.metrics)
        start, variant = self._store.now() - (wanted.window or math.inf), tag(wanted.variant)
        pool = [e for e in recent(index.entries) if e.time >= start and variant in ("", e.variant)]
        # Above this bound, quiet hours and small variants would have more than their share.
        bound = min((entry.chance for entry in pool), default=1.0)
        drawn = [entry for entry in pool if entry.priority < bound]
        random.shuffle(drawn)
        found = (e for e in index.read(drawn) if wanted.metric in (None, *e.scores))
        return [*islice(found, count)]

    def _test(
        self, index: ExampleIndex, entries: list[ExampleKey], wanted: Selection
    ) -> Callable[[Example], bool]:
        name, low, high = wanted.metric or "", wanted.low, wanted.high
        if not wanted.is_range and name in ("latency_ms", "cost"):
            values = [e.scores.get(name) for e in index.read(entries)]
            low = float(np.quantile([v for v in values if v is not None] or 0, 1 - _WORST_SHARE))
        elif not wanted.is_range:
            return lambda example: self._fails(example, wanted.metric)

        def within(example: Example) -> bool:
            value = example.scores.get(name)
            return (
                value is not None
                and (low is None or low <= value)
                and (high is None or value <= high)
                and (wanted.below is None or value < wanted.below)
            )

        return within

    def _fails(self, example: Example, metric: str | None) -> bool:
        scores = {name: v for name, v in example.scores.items() if metric in (None, name)}
        return fails_any(self._config.criteria.scales, scores)

    def _of_alert(
        self, index: ExampleIndex, entries: list[ExampleKey], alert: Alert
    ) -> Iterator[Example]:
        """Bad events of the traffic that the alert names, since its change began."""
        name = (alert.metric or "").removesuffix(UNSCORED_SHARE)
        metric = next((metric for metric in self._config.metrics if metric.name == name), None)
        if metric is None:
            return
        start = alert.began - sum(s.wait for s in self._config.criteria.scales if s.name == name)
        end = alert.resolved_at.timestamp() if alert.resolved_at else math.inf
        variants, named = {*map(tag, alert.variants)}, {*map(tag, ids_of(alert))}
        entries = [entry for entry in entries if entry.variant in variants]
        yield from index.read(entry for entry in entries if entry.id in named)
        is_in, cause_of = self._windows.membership(), self.causes(alert)
        has_causes = alert.discovery and alert.discovery.causes
        for example in index.read(
            e for e in entries if e.id not in named and start <= e.time <= end
        ):
            score, failed = example.scores.get(name, SKIPPED), bool(example.scores.get("errors"))
            is_bad = alert.counts_as_bad(UNSCORED if score is None else score, metric, failed)
            if is_bad and is_in(alert.bad_slice or ALL, example.slices):
                yield from [example] if not has_causes or cause_of(example) else []

    def causes(self, alert: Alert) -> Callable[[Example], FoundSlice | None]:
        """Tells which of the rules and topics behind an alert an example belongs to."""
        topics: Mapping[str, Topic] = {}
        with suppress(NotFoundError):
            topics = read_topics(self._store, alert).topics

        def holds(cause: FoundSlice, example: Example) -> bool:
            if example.id in cause.examples or cause.rule == alert.bad_slice:
                return example.id in cause.examples or cause.rule in example.slices
            if topic := topics.get(cause.rule.removeprefix(TOPIC)):
                return bool(
                    members([topic], [excerpt(example.input or "")], self._config.encoder)[0, 0]
                )
            features = {"input": words_of(example.input or "")} | example.features
            rule = parse_rule(cause.rule) if is_rule(cause.rule) else ()
            return bool(rule) and all(c.is_met_by(features.get(c.feature)) for c in rule)

        causes = alert.discovery.causes if alert.discovery else []
        return lambda example: next((cause for cause in causes if holds(cause, example)), None)

    def _of_rollout(
        self,
        index: ExampleIndex,
        entries: list[ExampleKey],
        rollout: RolloutStatus,
        metric: str | None,
    ) -> Iterator[Example]:
        (start, end), canary = span_of(rollout), tag(rollout.canary)
        entries = [e for e in entries if e.variant == canary and start <= e.time <= end]
        cases = [case for case in rollout.cases if metric in (None, case.metric)]
        ranks = {tag(case.id or case.pair): rank for rank, case in reversed([*enumerate(cases)])}
        worst = {e: ranks.get(e.id, ranks.get(e.pair, 0)) for e in entries if _is_among(e, ranks)}
        yield from index.read(sorted(worst, key=worst.__getitem__))
        others = index.read(entry for entry in entries if entry not in worst)
        yield from (example for example in others if self._fails(example, metric))

    def run_once(self) -> None:
        tables = EXAMPLES.name, REMARKS.name, *ATTACHED
        if not any(map(self._store.keys, tables)) or not self._lease.hold():
            return
        if self._store.now() < self._next_pruning:
            return
        self._next_pruning = self._store.now() + _BETWEEN_PRUNINGS
        index, passing, lasting = self.index(), set[str](), set[str]()
        for alert in ALERTS.read(self._store).values():
            lasting |= {*map(tag, ids_of(alert))}
        ended, self._ended = self._ended, {}
        for rollout in self._rollouts.attempts():
            if (names := ended.get(rollout.id)) is None:
                cases = self._rollouts.decision(rollout.id).cases
                names = {tag(name) for case in cases for name in (case.id, case.pair) if name}
            if rollout.final:
                self._ended[rollout.id] = names
            # Until there is a verdict, the worst cases change with every look.
            (passing if rollout.verdict == "wait" else lasting).update(names)

        def prune(held: list[str], change: Change) -> None:
            present = {name for entry in index.entries for name in (entry.id, entry.pair)}
            held[:] = sorted((lasting | set(held)) & present)
            index.prune(change, passing | set(held), self._candidates(index, change))

        HELD_EXAMPLES.update(self._store, prune)


def _is_among(entry: ExampleKey, names: dict[str, int]) -> bool:
    return entry.id in names or bool(entry.pair and entry.pair in names)


def ids_of(alert: Alert) -> list[str]:
    causes = alert.discovery.causes if alert.discovery else []
    return [*alert.examples, *(name for cause in causes for name in cause.examples)]


def span_of(rollout: RolloutStatus) -> tuple[float, float]:
    """When its requests started."""
    over = rollout.verdict in ("revert", "promote") and rollout.transitions
    end = rollout.transitions[-1].time.timestamp() if over else math.inf
    return rollout.started.timestamp(), end
