"""Which slices of a decision get checks of their own, and their shares of alpha."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from antimode.events.slices import ALL
from antimode.guard.intake.arrivals import Arrivals, Rows
from antimode.guard.plan import Plan
from antimode.rubric.batch import NO_SLICE, overflow_slice, recoded

_EARLY_SLICES = 10
_CONTENDERS_A_SLOT = 20


def share_of_slot(rank: int) -> float:
    """A slice's share of its dimension's alpha. The shares of all ranks from 0 add up to one."""
    return _EARLY_SLICES / ((rank + _EARLY_SLICES) * (rank + _EARLY_SLICES + 1))


class Dimension(msgspec.Struct):
    slots: dict[str, int] = {}
    issued: int = 0
    traffic: dict[str, int] = {}
    """Events by value, for those with a slot and the largest of the rest."""


class SliceTable(msgspec.Struct):
    """Slots go to the values with the most traffic, whatever their outcomes. Slot 0 is all."""

    names: list[str]
    dimensions: list[Dimension]
    shares: list[float] = []
    """For each slot but the first, its part of the alpha that slices have."""

    @classmethod
    def empty(cls, plan: Plan) -> "SliceTable":
        return cls([ALL], [Dimension() for _ in plan.dimensions])

    def allot(self, plan: Plan, arrived: Sequence[Arrivals]) -> list[tuple[int, int]]:
        """Gives each slot that has changed owner, and the overflow slot that its old one joins."""
        taken_over = []
        for index, dimension in enumerate(self.dimensions):
            traffic, slots = Counter(dimension.traffic), dimension.slots
            for arrivals in arrived:
                codes = arrivals.rows.slices[:, index]
                for code, events in zip(
                    *np.unique(codes[codes != NO_SLICE], return_counts=True), strict=True
                ):
                    traffic[arrivals.slice_names[index][code]] += int(events)
            overflow = overflow_slice(plan.dimensions[index])
            for name in sorted(traffic.keys() - slots.keys(), key=lambda n: (-traffic[n], n)):
                if len(slots) < plan.max_slice_values:
                    self._issue(dimension, name, len(self.names))
                    continue
                if overflow not in slots:
                    self._issue(dimension, overflow, len(self.names))
                least = min(slots.keys() - {overflow}, key=lambda n: (traffic[n], n))
                # By a wide margin, or values of like size would keep taking each other's place.
                if traffic[name] < 2 * traffic[least] + 10:
                    break
                taken_over.append((slots[least], slots[overflow]))
                self._issue(dimension, name, slots.pop(least))
            largest = traffic.most_common(_CONTENDERS_A_SLOT * plan.max_slice_values)
            dimension.traffic = dict(largest) | {name: traffic[name] for name in slots}
        return taken_over

    def _issue(self, dimension: Dimension, name: str, slot: int) -> None:
        self.names[slot : slot + 1] = [name]
        self.shares[slot - 1 : slot] = [share_of_slot(dimension.issued) / len(self.dimensions)]
        dimension.slots[name], dimension.issued = slot, dimension.issued + 1

    def numbered(self, plan: Plan, rows: Rows, names: list[list[str]]) -> Rows:
        """The rows with slots in place of their batch's own codes for these `names`."""
        tables = []
        for dimension, title, local in zip(self.dimensions, plan.dimensions, names, strict=True):
            overflow = dimension.slots.get(overflow_slice(title), NO_SLICE)
            tables.append([dimension.slots.get(name, overflow) for name in local])
        return msgspec.structs.replace(rows, slices=recoded(rows.slices, tables))
