"""Scored events in temporary files, so that neither the input's order nor its size matters."""

import math
import os
import tempfile
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, chain, count, islice, pairwise
from typing import Any

import msgspec
import numpy as np

from antimode.rubric.batch import PACKED_AT_ONCE, Batch, Packed, packed, unpacked
from antimode.rubric.scored import Scored
from antimode.stats.arrays import Floats, Ints, distinct, run_starts

BATCH = 4096
_READ_ACROSS = 32
"""Rows that lie closer than this are read in one go, with those between them."""
_FEW_VARIANTS = 20
_FEWEST_TO_TELL, _LEAST_GAP = 10, 12 * 3600
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Scored).decode


def _true_span(times: Floats) -> tuple[float, float]:
    """Without the few rows at either end that lie further from the rest than the rest is long.

    A file has no arrival times to tell a wrong clock by. Such a row is filed at the nearer end.
    """
    times, few = np.sort(times), len(times) // 100 + 1
    if len(times) < _FEWEST_TO_TELL:
        return -math.inf, math.inf
    gaps = np.flatnonzero(np.diff(times) > max(times[-few - 1] - times[few], _LEAST_GAP))
    first = gaps[gaps < few].max(initial=-1) + 1
    return float(times[first]), float(times[gaps[gaps >= first].min(initial=len(times) - 1)])


def in_batches(records: Iterator[Scored]) -> Iterator[list[Scored]]:
    """More records at a time than are scored together, since each packing has a fixed cost."""
    return iter(lambda: [*islice(records, PACKED_AT_ONCE)], [])


class Shelf(Sequence[Scored]):
    """Whole records, for the few that are looked up."""

    def __init__(self) -> None:
        self._records, self._ends = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115

    def extend(self, records: Sequence[Scored]) -> None:
        encoded = [*map(_encode, records)]
        self._ends.extend(islice(accumulate(map(len, encoded), initial=self._ends[-1]), 1, None))
        self._records.write(b"".join(encoded))
        self._records.flush()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: Any) -> Any:
        start = self._ends[index]
        return _decode(os.pread(self._records.fileno(), self._ends[index + 1] - start, start))

    def close(self) -> None:
        self._records.close()


def whole_batch(shelf: Shelf, records: Iterator[Scored], zeroed: Collection[str]) -> Batch:
    """One or more records, with their columns in memory. Those `zeroed` take none."""
    rows = bytearray()
    for some in in_batches(records):
        shelf.extend(some)
        rows += (part := packed(some, zeroed)).tobytes()
    return unpacked(np.frombuffer(rows, part.dtype), np.arange(len(shelf)), shelf)


class RowShelf(Shelf):
    """It also has the records' packed rows, to be read back in any order."""

    def __init__(self) -> None:
        super().__init__()
        self._rows, self._layout = tempfile.TemporaryFile(), np.dtype(np.void)  # noqa: SIM115

    def add(self, records: Sequence[Scored]) -> Packed:
        """All must be added before any is read."""
        self.extend(records)
        self._rows.write((rows := packed(records)).tobytes())
        self._layout = rows.dtype
        return rows

    def rows(self, indices: Ints) -> Packed:
        order = np.argsort(indices)
        wanted, found = indices[order], np.empty(len(indices), self._layout)
        cuts = np.flatnonzero(np.diff(wanted) > _READ_ACROSS) + 1
        # As plain bytes, since numpy would copy a field at a time.
        target = found.view(f"V{self._layout.itemsize}")
        for start, stop in pairwise([0, *cuts.tolist(), len(wanted)]):
            near = wanted[start:stop]
            read = self._between(near[0], near[-1] + 1).view(target.dtype)
            target[order[start:stop]] = read[near - near[0]]
        return found

    def _between(self, start: int, stop: int) -> Packed:
        rows = np.empty(stop - start, self._layout)
        self._rows.seek(start * self._layout.itemsize)
        self._rows.readinto(rows.view(np.uint8).data)
        return rows

    def close(self) -> None:
        super().close()
        self._rows.close()


class Spool:
    """Gives events back in the order in which they would have reached the log."""

    def __init__(self, shelf: RowShelf, chunks: Iterable[list[Scored]]) -> None:
        self._shelf, self._row_time, self._pair_times = shelf, -1.0, dict[str, float]()
        self.untimed = 0
        self.paired: set[str] = set()
        """The variants that have an event with a `pair`."""
        starts, arrivals, earliest = array("d"), array("d"), dict[str, float]()
        for records in in_batches(chain.from_iterable(chunks)):
            self._give_times(records)
            rows = shelf.add(records)
            starts.frombytes(rows["time"].tobytes())
            arrivals.frombytes((rows["time"] + rows["duration"]).tobytes())
            order = np.argsort(rows["time"], kind="stable")
            for row in order[np.unique(rows["variant"][order], return_index=True)[1]].tolist():
                variant, time = records[row].variant, records[row].time or 0.0
                earliest[variant] = min(time, earliest.get(variant, math.inf))
            self.paired |= {record.variant for record in records if record.pair}
        self._span = _true_span(np.frombuffer(starts))
        times = np.frombuffer(starts)
        self.redated = int(((times < self._span[0]) | (times > self._span[1])).sum())
        self._order = np.argsort(np.frombuffer(arrivals), kind="stable")
        self.events = len(shelf)
        self.first_seen = {variant: max(time, self._span[0]) for variant, time in earliest.items()}

    def _give_times(self, records: list[Scored]) -> None:
        """A row with no time follows the one before by a second, or else goes with its pair."""
        time = self._row_time
        for record in records:
            if record.time is not None:
                time = record.time
                continue
            time, self.untimed = time + 1, self.untimed + 1
            record.time = self._pair_times.setdefault(record.pair, time) if record.pair else time
        self._row_time = time

    def in_order(self) -> Iterator[Batch]:
        """Ties stay in the order of the input."""
        numbers = count()
        for start in range(0, self.events, BATCH):
            indices = self._order[start : start + BATCH]
            rows = self._shelf.rows(indices)
            rows["time"] = rows["time"].clip(*self._span)
            for part in _parts(rows):
                yield unpacked(rows[part], indices[part], self._shelf, str(next(numbers)))


def _parts(rows: Packed) -> list[slice]:
    """The clock stands still within a batch, so one with many deploys is cut for them to retire."""
    if len(distinct(rows["variant"])) <= _FEW_VARIANTS:
        return [slice(None)]
    starts = np.flatnonzero(run_starts((rows["time"] + rows["duration"]) // 3600))
    return [slice(*ends) for ends in pairwise([*starts.tolist(), len(rows)])]
