"""Numbers filed under 64-bit keys. Two such maps merge in linear time, in any order."""

from collections.abc import Sequence

import msgspec
import numpy as np

from antimode.stats.arrays import Flags, Floats, Hashes, Ints, run_starts

Ranges = tuple[Hashes, Hashes]
"""The first and the last key of each. They ascend, and do not overlap."""


class Sparse(msgspec.Struct):
    keys: Hashes
    """Ascending and distinct."""
    values: Floats
    """A number for each key, or a row of them."""

    @classmethod
    def of(cls, keys: Hashes, values: Floats, combine: np.ufunc | None = np.add) -> "Sparse":
        """With nothing to `combine` them, a key's last value stands."""
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        first = np.flatnonzero(run_starts(keys))
        if len(first) == len(keys):
            return cls(keys, values[order])
        if combine is None:
            return cls(keys[first], values[order[np.append(first, len(keys))[1:] - 1]])
        return cls(keys[first], combine.reduceat(values[order], first))

    @classmethod
    def merged(cls, parts: Sequence["Sparse"], combine: np.ufunc | None = np.add) -> "Sparse":
        if not parts:
            return cls(np.zeros(0, np.uint64), np.zeros(0))
        keys = np.concatenate([part.keys for part in parts])
        return cls.of(keys, np.concatenate([part.values for part in parts]), combine)

    def __len__(self) -> int:
        return len(self.keys)

    def within(self, ranges: Ranges) -> "Sparse":
        starts = self.keys.searchsorted(ranges[0])
        sizes = self.keys.searchsorted(ranges[1], "right") - starts
        if (size := sizes.sum()) == len(self):
            return self
        at = np.arange(size) + np.repeat(starts - sizes.cumsum() + sizes, sizes)
        return Sparse(self.keys[at], self.values[at])

    def find(self, keys: Hashes) -> tuple[Ints, Flags]:
        """Where each key is, and whether it is there."""
        at = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return at, self.keys[at] == keys

    def get(self, keys: Hashes) -> Floats:
        """NaN for a key that is absent. Quickest for ascending keys."""
        at, has = self.find(keys)
        found = self.values[at]
        found[~has] = np.nan
        return found
