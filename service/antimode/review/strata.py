"""The labelled answers in groups that each had one chance, with the traffic behind each group."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from antimode.backends.store import Store
from antimode.config import Config
from antimode.examples import retention
from antimode.examples.example import Example
from antimode.examples.retention import ExampleKey, recent
from antimode.monitor.distribution import unscored_answers
from antimode.review.draw import even_spans, in_order
from antimode.review.listing import list_finished
from antimode.review.queue import Queue
from antimode.review.tickets import Ticket
from antimode.rubric.batch import SHADOW
from antimode.rubric.calibration import TrafficScores
from antimode.rubric.score import UNSCORED, Scale
from antimode.state.counts.windows import Windows
from antimode.stats.arrays import Floats

_MOST_READ = 3000
"""Examples of one variant. More would hardly narrow an interval that rests on a few labels."""
_Span = tuple[float, float]


class Stratum(NamedTuple):
    variant: str
    labelled: list[tuple[Ticket, Example]]
    traffic: TrafficScores

    @property
    def weight(self) -> float:
        """How many answers each labelled one stands for."""
        return float(self.traffic.counts.sum() / len(self.labelled))


def strata_of(
    store: Store, config: Config, scale: Scale, reader: str, only_current: bool
) -> list[Stratum]:
    """With `only_current`, without the answers that were drawn before the criterion changed."""
    queue = list_finished(store, config, scale, reader)
    by_variant = defaultdict[str, list[Ticket]](list)
    for ticket in queue.tickets:
        is_wanted = ticket.fingerprint == scale.fingerprint or not only_current
        if ticket.criterion == scale.name and ticket.is_listed and ticket.given and is_wanted:
            by_variant[ticket.variant].append(ticket)
    traffic = _TrafficReader(queue, Windows(store, config), scale)
    return [
        stratum for tickets in by_variant.values() for stratum in _strata(queue, traffic, tickets)
    ]


class _TrafficReader:
    """Examples tell exactly when each answer arrived. Counts last longer, in coarser buckets."""

    def __init__(self, queue: Queue, windows: Windows, scale: Scale) -> None:
        self._queue, self._windows, self._name = queue, windows, scale.name
        self._fair = recent(queue.index.entries)
        is_full = len(self._fair) >= retention.MAX_RECENT
        self._fair_since = self._fair[-1].arrived if is_full else -np.inf

    def of(self, variant: str, tag: str, spans: list[_Span]) -> Iterator[TrafficScores]:
        pool = in_order(entry for entry in self._fair if entry.variant == tag)
        bound = pool[_MOST_READ].priority if len(pool) > _MOST_READ else 1.0
        arrived, scores, weights = self._examples(pool[:_MOST_READ], bound)
        for start, end in spans:
            if start >= self._fair_since:
                within = (start <= arrived) & (arrived <= end)
                yield TrafficScores(scores[within], weights[within])
            else:
                yield self._counted(variant, start, end)

    def _examples(self, entries: Iterable[ExampleKey], bound: float) -> Floats:
        rows = [
            (entry.arrived, example.scores[self._name], 1 / min(entry.chance, bound))
            for entry, example in self._queue.index.by_entry(entries)
            if example.is_answer and self._name in example.scores
        ]
        return np.array(rows, float).reshape(-1, 3).T

    def _counted(self, variant: str, start: float, end: float) -> TrafficScores:
        now, parts = self._queue.now, [np.zeros((2, 0))]
        first, last = self._windows.span(start, end, now)
        # The buckets may reach beyond the span.
        share = min((end - start) / max(last - first, 1), 1)
        for name in (variant, variant + SHADOW):
            if scored := (seen := self._windows.of_variant(name, start, end, now)).get(self._name):
                counts = np.append(scored.counts, unscored_answers(seen, self._name))
                parts.append(
                    np.array([np.append(scored.metric.grid.values(), UNSCORED), share * counts])
                )
        return TrafficScores(*np.hstack(parts))


def _strata(queue: Queue, reader: _TrafficReader, tickets: list[Ticket]) -> Iterator[Stratum]:
    """Of one variant."""
    spans = even_spans(ticket.draw for ticket in tickets) or [(tickets[0].drawn,) * 2]
    ends, groups = [end for _, end in spans], defaultdict[_Span, list[tuple[Ticket, Example]]](list)
    for ticket, example in queue.examples_of(tickets):
        place = bisect_left(ends, queue.entries[ticket.answer].arrived)
        groups[spans[min(place, len(spans) - 1)]].append((ticket, example))
    if not groups:
        return
    variant = example.variant
    traffic = reader.of(variant, tickets[0].variant, [*groups])
    for labelled, behind in zip(groups.values(), traffic, strict=True):
        if behind.counts.sum() < len(labelled):
            # Nothing else is kept of that time, so the labelled answers stand for themselves.
            scores = [example.scores.get(ticket.criterion) for ticket, example in labelled]
            behind = TrafficScores(np.array(scores, float), np.ones(len(scores)))
        yield Stratum(variant, labelled, behind)
