"""Distributions by variant, slice and metric, as users see them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal

import msgspec
import numpy as np
from pydantic import BaseModel

from antimode.errors import InputError
from antimode.events.slices import ALL
from antimode.monitor.counts import Labelled, design_effect, places_of
from antimode.monitor.distribution import OPERATIONAL, Distribution, Metric, Series
from antimode.monitor.labels import ID_BITS, Labels
from antimode.rubric.batch import OVERFLOW, memberships
from antimode.rubric.score import SKIPPED
from antimode.schema import format_duration
from antimode.stats.arrays import Floats, Hashes, finite, run_starts, stable_order, summed
from antimode.stats.bounds import clustered_error
from antimode.stats.detail import pieces_of, tidy
from antimode.stats.figures import figure
from antimode.stats.grids import quantiles
from antimode.stats.histogram import Histogram, bars_of, edges_for
from antimode.stats.shape import Shape, describe_shape

PERCENTILES = (10, 25, 50, 75, 90, 95, 99)
ABOUT_OVERFLOW = (
    f"{OVERFLOW} holds an attribute's further values, once `limits.slice_values` of them "
    "have slices of their own."
)
_SHARES = np.array(PERCENTILES) / 100


class Mode(BaseModel):
    center: float
    share: float


class ProfileRow(BaseModel):
    variant: str
    slice: str
    metric: str
    n: int
    missing: int
    mean: float | None
    standard_error: float | None
    percentiles: dict[str, float | None]
    percentiles_exact: bool = True
    """If not, they come from counts, in which values under 2% apart stand for their mean."""
    histogram: Histogram
    middle_mass: float | None
    dip_p: float | None
    modes: list[Mode]
    shape: Literal["unimodal", "bimodal", "binary", "too_few"]

    @property
    def populations(self) -> str:
        """What to say first of a bimodal row, after its name."""
        parts = ", ".join(f"{mode.share:.0%} near {figure(mode.center, 2)}" for mode in self.modes)
        count, none = ("two", "neither") if len(self.modes) == 2 else ("several", "none of them")
        mean = figure(self.mean or 0, 2)
        return f"is {count} populations: {parts}. The mean, {mean}, describes {none}."


class Profile(BaseModel):
    rubric: str
    """The rubric's fingerprint."""
    start: datetime | None = None
    """Counts are kept by the minute or the hour, so it may be earlier than the window asked for."""
    end: datetime | None = None
    notes: list[str] = []
    """Where the rows are not quite what was asked for."""
    rows: list[ProfileRow]
    next: str | None = None
    """If `limit` cut the rows short: give it as `after` for the page that follows."""
    resends: int = 0
    """Rows of a file that were left out for repeating an earlier `id` and `variant`."""

    def split_scores(self) -> list[ProfileRow]:
        """Bimodal criteria. Two latencies or prices, as with a cache, are no fault."""
        operational = {metric.name for metric in OPERATIONAL}
        return [r for r in self.rows if r.shape == "bimodal" and r.metric not in operational]


def notes_on(
    asked: float, covered: float, slice: str | None, counted_under: str | None
) -> list[str]:
    """The spans are in seconds."""
    notes = []
    if abs(covered - asked) >= 60:
        why = "Older counts are kept by the hour" if covered > asked else "No older counts are kept"
        spans = format_duration(covered), format_duration(asked)
        notes.append("This covers {}, where {} was asked for. ".format(*spans) + f"{why}.")
    if counted_under:
        notes.append(f"Any events of {slice} are counted under {counted_under}.")
    if counted_under or (slice or "").endswith(OVERFLOW):
        notes.append(ABOUT_OVERFLOW)
    return notes


def histogram_of(distribution: Distribution, spanning: Floats | None = None) -> Histogram:
    """Histograms given the same `spanning` counts get the same edges."""
    grid, counts, detail = distribution.metric.grid, distribution.counts, distribution.detail
    edges = edges_for(grid, counts if spanning is None else spanning)
    if detail is None:
        return bars_of(edges, grid.values(), counts)
    return bars_of(edges, pieces_of(grid).values[detail.pieces], detail.counts)


def _points(distribution: Distribution) -> tuple[Floats, Floats]:
    """Ascending values and their counts, as near to what was sent as the counts allow."""
    grid, counts, detail = distribution.metric.grid, distribution.counts, distribution.detail
    values, counts = (detail.values(grid), detail.counts) if detail else (grid.values(), counts)
    values, counts = values[counts > 0], counts[counts > 0]
    if len(values) == 1 and distribution.mean is not None:
        values = np.array([distribution.mean])
    order = np.argsort(values)
    return values[order], counts[order]


