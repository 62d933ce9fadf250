"""Whether one series is worse in the window than in its reference.

Every metric is judged the same way: by the share of events beyond a cut, at several cuts. A change
counts only if it is both significant and large enough to matter.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from antimode.monitor.distribution import Distribution, Metric, Series, unscored_share
from antimode.monitor.drift.config import DriftConfig
from antimode.stats.arrays import Floats, Ints
from antimode.stats.grids import LinearGrid, quantiles
from antimode.stats.proportions import excess_z, share
from antimode.stats.shape import MIN_EVENTS, find_valleys

Distributions = Mapping[Series, Distribution]
DriftKind = Literal["bimodal_drift", "shift"]

_LOOK_ALPHA = 8e-6
"""The chance of a false alarm at each cut, shared among the series of one look."""
_FEWEST_SERIES = 50
_SCORE_CUTS = np.arange(5, 180, 9)  # between twentieths, so that no rounded score lies on one
_AMOUNT_TAILS = np.array([0.75, 0.5, 0.25, 0.1, 0.05, 0.01])
_VALLEY_Z = 4.0
_WORST_FIFTH = 36
"""The cut below which a fifth of a score's range lies."""
_NEARLY_ALL = 0.75
_LEAST_GROWTH = 0.005


class Proportion(NamedTuple):
    """Events beyond a cut, out of all."""

    bad: float = 0.0
    total: float = 0.0
    design_effect: float = 1.0

    @property
    def share(self) -> float:
        return float(share(self.bad, self.total))

    def z_over(self, other: "Proportion") -> float:
        # A window of few units can underestimate its own clustering.
        effect = max(self.design_effect, other.design_effect)
        return float(excess_z(*np.array([self.bad, self.total, other.bad, other.total]) / effect))

    def log_ratio(self, share: float, other: float) -> float:
        """How much likelier these events are under one bad share than under the other."""
        chances = np.clip([[share, other], [1 - share, 1 - other]], 1e-3, 1)
        bad, good = np.log(chances[:, 0] / chances[:, 1])
        return float(self.bad * bad + (self.total - self.bad) * good) / self.design_effect

    def plus(self, other: "Proportion") -> "Proportion":
        return Proportion(self.bad + other.bad, self.total + other.total, max(self[2], other[2]))

    def without(self, part: "Proportion") -> "Proportion":
        return Proportion(max(self.bad - part.bad, 0), max(self.total - part.total, 0), self[2])


def worst_first(distribution: Distribution) -> Floats:
    return distribution.counts[::-1] if distribution.metric.lower_is_better else distribution.counts


def tally(distribution: Distribution | None, cut: int) -> Proportion:
    """A cut is a number of cells, counted from the worst end of the grid."""
    if distribution is None:
        return Proportion()
    counts = worst_first(distribution)
    return Proportion(float(counts[:cut].sum()), float(counts.sum()), distribution.design_effect)


def cut_value(metric: Metric, cut: int) -> float:
    """The value that divides the worst `cut` cells from the rest."""
    values = metric.grid.values()[:: -1 if metric.lower_is_better else 1]
    return float(values[max(cut - 1, 0) : cut + 1].mean())


class Finding(NamedTuple):
    kind: DriftKind
    cut: int
    z: float


