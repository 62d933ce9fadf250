"""Scored events, given back in the order in which they would have reached the log.

They are merge-sorted through a temporary file, so neither the input's order nor its size matters.
"""

import math
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import Any, TypeVar

import msgspec
import numpy as np

from antimode.rubric.scored import Scored
from antimode.stats.arrays import Floats

Item = TypeVar("Item")
BATCH = 4096
_RUN, _BLOCK = 16_384, 64
"""Events sorted at once, and read back at once from each such run."""
_FEWEST_TO_TELL, _LEAST_GAP = 10, 12 * 3600
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Scored]).decode


def batches(items: Iterable[Item], size: int = BATCH) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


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


class Spool:
    def __init__(self, records: Iterable[Scored]) -> None:
        self.untimed = 0
        self.paired: set[str] = set()
        """The variants that have an event with a `pair`."""
        self._row_time, self._pair_times = -1.0, dict[str, float]()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._runs: list[Iterator[Scored]] = []
        starts, arrivals, earliest = [np.zeros(0)], [np.zeros(0)], dict[str, float]()
        try:
            for run in batches(records, _RUN):
                times = self._times_of(run)
                for record, time in zip(run, times, strict=True):
                    if time < earliest.get(record.variant, math.inf):
                        earliest[record.variant] = time
                self.paired |= {record.variant for record in run if record.pair}
                starts.append(np.array(times))
                arrivals.append(starts[-1] + [record.duration for record in run])
                self._write([run[row] for row in np.argsort(arrivals[-1], kind="stable").tolist()])
        except BaseException:
            self.close()
            raise
        self._first, self._last = _true_span(np.concatenate(starts))
        starts.clear()
        self._run_of = (np.argsort(np.concatenate(arrivals), kind="stable") // _RUN).astype(
            np.int32
        )
        """For each event in order of arrival, the run that has it."""
        self.events = len(self._run_of)
        self.first_seen = {variant: max(time, self._first) for variant, time in earliest.items()}

    def _times_of(self, run: list[Scored]) -> list[float]:
        """A row with no time follows the one before by a second, or else goes with its pair."""
        times, row_time = [], self._row_time
        for record in run:
            row_time = time = row_time + 1 if record.time is None else record.time
            if record.time is None:
                self.untimed += 1
                time = self._pair_times.setdefault(record.pair, time) if record.pair else time
                record.time = time
            times.append(time)
        self._row_time = row_time
        return times

    def _write(self, run: list[Scored]) -> None:
        start = self._file.tell()
        sizes = [self._file.write(_encode(block)) for block in batches(run, _BLOCK)]
        self._runs.append(chain.from_iterable(self._read(start, sizes)))

    def _read(self, start: int, sizes: list[int]) -> Iterator[list[Scored]]:
        for size in sizes:
            self._file.seek(start)
            start += size
            yield _decode(self._file.read(size))

    def in_order(self) -> Iterator[list[Scored]]:
        """In batches, once. Ties stay in the order of the input."""
        for start in range(0, self.events, BATCH):
            runs = map(self._runs.__getitem__, self._run_of[start : start + BATCH].tolist())
            records, first, last = list(map(next, runs)), self._first, self._last
            for record in records:
                if not first <= (time := record.time or 0.0) <= last:
                    record.time = min(max(time, first), last)
            yield records

    def close(self) -> None:
        self._file.close()


class Shelf(Sequence[Scored]):
    """Scored events in a temporary file, for looking a few of them up."""

    def __init__(self) -> None:
        self._file, self._ends = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115

    def extend(self, records: Iterable[Scored]) -> None:
        encoded = [*map(_encode, records)]
        self._ends.extend(islice(accumulate(map(len, encoded), initial=self._ends[-1]), 1, None))
        self._file.write(b"".join(encoded))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, row: Any) -> Any:
        self._file.seek(start := self._ends[row])
        return msgspec.msgpack.decode(self._file.read(self._ends[row + 1] - start), type=Scored)

    def close(self) -> None:
        self._file.close()
