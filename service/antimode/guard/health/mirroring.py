"""Pairs that the canary drops in one slice, which may be too small to show in the whole."""

from collections.abc import Iterator

import numpy as np

from antimode.guard.concern import Concern
from antimode.guard.intake.arrivals import Rows
from antimode.rubric.batch import memberships
from antimode.stats.arrays import Floats, run_means, run_starts, summed
from antimode.stats.bounds import share_lower_bound

_ALLOWED = 0.1
"""Of what the canary is asked in a slice."""
_SHOWN, _SUSPECTED = 1e-4, 0.01
"""Shared among the slices."""


def unanswered_by_slice(rows: Rows, slices: int) -> Floats:
    """By slice: the paired units, and the sum of each one's share that the canary left out."""
    asked = rows.take(np.flatnonzero((rows.pair > 0) & ~rows.canary))
    if not len(asked):
        return np.zeros((slices, 2))
    asked = asked.take(np.argsort(asked.unit))
    dropped = ~np.isin(asked.pair, rows.pair[rows.canary])
    row, member_of = memberships(asked.slices)
    starts = run_starts(member_of, asked.unit[row])
    shares = run_means(dropped[row, None].astype(float), starts)[:, 0]
    return np.column_stack([summed(member_of[starts], by, slices) for by in (None, shares)])


def unanswered_concerns(
    mirrored: Floats, slice_names: list[str], canary: str, mirror: float = 1.0
) -> Iterator[Concern]:
    """A loss that is spread over all of them has its own, stricter limit."""
    units, dropped = mirrored.T
    allowed = 1 - min(mirror, 1 - dropped[0] / max(units[0], 1)) * (1 - _ALLOWED)
    for alpha in (_SHOWN, _SUSPECTED):
        for row in np.flatnonzero(dropped > allowed * units).tolist():
            if share_lower_bound(dropped[row], units[row], alpha / len(units)) > allowed:
                yield Concern(
                    f"unanswered:{slice_names[row]}",
                    f"{canary} leaves {dropped[row] / units[row]:.0%} of the pairs in "
                    f"{slice_names[row]} unanswered. Look for dropped or hanging requests there",
                    shown=alpha == _SHOWN,
                )
                return
