"""Events that wait until everything that started with them has had time to arrive.

Without the wait, quick answers would be judged before slow ones, and a canary that hangs would be
judged on its survivors.
"""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

from antimode.guard.intake.arrivals import NO_NOTE, Arrivals, Note, Rows, in_sample
from antimode.guard.intake.matching import BLOCK
from antimode.guard.plan import Plan
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import OPERATIONAL_COLUMNS
from antimode.stats.arrays import Flags, Floats, summed
from antimode.stats.grids import LogGrid

MAX_PENDING = 250_000
"""Past this many waiting events, half of the units are dropped by hash, until there is room."""
_NOTICE = 10.0
"""Seconds for workers to hear of a wider sample."""
_DURATIONS = LogGrid(0.01, 3600, growth=1.1)
_ROWS_AT_ONCE = 50_000
_AWAITED_SHARE = 0.99
_LOOKS_TO_FILL_A_BLOCK = 6


class Progress(msgspec.Struct):
    """What must be stored of the wait. The waiting rows are stored as the arrivals they came in."""

    frontiers: list[float]
    """For each of the plan's waits: units that were due before this have settled."""
    durations: Floats = msgspec.field(default_factory=lambda: np.zeros((2, _DURATIONS.size)))
    received: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    late: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    before_start: int = 0
    beyond_window: int = 0
    least_sample: float = 1.0
    sample: float = 1.0
    widened: float = -math.inf
    earlier_sample: float = 1.0
    """For units that began before `widened`, whose events outside it may be partly gone."""


