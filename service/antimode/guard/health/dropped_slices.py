"""What the canary drops in one slice, which may be too small to show in the whole."""

from collections.abc import Iterator

import msgspec
import numpy as np

from antimode.guard.concern import Concern
from antimode.guard.health.routing import describes_answer, describes_variant
from antimode.guard.intake.arrivals import Rows
from antimode.rubric.batch import memberships
from antimode.stats.arrays import Floats, grown, ratio, run_means, run_starts, summed
from antimode.stats.bounds import share_lower_bound, share_upper_bound

_ALLOWED = 0.1
"""Of what the canary is asked in a slice."""
_SHOWN, _SUSPECTED = 1e-4, 0.01
"""Shared among the slices."""
_LEAST_SERVED = 0.5
"""Of a slice's units that are due to the canary on split traffic."""
_RECENT_UNITS = 256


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


class SliceSplit(msgspec.Struct):
    """How split traffic falls in each slice, beside how all of it fell at the time."""

    recent: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    """Units by arm, fading, so that it follows a change of weight that nobody declared."""
    units: Floats = msgspec.field(default_factory=lambda: np.zeros((1, 3)))
    """By slice: the units, those due to the canary, and those that it served."""

    def add(self, rows: Rows, slices: int) -> None:
        """`rows` are by unit."""
        first = run_starts(rows.unit) & (rows.pair == 0)
        if not first.any():
            return
        self.recent = self.recent * np.exp(-first.sum() / _RECENT_UNITS) + rows.by_arm(first)
        row, member_of = memberships(rows.slices[first])
        units, served = (summed(member_of, by, slices) for by in (None, rows.canary[first][row]))
        due = units * self.recent[1] / self.recent.sum()
        self.units = grown(self.units, slices) + np.column_stack([units, due, served])

    def concerns(self, slice_names: list[str], canary: str) -> Iterator[Concern]:
        units, due, served = self.units.T
        short = np.flatnonzero(served < _LEAST_SERVED * due).tolist()
        short = [row for row in short if not describes_answer(slice_names[row])]
        # A value that only the canary gives may be its name for what seems to be missing.
        own = (served == units) & (ratio(due, units) ** served < _SUSPECTED / len(units))
        renamed = {slice_names[row].partition("=")[0] for row in np.flatnonzero(own).tolist()}
        for alpha in (_SHOWN, _SUSPECTED):
            for row in short:
                attribute = slice_names[row].partition("=")[0]
                most = units[row] * share_upper_bound(served[row], units[row], alpha / len(units))
                if most < _LEAST_SERVED * due[row] and not (
                    attribute in renamed or describes_variant(attribute)
                ):
                    yield Concern(
                        f"unanswered:{slice_names[row]}",
                        f"{canary} has answered {served[row]:,.0f} units in {slice_names[row]}, "
                        f"where {due[row]:,.0f} were due. Look for dropped or hanging requests "
                        "there, and resume if it is not meant to serve them",
                        shown=alpha == _SHOWN,
                    )
                    return
