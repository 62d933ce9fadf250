"""Events that wait until everything that started with them has had time to arrive.

Without the wait, quick answers would be judged before slow ones, and a canary that hangs would be
judged on its survivors.
"""

import math

import msgspec
import numpy as np

from antimode.guard.arrivals import NO_NOTE, Arrivals, Note, Rows, in_sample
from antimode.guard.config import GuardConfig
from antimode.guard.matching import BLOCK
from antimode.stats.arrays import Flags, Floats, summed
from antimode.stats.grids import LogGrid

MAX_PENDING = 500_000
"""Past this many waiting events, half of the units are dropped by hash, now and from then on."""
_DURATIONS = LogGrid(0.01, 3600, growth=1.1)
_AWAITED_SHARE = 0.99
_LOOKS_TO_FILL_A_BLOCK = 6


class Progress(msgspec.Struct):
    """What must be stored of the wait. The waiting rows are stored as the arrivals they came in."""

    durations: Floats = msgspec.field(default_factory=lambda: np.zeros((2, _DURATIONS.size)))
    received: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    late: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    frontier: float = -math.inf
    """Units that were due before this have settled."""
    before_start: int = 0
    beyond_window: int = 0
    sample: float = 1.0


class Pending:
    def __init__(self, settings: GuardConfig, started: float, progress: Progress) -> None:
        self._settings = settings
        self._started = started
        self.progress = progress
        self._parts: list[Rows] = []
        self._notes_given = 0
        self.notes: dict[int, Note] = {}

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def due(self, rows: Rows) -> Floats:
        """When the last request that belongs to each row's observation can start."""
        return rows.began + rows.has_unit * self._settings.unit_window

    def wait(self) -> float:
        """`lateness`, plus the 99th percentile of the slower arm's latency."""
        cumulative = np.cumsum(self.progress.durations, axis=1)
        cell = np.argmax(cumulative >= _AWAITED_SHARE * cumulative[:, -1:], axis=1).max()
        return self._settings.lateness + float(_DURATIONS.values()[cell]) * _DURATIONS.growth

    def admit(self, arrivals: Arrivals) -> None:
        rows, progress = arrivals.rows, self.progress
        cell = rows.canary * _DURATIONS.size + _DURATIONS.cells(arrivals.durations)
        progress.durations += summed(cell, None, *progress.durations.shape)
        progress.received += np.bincount(rows.canary, minlength=2)
        due = self.due(rows)
        overdue = (due < progress.frontier) & (rows.began >= self._started)
        late = overdue & (~rows.has_unit | (rows.time <= due))
        progress.late += np.bincount(rows.canary[late], minlength=2)
        progress.beyond_window += int((overdue & ~late).sum())
        self.hold(arrivals)
        while len(self) > MAX_PENDING and progress.sample > 2**-32:
            progress.sample /= 2
            self._parts = [part.take(in_sample(part.unit, progress.sample)) for part in self._parts]

    def hold(self, arrivals: Arrivals) -> None:
        """Keep rows without counting them, as after a restart."""
        rows = arrivals.rows
        self.notes.update(enumerate(arrivals.notes, self._notes_given))
        note = np.where(rows.note == NO_NOTE, NO_NOTE, rows.note + self._notes_given)
        self._notes_given += len(arrivals.notes)
        rows = msgspec.structs.replace(rows, note=note)
        if self.progress.sample < 1:
            rows = rows.take(in_sample(rows.unit, self.progress.sample))
        self._parts.append(rows)

    def settle(self, clock: float) -> Rows | None:
        """Remove and return the whole units whose wait has ended by the stream's `clock`."""
        progress = self.progress
        settled, frontier = progress.frontier, max(progress.frontier, clock - self.wait())
        if not self._parts:
            progress.frontier = frontier
            return None
        rows = Rows.joined(self._parts)
        self._parts = [rows]
        self._forget_notes(rows)
        due = self.due(rows)
        if self._block_is_short(rows, due, frontier):
            return None
        progress.frontier = frontier
        leaving = _whole_units(rows, due < frontier)
        if not leaving.any():
            return None
        self._parts, rows = [rows.take(~leaving)], rows.take(leaving)

        units, unit = np.unique(rows.unit, return_inverse=True)
        began = np.full(len(units), np.inf)
        np.minimum.at(began, unit, rows.began)
        rows.began = began[unit]
        early = rows.began < self._started
        progress.before_start += int(early.sum())
        rows = rows.take(~early & ~_whole_units(rows, self.due(rows) < settled))
        return rows if len(rows) else None

    def drop_settled(self) -> None:
        """After a restart, drop the held rows that had already settled."""
        if self._parts:
            rows = Rows.joined(self._parts)
            self._parts = [rows.take(~_whole_units(rows, self.due(rows) < self.progress.frontier))]

    def _block_is_short(self, rows: Rows, due: Floats, frontier: float) -> bool:
        """Split traffic is dealt into more even hands if a few looks' worth is gathered first."""
        ready = (due < frontier) & (due >= self.progress.frontier)
        patience = _LOOKS_TO_FILL_A_BLOCK * self._settings.interval
        return bool(
            0 < ready.sum() < BLOCK
            and (rows.canary & (rows.pair > 0))[ready].sum() == 0
            and frontier - due[ready].min() < patience
        )

    def _forget_notes(self, rows: Rows) -> None:
        if self.notes:
            self.notes = {key: self.notes[key] for key in rows.note[rows.note >= 0].tolist()}


def _whole_units(rows: Rows, chosen: Flags) -> Flags:
    return np.isin(rows.unit, rows.unit[chosen]) if chosen.any() else chosen
