"""Plain counts of the traffic behind a decision, by slice and arm."""

import msgspec
import numpy as np

from antimode.events.slices import ALL
from antimode.guard.inference.measures import LATENCY_GRID, Thresholds
from antimode.guard.intake.arrivals import BASELINE, Rows
from antimode.guard.plan import Plan
from antimode.rubric.batch import NO_SLICE, overflow_slice, recoded
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import COST, ERRORS, LATENCY, OPERATIONAL_COLUMNS
from antimode.stats.arrays import Floats, Ints, grown, run_starts, summed
from antimode.stats.grids import LinearGrid

_SCORE_CELLS = LinearGrid().size
_EARLY_SLICES = 10


class SliceTable(msgspec.Struct):
    """The slices of one decision, numbered as they appear. Slice 0 is everything."""

    names: list[str]
    codes: list[dict[str, int]]

    @classmethod
    def empty(cls, plan: Plan) -> "SliceTable":
        return cls([ALL], [{} for _ in plan.dimensions])

    def numbered(self, plan: Plan, slices: Ints, names: list[list[str]]) -> Ints:
        """A batch's slice columns in this table's numbers, within the cap on values."""
        tables = []
        for dimension, local_names in enumerate(names):
            table = [NO_SLICE] * len(local_names)
            for local in np.unique(slices[:, dimension]).tolist():
                if local != NO_SLICE:
                    table[local] = self._number(plan, dimension, local_names[local])
            tables.append(table)
        return recoded(slices, tables)

    def shares(self) -> Floats:
        """Each slice's part of the alpha that slices have, given out before its outcomes are seen.

        Large slices tend to appear first and get most. A dimension's parts sum to under its own.
        """
        shares = np.zeros(len(self.names))
        for codes in self.codes:
            rank = np.arange(len(codes)) + _EARLY_SLICES
            shares[list(codes.values())] = _EARLY_SLICES / (rank * (rank + 1)) / len(self.codes)
        return shares[1:]

    def _number(self, plan: Plan, dimension: int, name: str) -> int:
        codes = self.codes[dimension]
        if name not in codes and len(codes) >= plan.max_slice_values:
            name = overflow_slice(plan.dimensions[dimension])
        if name not in codes:
            codes[name] = len(self.names)
            self.names.append(name)
        return codes[name]


class ArmCounts(msgspec.Struct):
    """Every array but the last two is by slice, then by arm."""

    units: Floats
    applies: Floats
    """Events to which each column of values applies."""
    reported: Floats
    """Events that have a value in each column."""
    cost: Floats
    over_cap: Floats
    """The costs that were held to a cap, and what they came to beyond it."""
    latency: Floats
    scores: Floats
    sliced: Floats
    """By arm: the events that have a value for each dimension."""
    errors: Floats

    @classmethod
    def empty(cls, plan: Plan) -> "ArmCounts":
        columns = len(plan.scales) + OPERATIONAL_COLUMNS
        return cls(
            np.zeros((1, 2)),
            np.zeros((1, 2, columns)),
            np.zeros((1, 2, columns)),
            np.zeros((1, 2)),
            np.zeros((1, 2, 2)),
            np.zeros((1, 2, LATENCY_GRID.size)),
            np.zeros((1, 2, len(plan.scales), _SCORE_CELLS)),
            np.zeros((2, len(plan.dimensions))),
            np.zeros(2),
        )

    def grow(self, slices: int) -> None:
        for name in self.__struct_fields__[:-2]:
            setattr(self, name, grown(getattr(self, name), slices))

    def add_units(self, rows: Rows, unit: Ints, row: Ints, member_of: Ints) -> None:
        """Count the rows of a cohort, given their `memberships`."""
        canary = rows.canary[row]
        run = np.cumsum(run_starts(member_of, unit[row])) - 1
        first_of_arm = np.unique(run * 2 + canary, return_index=True)[1]
        self.units += summed((member_of * 2 + canary)[first_of_arm], None, *self.units.shape)
        self.errors += np.bincount(rows.canary[rows.values[:, ERRORS] == 1], minlength=2)
        for arm in (0, 1):
            self.sliced[arm] += (rows.slices[rows.canary == arm] != NO_SLICE).sum(axis=0)

    def add_values(self, plan: Plan, rows: Rows, row: Ints, member_of: Ints) -> None:
        place, values = member_of * 2 + rows.canary[row], rows.values[row]
        known = np.isfinite(values)
        cell = place[:, None] * values.shape[1] + np.arange(values.shape[1])
        self.applies += summed(cell[values != SKIPPED], None, *self.applies.shape)
        self.reported += summed(cell[known], None, *self.reported.shape)
        priced, timed = known[:, COST], known[:, LATENCY]
        self.cost += summed(place[priced], values[priced, COST], *self.cost.shape)
        cells = LATENCY_GRID.cells(values[timed, LATENCY])
        np.add.at(self.latency.reshape(-1), place[timed] * LATENCY_GRID.size + cells, 1.0)
        for column, scale in enumerate(plan.scales):
            scored = known[:, column]
            cells = LinearGrid(scale.low, scale.high).cells(values[scored, column])
            first_cell = (place[scored] * len(plan.scales) + column) * _SCORE_CELLS
            np.add.at(self.scores.reshape(-1), first_cell + cells, 1.0)

    def add_runaways(self, rows: Rows, row: Ints, member_of: Ints, thresholds: Thresholds) -> None:
        """What the cap hides from the cost check, so that the costs shown are the real ones."""
        beyond = rows.values[row, COST] - thresholds.cost_cap[member_of]
        known = np.isfinite(beyond)
        place = (member_of * 2 + rows.canary[row])[known]
        for part, weights in enumerate((None, np.maximum(beyond[known], 0))):
            self.over_cap[..., part] += summed(place, weights, *self.units.shape)

    def hidden_cost(self, row: int) -> Floats:
        """By arm: what the cap takes off a slice's mean cost."""
        return self.over_cap[row, :, 1] / np.maximum(self.over_cap[row, :, 0], 1)

    def thresholds(self) -> Thresholds:
        return Thresholds.of(
            self.latency[:, BASELINE], self.cost[:, BASELINE], self.reported[:, BASELINE, COST]
        )
