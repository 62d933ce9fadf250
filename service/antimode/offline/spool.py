"""Scored events, given back in the order in which they would have reached the log.

They are merge-sorted through a temporary file, so neither the input's order nor its size matters.
"""

import heapq
import math
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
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


def _arrival(record: Scored) -> float:
    return (record.time or 0.0) + record.duration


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
        self._times: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self.untimed = 0
        self.paired: set[str] = set()
        """The variants that have an event with a `pair`."""
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._runs: list[tuple[int, list[int]]] = []
        try:
            for run in batches(self._timed(records), _RUN):
                run.sort(key=_arrival)
                start, blocks = self._file.tell(), map(_encode, batches(run, _BLOCK))
                self._runs.append((start, [self._file.write(block) for block in blocks]))
        except BaseException:
            self.close()
            raise
        times = {variant: np.frombuffer(seen) for variant, seen in self._times.items()}
        self._first, self._last = _true_span(np.concatenate([np.zeros(0), *times.values()]))
        self.events = sum(map(len, times.values()))
        self.first_seen = {v: max(float(seen.min()), self._first) for v, seen in times.items()}

    def _timed(self, records: Iterable[Scored]) -> Iterator[Scored]:
        pair_times: dict[str, float] = {}
        row_time = -1.0
        for record in records:
            row_time = time = row_time + 1 if record.time is None else record.time
            if record.time is None:
                self.untimed += 1
                record.time = time = (
                    pair_times.setdefault(record.pair, time) if record.pair else time
                )
            if record.pair:
                self.paired.add(record.variant)
            self._times[record.variant].append(time)
            yield record

    def __iter__(self) -> Iterator[Scored]:
        """Ties stay in the order of the input."""
        return iter(heapq.merge(*[self._read(*run) for run in self._runs], key=_arrival))

    def _read(self, start: int, sizes: list[int]) -> Iterator[Scored]:
        for size in sizes:
            self._file.seek(start)
            start += size
            for record in _decode(self._file.read(size)):
                if not self._first <= (time := record.time or 0.0) <= self._last:
                    record.time = min(max(time, self._first), self._last)
                yield record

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
