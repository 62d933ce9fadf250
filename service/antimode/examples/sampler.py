"""Which events are kept, without their text, for examples and discovery."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
from xxhash import xxh32_intdigest

from antimode.config import Config
from antimode.events.event import Event
from antimode.examples.sample import bucket_width, retention
from antimode.examples.screen import Screen
from antimode.late_scores.score import LateScore

_ALL_OF_THE_FIRST = 1000
STRATA = 8
"""Variants are counted in this many groups, by the hash of their names."""


def stratum_of(variant: str) -> int:
    return xxh32_intdigest(variant.encode()) % STRATA


class Sampler:
    """Takes a bucket's first 1,000 events and then its nth with chance 1,000/n.

    That is 8,000 of a million. Variants are counted apart, so that a small canary is seen too,
    and so are the events put to a judge.
    """

    def __init__(self, config: Config, screen: Screen) -> None:
        self._width, self._retention = bucket_width(config), retention(config)
        self._screen = screen
        self._seen: dict[tuple[float, int], int] = {}
        """By bucket of time and stratum."""

    def features(
        self, events: Sequence[Event], arrivals: Sequence[float], judged: Iterable[int] = ()
    ) -> Iterator[tuple[int, bytes]]:
        """The row of each event that is sampled, and what may be kept of it, encoded.

        `judged` has the rows of the events that are put to a judge.
        """
        variants = [event.variant for event in events]
        by_variant = {name: stratum_of(name) for name in set(variants)}
        strata = [by_variant[name] for name in variants]
        for row in judged:
            strata[row] += STRATA
        times = [event.time or arrived for event, arrived in zip(events, arrivals, strict=True)]
        candidates = zip([event.id for event in events], times, strata, arrivals, strict=True)
        drawn = {
            row: (events[row], events[row].id or str(sum(self._seen.values())))
            for row in self._drawn(candidates, _ALL_OF_THE_FIRST)
        }
        kept = self._screen.features([*drawn.values()])
        return zip(drawn, map(msgspec.msgpack.encode, kept), strict=True)

    def wants(self, score: LateScore, arrived: float) -> bool:
        """By the hash that drew its event, with room for the events of every stratum."""
        candidate = score.id, arrived, -1, arrived
        return bool(score.id and [*self._drawn([candidate], STRATA * _ALL_OF_THE_FIRST)])

    def _drawn(
        self, candidates: Iterable[tuple[str | None, float, int, float]], first: int
    ) -> Iterator[int]:
        """The rows of those drawn. A candidate is a name, a time, a stratum and an arrival."""
        counts, width, retention, bound = self._seen, self._width, self._retention, first << 32
        for row, (name, time, stratum, arrived) in enumerate(candidates):
            if time < arrived - retention:
                continue
            key = time // width, stratum
            counts[key] = seen = counts.get(key, 0) + 1
            if seen == 1:
                for old in [old for old in counts if old[0] < (arrived - retention) // width]:
                    del counts[old]
            if seen * xxh32_intdigest((name or f"{key}{seen}").encode()) < bound:
                yield row
