"""Scored events, given back in the order in which they would have reached the log.

They are merge-sorted through a temporary file, so neither the input's order nor its size matters.
"""

import heapq
import math
import tempfile
from collections.abc import Iterable, Iterator

import msgspec

from antimode.offline.files import batches
from antimode.rubric.scored import Scored

_RUN, _BLOCK = 16_384, 64
"""Events sorted at once, and read back at once from each such run."""
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Scored]).decode


def _arrival(record: Scored) -> float:
    return (record.time or 0.0) + record.duration


class Spool:
    def __init__(self, records: Iterable[Scored]) -> None:
        self.first_seen: dict[str, float] = {}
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

    def _timed(self, records: Iterable[Scored]) -> Iterator[Scored]:
        first_seen = self.first_seen
        pair_times: dict[str, float] = {}
        row_time = -1.0
        for record in records:
            row_time = time = row_time + 1 if record.time is None else record.time
            if record.time is None:
                record.time = time = (
                    pair_times.setdefault(record.pair, time) if record.pair else time
                )
            if time < first_seen.get(record.variant, math.inf):
                first_seen[record.variant] = time
            yield record

    def __iter__(self) -> Iterator[Scored]:
        """Ties stay in the order of the input."""
        return iter(heapq.merge(*[self._read(*run) for run in self._runs], key=_arrival))

    def _read(self, start: int, sizes: list[int]) -> Iterator[Scored]:
        for size in sizes:
            self._file.seek(start)
            start += size
            yield from _decode(self._file.read(size))

    def close(self) -> None:
        self._file.close()