class Pending:
    def __init__(self, plan: Plan, started: float, progress: Progress) -> None:
        self._plan, self._settings = plan, plan.settings
        self._started = started
        self.progress = progress
        self._parts: list[Rows] = []
        self._late_scores: list[Rows] = []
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
        progress = self.progress
        if not arrivals.late_scores:
            self._count(arrivals.rows, arrivals.durations)
        self.hold(arrivals)
        while len(self) > MAX_PENDING and progress.sample > 2**-32:
            progress.sample /= 2
            progress.least_sample = min(progress.least_sample, progress.sample)
            for parts in (self._parts, self._late_scores):
                parts[:] = [part.take(in_sample(part.unit, progress.sample)) for part in parts]

    def widen_sample(self, now: float) -> None:
        """Once a backlog or a burst has passed, take more of the units that are yet to begin."""
        progress, room = self.progress, MAX_PENDING // 2 // max(len(self), 1)
        settled = min(progress.frontiers) > progress.widened + self._settings.unit_window
        if progress.sample < 1 and room >= 2 and settled:
            progress.widened, progress.earlier_sample = now + _NOTICE, progress.sample
            progress.sample = min(progress.sample * 2 ** (room.bit_length() - 1), 1.0)

    def _count(self, rows: Rows, durations: Floats) -> None:
        progress, due = self.progress, self.due(rows)
        cell = rows.canary * _DURATIONS.size + _DURATIONS.cells(durations)
        progress.durations += summed(cell, None, *progress.durations.shape)
        progress.received += np.bincount(rows.canary, minlength=2)
        early = rows.began < self._started
        overdue = (due < progress.frontiers[0]) & ~early
        late = overdue & (~rows.has_unit | (rows.time <= due))
        progress.late += np.bincount(rows.canary[late], minlength=2)
        progress.before_start += int(early.sum())
        progress.beyond_window += int((overdue & ~late).sum())

    def hold(self, arrivals: Arrivals) -> None:
        """Keep rows without counting them, as after a restart."""
        rows = arrivals.rows
        self.notes.update(enumerate(arrivals.notes, self._notes_given))
        note = np.where(rows.note == NO_NOTE, NO_NOTE, rows.note + self._notes_given)
        self._notes_given += len(arrivals.notes)
        rows = msgspec.structs.replace(rows, note=note)
        if self.progress.sample < 1:
            rows = rows.take(in_sample(rows.unit, self.progress.sample))
        (self._late_scores if arrivals.late_scores else self._parts).append(rows)

    def settle(self, clock: float, lane: int) -> Iterator[Rows]:
        """The whole units for which one of the plan's waits has ended by the stream's `clock`.

        A backlog comes in several parts, oldest first. Values that wait for a different time are
        blanked out.
        """
        frontiers = self.progress.frontiers
        goal = max(frontiers[lane], clock - self.wait() - self._plan.waits[lane])
        if self._parts:
            rows = _joined(self._parts)
            due = self.due(rows)
            ready = (due >= frontiers[lane]) & (due < goal)
            if self._block_is_short(rows, ready, goal):
                return
            cuts = np.unique(np.sort(due[ready])[_ROWS_AT_ONCE::_ROWS_AT_ONCE]).tolist()
            for frontier in [*cuts, goal] if ready.any() else []:
                settled, frontiers[lane] = frontiers[lane], frontier
                part = rows.take(_whole_units(rows, (due >= settled) & (due < frontier)))
                if len(part := self._evidence_in(part, settled, lane)):
                    yield part
        frontiers[lane] = goal

    def _evidence_in(self, rows: Rows, settled: float, lane: int) -> Rows:
        units, unit = np.unique(rows.unit, return_inverse=True)
        began = np.full(len(units), np.inf)
        np.minimum.at(began, unit, rows.began)
        rows.began = began[unit]
        sampled = in_sample(rows.unit, self.progress.earlier_sample)
        rows = rows.take(
            (rows.began >= self._started)
            & (sampled | (rows.began >= self.progress.widened))
            & ~_whole_units(rows, self.due(rows) < settled)
        )
        waits = [scale.wait for scale in self._plan.scales] + [0.0] * OPERATIONAL_COLUMNS
        ours = np.equal(waits, self._plan.waits[lane])
        self._add_late_scores(rows, ours)
        rows.values[:, ~ours] = SKIPPED
        return rows

    def _add_late_scores(self, rows: Rows, columns: Flags) -> None:
        if not self._late_scores or not len(rows):
            return
        scores = _joined(self._late_scores)
        order = np.argsort(rows.identity)
        at = order[np.searchsorted(rows.identity[order[:-1]], scores.identity)]
        theirs = (rows.identity[at] == scores.identity)[:, None]
        score, column = np.nonzero(theirs & columns & np.isfinite(scores.values))
        rows.values[at[score], column] = scores.values[score, column]
        for row, key in zip(at[score].tolist(), scores.note[score].tolist(), strict=True):
            if key != NO_NOTE:
                if own := self.notes.get(rows.note[row]):
                    pairs = zip(self.notes[key].reasons, own.reasons, strict=True)
                    self.notes[key] = Note(own.id, own.pair, [new or old for new, old in pairs])
                rows.note[row] = key

    def drop_settled(self) -> None:
        """Let go of what no wait needs any more."""
        frontier, needed = min(self.progress.frontiers), []
        for parts in (self._parts, self._late_scores):
            if parts:
                rows = _joined(parts)
                settled = self.due(rows) < frontier
                if settled.any():
                    # A late score knows its own request's start, but not its unit's.
                    whole = _whole_units(rows, settled) if parts is self._parts else settled
                    parts[0] = rows = rows.take(~whole)
                needed += rows.note[rows.note != NO_NOTE].tolist()
        self.notes = {key: self.notes[key] for key in needed}

    def _block_is_short(self, rows: Rows, ready: Flags, frontier: float) -> bool:
        """Split traffic is matched more evenly if a few looks' worth is gathered first."""
        if not 0 < ready.sum() < BLOCK or (rows.canary & (rows.pair > 0) & ready).any():
            return False
        waited = frontier - self.due(rows)[ready].min()
        return bool(waited < _LOOKS_TO_FILL_A_BLOCK * self._settings.interval)


def _joined(parts: list[Rows]) -> Rows:
    """The parts as one, which they then remain."""
    parts[:] = [Rows.joined(parts)]
    return parts[0]


def _whole_units(rows: Rows, chosen: Flags) -> Flags:
    units = np.sort(rows.unit[chosen])
    return units[np.searchsorted(units[:-1], rows.unit)] == rows.unit if len(units) else chosen