def profile_row(
    series: Series, distribution: Distribution, exact: Floats | None = None
) -> ProfileRow:
    """`exact` are the values themselves, where they are at hand."""
    grid, percentiles = distribution.metric.grid, np.full(len(_SHARES), np.nan)
    if exact is None:
        (values, counts), histogram = _points(distribution), histogram_of(distribution)
        percentiles = quantiles(values, counts, _SHARES) if distribution.n else percentiles
    else:
        values, counts, percentiles = exact, np.ones(len(exact)), np.quantile(exact, _SHARES)
        histogram = bars_of(edges_for(grid, distribution.counts), exact)
    shape = _shape(distribution)
    if shape.kind == "binary":
        shape = _at_or_near_the_ends(shape, grid.values(), values, counts)
    return ProfileRow(
        **series._asdict(),
        n=distribution.n,
        missing=distribution.missing,
        mean=distribution.mean,
        standard_error=distribution.standard_error,
        percentiles={
            f"p{p}": finite(tidy(v)) for p, v in zip(PERCENTILES, percentiles, strict=True)
        },
        percentiles_exact=exact is not None or not distribution.n or shape.kind == "binary",
        histogram=histogram,
        middle_mass=shape.middle_mass,
        dip_p=shape.dip_p,
        modes=[Mode(center=mode.center, share=mode.share) for mode in shape.modes],
        shape=shape.kind,
    )


def _at_or_near_the_ends(shape: Shape, scale: Floats, values: Floats, counts: Floats) -> Shape:
    """Scores that only lie near the ends of their range, as toxicity does, are not pass or fail."""
    low, high = scale[0], scale[-1]
    if np.minimum(values - low, high - values).max() <= 1e-9 * (high - low):
        return shape
    sides = [side for side in (values < scale.mean(), values >= scale.mean()) if side.any()]
    modes = [
        mode._replace(center=float(np.average(values[side], weights=counts[side])))
        for mode, side in zip(shape.modes, sides, strict=True)
    ]
    return shape._replace(kind="bimodal" if len(modes) > 1 else "unimodal", modes=modes)


def _shape(distribution: Distribution) -> Shape:
    values, counts = distribution.metric.grid.values(), distribution.counts
    if distribution.metric.kind != "amount":
        return describe_shape(values, counts, distribution.design_effect)
    # Latency and cost are judged on a log scale, which has no place for zero.
    occupied = np.flatnonzero(counts[1:]) + 1
    if not len(occupied):
        return Shape("too_few", [])
    span = slice(occupied[0], occupied[-1] + 1)
    shape = describe_shape(
        np.log(values[span]), counts[span], distribution.design_effect, bounded=False
    )
    positive = counts[span].sum() / distribution.n
    modes = [
        m._replace(center=float(np.exp(m.center)), share=m.share * positive) for m in shape.modes
    ]
    return shape._replace(modes=modes, antimode=None)


def profile_order(
    metrics: Sequence[Metric],
) -> Callable[[Series | ProfileRow], tuple[str, bool, str, int]]:
    position = {metric.name: index for index, metric in enumerate(metrics)}
    return lambda r: (r.variant, r.slice != ALL, r.slice, position.get(r.metric, -1))


def in_order(rows: list[ProfileRow], metrics: Sequence[Metric]) -> list[ProfileRow]:
    return sorted(rows, key=profile_order(metrics))


def cursor_of(row: ProfileRow) -> str:
    return msgspec.json.encode([row.variant, row.slice, row.metric]).hex()


def series_at(cursor: str) -> Series:
    try:
        return msgspec.json.decode(bytes.fromhex(cursor), type=Series)
    except ValueError:
        raise InputError("`after` must be the `next` of an earlier page") from None


def exact_rows(labelled: Labelled, labels: Labels) -> Iterator[ProfileRow]:
    """Rows from the values themselves, with exact percentiles and exact clusters."""
    # By unit, as the rows of each slice are wanted in that order.
    order = np.argsort(labelled.batch.unit, kind="stable")
    unit, values = labelled.batch.unit[order], labelled.batch.values[order]
    row, member_of = memberships(labelled.slices[order])
    places, place = places_of(labelled.variant[order], row, member_of)
    row, ends = row[stable_order(place)], np.bincount(place).cumsum()
    variants: Mapping[int, str] = labels.variants()
    slices = labels.slices()
    for key, rows in zip(places.tolist(), np.split(row, ends[:-1]), strict=True):
        units, columns = unit[rows], values.take(rows, axis=0).T
        for metric, column in zip(labelled.metrics, columns, strict=True):
            if column.max() != SKIPPED:
                series = Series(variants[key >> ID_BITS], slices[key % 2**ID_BITS], metric.name)
                yield _exact_row(series, metric, column, units)


def _exact_row(series: Series, metric: Metric, values: Floats, unit: Hashes) -> ProfileRow:
    known, missing = np.isfinite(values), int(np.isnan(values).sum())
    values = values[known]
    counts = summed(metric.grid.cells(values), None, metric.grid.size)
    if not len(values):
        return profile_row(series, Distribution(metric, counts, missing, None, None))
    cluster = np.cumsum(run_starts(unit[known])) - 1
    clusters = int(cluster[-1]) + 1
    error = clustered_error(summed(cluster, values, clusters), summed(cluster, None, clusters))
    effect = 1.0 if clusters == len(values) else design_effect(metric, counts, error)
    distribution = Distribution(metric, counts, missing, values.mean(), finite(error), effect)
    # Percentiles and bars are found several times as fast among sorted values.
    return profile_row(series, distribution, np.sort(values))
