"""Which answers are drawn. Nothing here looks at a score.

Every example has a random priority, and the lowest that is not yet drawn comes next. So among the
answers that the same draws could reach, the drawn ones are a simple random sample.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from antimode.examples.retention import ExampleKey, tag
from antimode.guard.rollout import Rollout
from antimode.review.tickets import Draw

DAY = 86400
DAYS_BACK = 3
"""Answers are drawn from this many days, so that Monday's labels cover the weekend."""
_BLOCK_SECONDS = 3600

Suitable = Callable[[Iterable[ExampleKey]], Iterator[ExampleKey]]
"""Gives those of the entries that can be labelled, in their order."""


def in_order(entries: Iterable[ExampleKey]) -> list[ExampleKey]:
    return sorted(entries, key=lambda entry: entry.priority)


def arm_of(rollout: Rollout, variant: str, pool: Iterable[ExampleKey]) -> list[ExampleKey]:
    name = tag(variant)
    return [entry for entry in pool if entry.variant == name and entry.time >= rollout.started]


def matches(
    rollout: Rollout, pool: Sequence[ExampleKey], every: Sequence[ExampleKey], suitable: Suitable
) -> Iterator[tuple[ExampleKey, ExampleKey]]:
    """An answer of the baseline's and one of the canary's, from a pool that is `in_order`.

    The baseline's is the other half of the pair, or else from the same hour and step. So the two
    arms are alike in time, whatever the weights have been.
    """
    mates = {e.pair: e for e in arm_of(rollout, rollout.spec.baseline, every) if e.pair}
    blocks: dict[tuple[float, float], list[ExampleKey]] = defaultdict(list)
    for entry in arm_of(rollout, rollout.spec.baseline, pool):
        blocks[block_of(entry, rollout)].append(entry)
    for canary in suitable(arm_of(rollout, rollout.spec.canary, pool)):
        is_mirrored = rollout.was_in_shadow(canary.time)
        if canary.pair in mates and (is_mirrored or not rollout.spec.has_shadow):
            partners = [mates[canary.pair]]
        else:
            partners = [] if is_mirrored else blocks[block_of(canary, rollout)]
        if baseline := next(suitable(partners), None):
            yield baseline, canary


def worth_keeping(
    pool: Sequence[ExampleKey], rollouts: Iterable[Rollout], per_day: int
) -> list[ExampleKey]:
    """Those that a later draw could reach, whenever it comes. The pool is latest first."""
    kept, lowest = [], defaultdict[str, list[float]](list)
    for entry in pool:
        # It can never be drawn if enough later answers of its variant come before it.
        heap = lowest[entry.variant]
        heapq.heappush(heap, -entry.priority)
        if len(heap) <= DAYS_BACK * per_day or heapq.heappop(heap) != -entry.priority:
            kept.append(entry)
    partners = []
    for rollout in rollouts:
        wanted = Counter(block_of(e, rollout) for e in arm_of(rollout, rollout.spec.canary, kept))
        for entry in in_order(arm_of(rollout, rollout.spec.baseline, pool)):
            wanted[block := block_of(entry, rollout)] -= 1
            partners += [entry] * (wanted[block] >= 0)
    return kept + partners


def block_of(entry: ExampleKey, rollout: Rollout) -> tuple[float, float]:
    """The hour in which it arrived, cut short where a step began or ended."""
    hour, edges = entry.arrived // _BLOCK_SECONDS * _BLOCK_SECONDS, rollout.epochs
    return (
        max([hour, *(edge for edge in edges if edge <= entry.arrived)]),
        min([hour + _BLOCK_SECONDS, *(edge for edge in edges if edge > entry.arrived)]),
    )


def even_spans(draws: Iterable[Draw]) -> list[tuple[float, float]]:
    """The spans of time within which each of one variant's answers has had the same chance.

    That chance is the highest priority that any draw has reached there.
    """
    waiting = sorted(draws, key=lambda draw: -draw.since)
    edges = sorted({edge for draw in waiting for edge in (draw.since, draw.until)})
    reaching: list[tuple[float, float]] = []
    spans: list[tuple[float, float]] = []
    before = math.nan
    for start, end in pairwise(edges):
        while waiting and waiting[-1].since <= start:
            heapq.heappush(reaching, (-waiting[-1].priority, waiting.pop().until))
        while reaching and reaching[0][1] <= start:
            heapq.heappop(reaching)
        chance = -reaching[0][0] if reaching else math.nan
        if reaching:
            spans.append((spans.pop()[0] if chance == before else start, end))
        before = chance
    return spans
