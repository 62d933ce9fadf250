"""Runs stored in blocks that are compressed apart, so that a reader unpacks only what it needs."""

from collections.abc import Iterator

import msgspec
import numpy as np

from antimode.backends.store import Store
from antimode.backends.table import Table
from antimode.packing import pack, unpack, zstd
from antimode.stats.sparse import Ranges, Sparse

_BLOCK_ENTRIES = 2048
_EVERY_KEY = np.zeros(1, np.uint64), np.array([2**64 - 1], np.uint64)


class Run(msgspec.Struct):
    number: int
    oldest: float
    newest: float
    entries: Sparse


class _Stored(Run):
    """A short run is all in `entries`. A long one has none there."""

    blocks: list[bytes] = []
    firsts: list[int] = []
    lasts: list[int] = []

    def parts(self, ranges: Ranges) -> Iterator[Sparse]:
        if not self.blocks:
            yield self.entries
            return
        firsts, lasts = np.array([self.firsts, self.lasts], np.uint64)
        begun, over = ranges[0].searchsorted(lasts, "right"), ranges[1].searchsorted(firsts)
        for at in (begun > over).nonzero()[0].tolist():
            block = np.frombuffer(zstd.decompress(self.blocks[at]), np.uint64)
            half = len(block) // 2
            yield Sparse(block[:half].cumsum(), block[half:].view(self.entries.values.dtype))


class BlockTable(Table[Run]):
    """For runs with one number of eight bytes to a key."""

    def encode(self, value: Run) -> bytes:
        keys, values = value.entries.keys, value.entries.values
        if len(keys) <= _BLOCK_ENTRIES:
            return pack(value)
        stored = _Stored(value.number, value.oldest, value.newest, Sparse(keys[:0], values[:0]))
        # The steps from key to key repeat, so they pack much better than the keys.
        steps = np.diff(keys, prepend=keys[:1])
        steps[::_BLOCK_ENTRIES] = keys[::_BLOCK_ENTRIES]
        for start in range(0, len(keys), _BLOCK_ENTRIES):
            block = slice(start, start + _BLOCK_ENTRIES)
            stored.blocks.append(zstd.compress(steps[block].tobytes() + values[block].tobytes()))
            stored.firsts.append(int(keys[start]))
            stored.lasts.append(int(keys[block][-1]))
        return pack(stored)

    def decode(self, stored: bytes) -> Run:
        run = unpack(stored, _Stored)
        parts = [*run.parts(_EVERY_KEY)]
        return Run(run.number, run.oldest, run.newest, _joined(parts))

    def within(self, store: Store, ranges: Ranges) -> Iterator[Sparse]:
        """Of each run, the entries in the ranges."""
        for stored in store.read(self.name).values():
            run = unpack(stored, _Stored)
            yield _joined([*run.parts(ranges)] or [run.entries]).within(ranges)


def _joined(parts: list[Sparse]) -> Sparse:
    if len(parts) == 1:
        return parts[0]
    keys = np.concatenate([part.keys for part in parts])
    return Sparse(keys, np.concatenate([part.values for part in parts]))
