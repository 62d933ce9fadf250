"""How much traffic a rollout needs, found by running the guard on resampled traffic."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from pydantic import BaseModel

from antimode.config import Config
from antimode.errors import InputError
from antimode.guard.rollout import Rollout, RolloutSpec
from antimode.offline.files import Events, Source
from antimode.offline.simulation import simulate
from antimode.rubric.batch import Batch, columns_of, first_sightings
from antimode.rubric.score import Scale
from antimode.schema import format_duration, suggest
from antimode.stats.arrays import Floats, Ints, finite, run_starts

RUNS = 20
MAX_UNITS = 100_000
"""Of both arms, in one run."""
_MAX_SAMPLE, _MIN_SAMPLE_UNITS, _CHUNK = 200_000, 30, 2000
_GROWTH_BETWEEN_LOOKS = 0.1
_ARMS = ["baseline", "canary"]


class Need(BaseModel):
    """Canary units. None where the runs did not get there within the most that was simulated."""

    median: int | None
    p90: int | None


class Sizing(BaseModel):
    traffic: str
    metric: str
    drop: float
    sample_units: int
    most_simulated: int
    to_halt: Need
    """Until a canary with the drop is stopped or reverted."""
    to_revert: Need
    to_promote: Need
    """Until an equal canary is promoted."""
    summary: str = ""


@dataclass(frozen=True)
class _Sample:
    """Events by unit. With a weight it is one variant's; without, whole pairs of two."""

    batch: Batch
    first: Ints
    sizes: Ints
    weight: float | None
    offsets: Floats
    """Each event's time since its unit began."""
    rate: float | None
    """Canary units a second, if the events have times."""

    def traffic(
        self, rng: np.random.Generator, column: int, ruin: float, worst: float
    ) -> Iterator[Batch]:
        """Endless traffic in which a share `ruin` of the canary's units get the worst score."""
        for start in range(0, MAX_UNITS, _CHUNK):
            drawn = rng.integers(len(self.first), size=_CHUNK)
            unit = np.repeat(np.arange(_CHUNK), self.sizes[drawn])
            rows = self.first[drawn][unit] + np.arange(len(unit)) - np.searchsorted(unit, unit)
            batch = self.batch.take(rows)
            offsets = self.offsets[rows]
            # Swapping a pair's halves at random makes the arms equal and keeps their disagreement.
            flipped = (rng.random(_CHUNK) < (self.weight or 0.5))[unit]
            canary = flipped if self.weight else flipped ^ (batch.variant == 1)
            values = batch.values
            ruined = canary & (rng.random(_CHUNK) < ruin)[unit] & np.isfinite(values[:, column])
            values[ruined, column] = worst
            identity = rng.integers(1, 2**63, _CHUNK, dtype=np.uint64)[unit]
            made = replace(
                batch,
                time=start + unit + offsets,
                unit=identity,
                pair=np.zeros_like(identity) if self.weight else batch.pair ^ identity,
                variant=canary.astype(np.int64),
                variant_names=_ARMS,
                duration=np.zeros(len(unit)),
            )
            # Events that come after the next chunk has begun arrive with this one's last.
            made = replace(made, time=np.minimum(made.time, start + _CHUNK))
            yield made.take(np.argsort(made.time, kind="stable"))


def plan(
    events: Events,
    config: Config,
    *,
    drop: float,
    metric: str | None = None,
    baseline: str | None = None,
    canary: str | None = None,
    weight: float = 0.1,
) -> Sizing:
    """With `canary`, for paired traffic like the sample's pairs. Otherwise for a split."""
    names = [scale.name for scale in config.plan.scales]
    metric = metric or names[0]
    if metric not in names:
        raise InputError(f"unknown criterion '{metric}'; {suggest(metric, names)}")
    if not 0 < weight < 1:
        raise InputError("weight must be between 0 and 1")
    column = names.index(metric)
    scale = config.plan.scales[column]
    sample = _sample(events, config, baseline, canary, weight)
    ruin = _share_to_ruin(sample, scale, column, drop)
    worst = scale.high if scale.lower_is_better else scale.low
    spec = RolloutSpec(name="plan", baseline=_ARMS[0], canary=_ARMS[1])

    # A unit begins each second, so the rules on time are applied afterwards, at the true rate.
    settings, untimed = config.guard, config.varied(guard=config.plan.untimed().settings)

    def runs(ruin: float) -> list[Rollout]:
        seeds = map(np.random.default_rng, range(RUNS))
        return [
            simulate(
                sample.traffic(rng, column, ruin, worst),
                untimed,
                spec,
                growth=_GROWTH_BETWEEN_LOOKS,
            )
            for rng in seeds
        ]

    dropped, equal = runs(ruin), runs(0)
    sizing = Sizing(
        traffic="paired" if canary else f"a {weight:.0%} split",
        metric=metric,
        drop=drop,
        sample_units=len(sample.first),
        most_simulated=round(MAX_UNITS * (sample.weight or 1)),
        to_halt=_need(dropped, "stop", "revert"),
        to_revert=_need(dropped, "revert"),
        to_promote=_need(equal, "promote", least=settings.min_duration * (sample.rate or 0)),
    )
    sizing.summary = _summary(sizing, dropped, equal)
    if seconds := settings.min_duration:
        units = sample.rate and f", which is {seconds * sample.rate:,.0f} canary units at this rate"
        lasts = f"{format_duration(seconds)} (guard.min_duration){units or ''}"
        sizing.summary += f"\nEach step also lasts at least {lasts}."
    return sizing