@dataclass(frozen=True)
class DriftTest:
    now: Distribution
    reference: Distribution
    config: DriftConfig
    latest: Distribution | None = None
    """The last part of the span alone."""

    def z(self, cut: int) -> float:
        return tally(self.now, cut).z_over(tally(self.reference, cut))

    def growth(self, cut: int) -> float:
        return tally(self.now, cut).share - tally(self.reference, cut).share

    def recovery(self, cut: int, growth: float) -> float:
        """The log likelihood ratio of "as in the reference" against "half of `growth` remains"."""
        seen, half = tally(self.now, cut), max(growth, _LEAST_GROWTH) / 2
        remains = tally(self.reference, cut).share + half
        events = seen.total / max(seen.design_effect, self.reference.design_effect)
        return events * half * (half / 2 - self.growth(cut)) / max(remains * (1 - remains), 1e-6)

    @cached_property
    def is_pass_fail(self) -> bool:
        return not (self.now.counts[1:-1].any() or self.reference.counts[1:-1].any())

    def size(self, kind: DriftKind, cut: int) -> float:
        """The change for the worse, as a multiple of the least that matters."""
        growth = self.growth(cut) / self.config.min_share
        if kind == "bimodal_drift":
            return growth
        if self.now.metric.kind != "amount":
            return self.mean_size
        tails = self._factor(quantile(self.now, 0.95), quantile(self.reference, 0.95))
        # A percentile of a few fixed prices jumps on a tiny change of mix, so a share must move.
        return max(self.mean_size, min(tails, growth))

    def largest_size(self, cut: int) -> float:
        """Before the kind of the change is known."""
        may_split = self.now.metric.kind == "score"
        return max(self.size("shift", cut), self.size("bimodal_drift", cut) if may_split else 0.0)

    @property
    def mean_size(self) -> float:
        metric, now, before = self.now.metric, self.now.mean, self.reference.mean
        if now is None or before is None:
            return 0.0
        if not isinstance(metric.grid, LinearGrid):
            return self._factor(now, before)
        worse = now - before if metric.lower_is_better else before - now
        least = self.config.min_shift if metric.kind == "score" else self.config.min_share
        return worse / (metric.grid.high - metric.grid.low) / least

    def _factor(self, now: float, before: float) -> float:
        return math.log(max(now, 1e-12) / max(before, 1e-12), self.config.min_ratio)

    def finding(self, cut: int, overall: Distribution) -> Finding | None:
        """What a significant excess beyond `cut` amounts to, if it is large enough to matter."""
        low = self._low_mode(cut, overall) if self.now.metric.kind == "score" else None
        if low is not None and self.size("bimodal_drift", low) >= 1:
            return Finding("bimodal_drift", low, self.z(low))
        return Finding("shift", cut, self.z(cut)) if self.size("shift", cut) >= 1 else None

    def refine(
        self, finding: Finding, overall: Distribution, latest_overall: Distribution | None
    ) -> Finding:
        """Tell a split from a move of everything, over the span since the change began.

        That span may straddle a plain move, and so hold two populations too. Its later half cannot.
        """
        finding = self.finding(finding.cut, overall) or finding
        cut, latest = finding.cut, self.latest
        bad, total, _ = fresh = tally(latest, cut)
        error = math.sqrt(fresh.share * (total - bad)) / max(total, 1)
        if latest is None or latest_overall is None or fresh.share - error < _NEARLY_ALL:
            return finding
        fall = DriftTest(latest, self.reference, self.config).size("shift", cut)
        # A slice that falls this far from the rest is a population of its own.
        stands_apart = fall * self.config.min_shift > 1 / 3
        if (stands_apart and tally(latest_overall, cut).share < _NEARLY_ALL) or _valleys(latest):
            return finding
        return finding._replace(kind="shift") if self.size("shift", cut) >= 1 else finding

    def _low_mode(self, cut: int, overall: Distribution) -> int | None:
        if self.is_pass_fail:
            return len(self.now.counts) // 2
        # A slice that collapsed whole has one mode; the valley then shows in the variant's total.
        # The excess is already significant, so a valley needs only half the usual evidence.
        valleys = [*_valleys(self.now, 0.5), *_valleys(overall, 0.5)]
        best = max(valleys, key=self.z, default=None)
        if best is not None and self.z(best) >= max(_VALLEY_Z, 0.6 * self.z(cut)):
            return best
        # Where one hump split in two, the valley is its old middle, and as much lies below as did.
        split = max([*_valleys(self.now), *_valleys(self.latest)], default=0)
        if split >= cut > max(_valleys(self.reference, 0.5), default=0):
            return cut
        # On a coarse scale, under a broad hump or in few events, a collapse fills the worst end
        # without a valley.
        at_the_end = cut <= _WORST_FIFTH or 2 * self.growth(_WORST_FIFTH) >= self.growth(cut) > 0
        return cut if at_the_end and tally(self.reference, cut).share < 0.25 else None


