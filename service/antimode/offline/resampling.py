"""Endless traffic like a sample's, in which both arms answer each request and are equally good."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from antimode.config import Config
from antimode.errors import InputError
from antimode.offline.files import Events, ScoredSource
from antimode.rubric.batch import Batch, columns_of, first_sightings
from antimode.schema import suggest
from antimode.stats.arrays import Floats, Ints, hash_rows, run_starts

ARMS = ["baseline", "canary"]
_MAX_EVENTS, _MIN_UNITS = 200_000, 30
_UNITS_AT_ONCE = 1000


@dataclass(frozen=True)
class Harm:
    """A share of the canary's units get the worst score."""

    column: int
    share: float
    worst: float


@dataclass(frozen=True)
class Sample:
    """Events by unit: one variant's, or if `paired`, whole pairs of two."""

    batch: Batch
    paired: bool
    first: Ints
    sizes: Ints
    offsets: Floats
    """Each event's time since its unit began."""
    units_a_second: float | None

    @classmethod
    def of(
        cls, events: Events, config: Config, baseline: str | None, canary: str | None
    ) -> "Sample":
        batch = columns_of(list(islice(ScoredSource(events, config).scored(), _MAX_EVENTS)))
        batch = replace(batch.take(first_sightings(batch.attempts)), records=())
        for name in filter(None, (baseline, canary)):
            if name not in batch.variant_names:
                hint = suggest(name, batch.variant_names)
                raise InputError(f"no event has the variant '{name}'; {hint}")
        span = float(np.fmax.reduce(batch.time) - np.fmin.reduce(batch.time))
        rate = len(np.unique(batch.unit)) / span if span > 0 else None
        is_canary = batch.of_variant(canary) if canary else np.zeros(len(batch), dtype=bool)
        if baseline is None and not is_canary.all():
            baseline = batch.variant_names[np.bincount(batch.variant[~is_canary]).argmax()]
        rows = batch.of_variant(baseline or "")
        if canary:
            whole = np.intersect1d(batch.pair[rows], batch.pair[is_canary])
            rows = (rows | is_canary) & np.isin(batch.pair, whole[whole > 0])
        batch = replace(batch, variant=is_canary.astype(np.int64)).take(rows)
        batch = batch.take(np.lexsort((batch.time, batch.unit)))
        first = np.flatnonzero(run_starts(batch.unit))
        if len(first) < _MIN_UNITS:
            what = "units with a `pair` that both variants answered" if canary else "units"
            raise InputError(
                f"the sample has {len(first)} {what}; at least {_MIN_UNITS} are needed"
            )
        sizes, began = np.diff(first, append=len(batch)), np.fmin.reduceat(batch.time, first)
        offsets = np.nan_to_num(batch.time - np.repeat(began, sizes))
        return cls(batch, bool(canary), first, sizes, offsets, rate)

    def traffic(
        self, rng: np.random.Generator, units: float, units_a_second: float, harm: Harm | None
    ) -> Iterator[Batch]:
        twins = self._twins(rng)
        for start in range(0, round(units), _UNITS_AT_ONCE):
            count = min(_UNITS_AT_ONCE, round(units) - start)
            drawn = rng.integers(len(self.first), size=count)
            unit = np.repeat(np.arange(count), self.sizes[drawn])
            turn = np.arange(len(unit)) - np.searchsorted(unit, unit)
            rows = timed = self.first[drawn][unit] + turn
            side, pair = self.batch.variant[rows] == 1, self.batch.pair[rows]
            if not self.paired:
                rows = np.append(rows, self.first[twins[drawn]][unit] + turn)
                side = np.repeat([False, True], len(unit))
                unit, timed, pair = (
                    np.tile(unit, 2),
                    np.tile(timed, 2),
                    np.tile(turn, 2).astype(np.uint64),
                )
            # Swapping a pair's halves at random makes the arms equal and keeps their disagreement.
            batch, canary = self.batch.take(rows), side ^ (rng.random(count) < 0.5)[unit]
            if harm:
                ruined = canary & (rng.random(count) < harm.share)[unit]
                batch.values[ruined & np.isfinite(batch.values[:, harm.column]), harm.column] = (
                    harm.worst
                )
            identity = rng.integers(1, 2**63, count, dtype=np.uint64)[unit]
            # Events that come after the next units have begun arrive with the last of these.
            time = (start + unit) / units_a_second + self.offsets[timed]
            made = replace(
                batch,
                time=np.minimum(time, (start + count) / units_a_second),
                identity=np.zeros_like(identity),
                unit=identity,
                pair=pair ^ identity,
                variant=canary.astype(np.int64),
                variant_names=ARMS,
                duration=np.zeros(len(unit)),
            )
            yield made.take(np.argsort(made.time, kind="stable"))

    def _twins(self, rng: np.random.Generator) -> Ints:
        """For each unit another of the same length and slices, to stand for the other arm."""
        kinds = np.column_stack([self.sizes, self.batch.slices[self.first]]).astype(float)
        kind = hash_rows(kinds, np.zeros(len(kinds), np.uint64))
        order = np.lexsort((rng.random(len(kind)), kind))
        starts = np.flatnonzero(run_starts(kind[order]))
        following = np.arange(1, len(kind) + 1)
        following[np.append(starts[1:], len(kind)) - 1] = starts
        twins = np.empty_like(order)
        twins[order] = order[following]
        return twins