def _sample(
    events: Events, config: Config, baseline: str | None, canary: str | None, weight: float
) -> _Sample:
    batch = columns_of(list(islice(Source(events, config).scored(), _MAX_SAMPLE)))
    batch = replace(batch.take(first_sightings(batch.identity)), records=())
    for name in filter(None, (baseline, canary)):
        if name not in batch.variant_names:
            raise InputError(
                f"no event has the variant '{name}'; {suggest(name, batch.variant_names)}"
            )
    is_canary = batch.of_variant(canary) if canary else np.zeros(len(batch), dtype=bool)
    if baseline is None and not is_canary.all():
        baseline = batch.variant_names[np.bincount(batch.variant[~is_canary]).argmax()]
    rows = batch.of_variant(baseline or "")
    if canary:
        whole = np.intersect1d(batch.pair[rows], batch.pair[is_canary])
        rows = (rows | is_canary) & np.isin(batch.pair, whole[whole > 0])
    batch = replace(batch, variant=is_canary.astype(np.int64)).take(rows)
    batch = batch.take(np.argsort(batch.unit, kind="stable"))
    first = np.flatnonzero(run_starts(batch.unit))
    if len(first) < _MIN_SAMPLE_UNITS:
        what = "units with a `pair` that both variants answered" if canary else "units"
        raise InputError(
            f"the sample has {len(first)} {what}; at least {_MIN_SAMPLE_UNITS} are needed"
        )
    sizes, began = np.diff(first, append=len(batch)), np.fmin.reduceat(batch.time, first)
    offsets, span = np.nan_to_num(batch.time - np.repeat(began, sizes)), float(np.ptp(began))
    rate = len(first) * (1 if canary else weight) / span if span > 0 else None
    return _Sample(batch, first, sizes, None if canary else weight, offsets, rate)


def _share_to_ruin(sample: _Sample, scale: Scale, column: int, drop: float) -> float:
    scores = sample.batch.values[:, column]
    if not np.isfinite(scores).any():
        raise InputError(f"no event in the sample has a score for {scale.name}")
    room = (1 - scale.badness(scores[np.isfinite(scores)]).mean()) * scale.span
    if not 0 < drop <= room:
        raise InputError(
            f"the drop must be over 0 and at most {room:.3g}, all that {scale.name} has"
        )
    return float(drop / room)


def _need(runs: list[Rollout], *actions: str, least: float = 0) -> Need:
    units = [
        next((entry.canary_units for entry in run.trail if entry.action in actions), np.inf)
        for run in runs
    ]
    median, p90 = map(
        finite, np.quantile(np.maximum(units, round(least)), [0.5, 0.9], method="higher")
    )
    return Need.model_validate({"median": median, "p90": p90})


def _summary(sizing: Sizing, dropped: list[Rollout], equal: list[Rollout]) -> str:
    def line(what: str, need: Need) -> str:
        most = f"over {sizing.most_simulated:,}"
        median, p90 = (most if units is None else f"{units:,}" for units in (need.median, need.p90))
        return f"  {what}: {median} in half of the runs, {p90} in nine of ten"

    lines = [
        f"Canary units needed ({sizing.traffic}), from {RUNS} runs of the guard on "
        f"resamples of {sizing.sample_units:,} units:",
        line(f"to halt a drop of {sizing.drop:g} in {sizing.metric}", sizing.to_halt),
        line("to revert it", sizing.to_revert),
        line("to promote an equal canary", sizing.to_promote),
    ]
    if promoted := sum(run.verdict == "promote" for run in dropped):
        lines.append(f"The drop was promoted in {promoted} runs: compare it with the tolerance.")
    if (
        len(halted := [run for run in equal if run.halt_reason and run.verdict != "promote"])
        > RUNS / 2
    ):
        lines.append(f"An equal canary was mostly halted. One run said: {halted[0].halt_reason}")
    return "\n".join(lines)