def _valleys(seen: Distribution | None, evidence: float = 1.0) -> list[int]:
    """The cuts between modes. An `evidence` of a half finds them as if with twice the events."""
    if seen is None or not seen.n:
        return []
    return [
        int(last) + 1 for last in find_valleys(worst_first(seen), seen.design_effect * evidence)
    ]


def quantile(distribution: Distribution, below: float) -> float:
    values = distribution.metric.grid.values()
    return float(quantiles(values, distribution.counts, np.array([below]))[0])


def z_threshold(series_count: int) -> float:
    return -float(ndtri(_LOOK_ALPHA / max(series_count, _FEWEST_SERIES)))


def significant_cuts(
    pairs: Mapping[Series, tuple[Distribution, Distribution]], threshold: float
) -> dict[Series, int]:
    """For each series with a significant excess over its reference, the clearest cut."""
    by_metric: dict[str, list[Series]] = defaultdict(list)
    for series in pairs:
        by_metric[series.metric].append(series)
    found = {}
    for members in by_metric.values():
        now, before = zip(*(pairs[series] for series in members), strict=True)
        effects = [[seen.design_effect for seen in side] for side in (now, before)]
        effect = np.max(effects, axis=0)[:, None]
        bad, bad_before = _running_totals(now), _running_totals(before)
        total, total_before = bad[:, -1:], bad_before[:, -1:]
        cuts = _cuts(now[0].metric, bad_before)
        rows = np.arange(len(members))[:, None]
        z = excess_z(
            bad[rows, cuts] / effect,
            total / effect,
            bad_before[rows, cuts] / effect,
            total_before / effect,
        )
        for row in np.flatnonzero(
            (z.max(axis=1) >= threshold) & (total_before[:, 0] >= MIN_EVENTS)
        ):
            found[members[row]] = int(cuts[row, z[row].argmax()])
    return found


def _running_totals(distributions: Sequence[Distribution]) -> Floats:
    """Row by series; column `c` counts the events in the worst `c` cells."""
    counts = np.array([worst_first(seen) for seen in distributions])
    totals = np.zeros((len(counts), counts.shape[1] + 1))
    np.cumsum(counts, axis=1, out=totals[:, 1:])
    return totals


def _cuts(metric: Metric, reference_totals: Floats) -> Ints:
    if metric.kind == "amount":
        limits = reference_totals[:, -1:] * _AMOUNT_TAILS
        return np.array(
            [np.searchsorted(row[1:], at) for row, at in zip(reference_totals, limits, strict=True)]
        )
    cuts = _SCORE_CUTS if metric.kind == "score" else np.array([1])
    return np.tile(cuts, (len(reference_totals), 1))


def with_unscored_shares(distributions: Distributions) -> dict[Series, Distribution]:
    """The same, and for each criterion the share of its answers that have no score.

    A failed request has nothing to score, and is left to the rate of errors.
    """
    extended = dict(distributions)
    # Scoring tends to fail for a whole unit, even where the scores themselves do not cluster.
    effects: dict[tuple[str, str], float] = defaultdict(lambda: 1.0)
    for series, seen in distributions.items():
        if seen.design_effect > 1:
            effects[series[:2]] = max(effects[series[:2]], seen.design_effect)
    for series, seen in distributions.items():
        if seen.metric.kind == "score":
            failed = tally(distributions.get(series._replace(metric="errors")), 1).bad
            rate, unscored = unscored_share(seen.metric), max(seen.missing - failed, 0)
            if total := seen.n + unscored:
                counts, effect = np.array([seen.n, unscored], float), effects[series[:2]]
                extended[series._replace(metric=rate.name)] = Distribution(
                    rate, counts, 0, unscored / total, None, effect
                )
    return extended
