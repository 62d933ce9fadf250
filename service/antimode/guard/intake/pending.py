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
from antimode.rubric.scored import ERRORS
from antimode.stats.arrays import Flags, Floats, Hashes, run_starts, summed
from antimode.stats.grids import LogGrid

MAX_PENDING = 250_000
"""Past this many waiting events, half of the units are dropped by hash, until there is room."""
_NOTICE = 10.0
"""Seconds for workers to hear of a wider sample."""
_DURATIONS = LogGrid(0.01, 3600, growth=1.1)
_ROWS_AT_ONCE = 50_000
_AWAITED_SHARES = np.array([0.5, 0.99])
_MEDIANS_AWAITED, _LATENESSES_AWAITED = 20, 3
_LOOKS_TO_FILL_A_BLOCK = 6
_SHARE_OF_AGE, _LONGEST_FILL = 1 / 32, 1800
"""An older rollout waits longer for a block to fill: this share of its age, up to these seconds."""
_LOST = "late", "refused", "misdated", "id_reused", "unmatched", "not_followed"
_NOT_SINCE_THE_START = "resend", "other_rollout", "before_start", "misdated"


class Progress(msgspec.Struct):
    """What must be stored of the wait. The waiting rows are stored as the arrivals they came in."""

    frontiers: list[float]
    """For each of the plan's waits: units that were due before this have settled."""
    durations: Floats = msgspec.field(default_factory=lambda: np.zeros((2, _DURATIONS.size)))
    received: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    used: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    with_unit: Floats = msgspec.field(default_factory=lambda: np.zeros((2, 2)))
    """By arm, the unpaired events without a `unit`, and with one."""
    set_aside: dict[str, Floats] = {}
    """By cause and arm, of the events received. What is neither here nor `used` is waiting."""
    least_sample: float = 1.0
    sample: float = 1.0
    widened: float = -math.inf
    earlier_sample: float = 1.0
    """For units that began before `widened`, whose events outside it may be partly gone."""

    def aside(self, *causes: str) -> Floats:
        """By arm: the events that were set aside for any of these causes."""
        return sum((self.set_aside[c] for c in causes if c in self.set_aside), np.zeros(2))

    @property
    def used_or_lost(self) -> Floats:
        """By arm: the events that were taken in, or lost on the way there."""
        return self.used + self.aside(*_LOST)

    @property
    def requests(self) -> Floats:
        """By arm: the requests that were made since the start."""
        return self.received - self.aside(*_NOT_SINCE_THE_START)

    def leave(self, cause: str, events: Floats) -> None:
        if events.any():
            self.set_aside[cause] = self.set_aside.get(cause, 0) + events


class Pending:
    def __init__(self, plan: Plan, started: float, progress: Progress) -> None:
        self._plan, self._settings = plan, plan.settings
        self._started = started
        self.progress = progress
        self._parts: list[Rows] = []
        self._late_scores: list[Rows] = []
        self._notes_given = 0
        self._grouped: Rows | None = None
        self.notes: dict[int, Note] = {}

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def due(self, rows: Rows) -> Floats:
        """When the last request that belongs with each row can start."""
        window_ends = rows.began + self._settings.unit_window
        return np.where(rows.has_unit, np.maximum(window_ends, rows.time), rows.began)

    def is_later(self, rows: Rows) -> Flags:
        """The rows that come after their unit's first window. Each settles by itself."""
        return rows.has_unit & (rows.time > rows.began + self._settings.unit_window)

    def wait(self) -> float:
        """`lateness`, plus the slower arm's 99th percentile of latency, unless that is absurd."""
        cumulative = np.cumsum(self.progress.durations, axis=1)[..., None]
        cells = np.argmax(cumulative >= _AWAITED_SHARES * cumulative[:, -1:], axis=1).max(axis=0)
        median, tail = (_DURATIONS.values()[cells] * _DURATIONS.growth).tolist()
        lateness = self._settings.lateness
        return lateness + float(
            min(tail, max(_MEDIANS_AWAITED * median, _LATENESSES_AWAITED * lateness))
        )

    def admit(self, arrivals: Arrivals) -> Rows:
        """Gives back the rows that have come too late."""
        progress, rows = self.progress, arrivals.rows
        late = (self.due(rows) < progress.frontiers[0]) & (not arrivals.late_scores)
        if not arrivals.late_scores:
            cell = rows.canary * _DURATIONS.size + _DURATIONS.cells(arrivals.durations)
            progress.durations += summed(cell, None, *progress.durations.shape)
            progress.received += rows.by_arm() + sum(arrivals.set_aside.values())
            progress.leave("late", rows.by_arm(late))
            kinds = (rows.canary * 2 + rows.has_unit)[rows.pair == 0]
            progress.with_unit += summed(kinds, None, 2, 2)
            progress.leave(
                "sampled_out", rows.by_arm(~late & ~in_sample(rows.unit, progress.sample))
            )
            for cause, events in arrivals.set_aside.items():
                progress.leave(cause, events)
        self.hold(arrivals)
        while len(self) > MAX_PENDING and progress.sample > 2**-32:
            before, progress.sample = self.unsettled(), progress.sample / 2
            progress.least_sample = min(progress.least_sample, progress.sample)
            for parts in (self._parts, self._late_scores):
                parts[:] = [part.take(in_sample(part.unit, progress.sample)) for part in parts]
            progress.leave("sampled_out", before - self.unsettled())
        return rows.take(late)

    def unsettled(self) -> Floats:
        """By arm, the events that have not been taken in."""
        if not self._parts:
            return np.zeros(2)
        return self._rows().by_arm(self.due(self._rows()) >= self.progress.frontiers[0])

    def latest(self, count: int) -> Rows | None:
        """The newest rows, with the late scores that they have so far."""
        if not len(self):
            return None
        rows = self._rows().take(np.argsort(self._rows().time, kind="stable")[-count:])
        self._add_late_scores(rows, np.ones(rows.values.shape[1], bool), notes=False)
        return rows

    def move_slice(self, old: int, new: int) -> None:
        for rows in self._parts:
            rows.slices[rows.slices == old] = new

    def _rows(self) -> Rows:
        """Every waiting row. A unit's rows agree on its beginning, and a pair's on its time."""
        rows = _joined(self._parts)
        if rows is not self._grouped:
            paired = (rows.pair > 0) & rows.has_unit
            waited = self.due(rows) >= self.progress.frontiers[0]
            rows.began, rows.time = _least(rows.unit, rows.began), rows.time.copy()
            rows.time[paired] = _least((rows.pair ^ rows.unit)[paired], rows.time[paired])
            late = waited & (self.due(rows) < self.progress.frontiers[0])
            self.progress.leave("late", rows.by_arm(late))
            self._grouped = rows
        return rows

    def widen_sample(self, now: float) -> None:
        """Once a backlog or a burst has passed, take more of the units that are yet to begin."""
        progress, room = self.progress, MAX_PENDING // 2 // max(len(self), 1)
        settled = min(progress.frontiers) > progress.widened + self._settings.unit_window
        if progress.sample < 1 and room >= 2 and settled:
            progress.widened, progress.earlier_sample = now + _NOTICE, progress.sample
            progress.sample = min(progress.sample * 2 ** (room.bit_length() - 1), 1.0)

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

    def settle(self, clock: float, wait_index: int) -> Iterator[Rows]:
        """The whole units for which one of the plan's waits has ended by `clock`, a watermark.

        A backlog comes in several parts, oldest first. Values that wait for a different time are
        blanked out, but for `errors`.
        """
        frontiers = self.progress.frontiers
        goal = max(frontiers[wait_index], clock - self.wait() - self._plan.waits[wait_index])
        if self._parts:
            rows = self._rows()
            due = self.due(rows)
            ready = (due >= frontiers[wait_index]) & (due < goal)
            if self._block_is_short(rows, ready, goal):
                return
            cuts = np.unique(np.sort(due[ready])[_ROWS_AT_ONCE::_ROWS_AT_ONCE]).tolist()
            for frontier in [*cuts, goal] if ready.any() else []:
                settled, frontiers[wait_index] = frontiers[wait_index], frontier
                part = rows.take((due >= settled) & (due < frontier))
                if len(part := self._evidence_in(part, wait_index)):
                    yield part
        frontiers[wait_index] = goal

    def _evidence_in(self, rows: Rows, wait_index: int) -> Rows:
        progress, early = self.progress, rows.began < self._started
        kept = in_sample(rows.unit, progress.earlier_sample) | (rows.began >= progress.widened)
        if wait_index == 0:
            progress.leave("visit_under_way", rows.by_arm(early))
            progress.leave("sampled_out", rows.by_arm(~early & ~kept))
        rows = rows.take(kept & ~early)
        ours = np.equal(self._plan.column_waits, self._plan.waits[wait_index])
        self._add_late_scores(rows, ours)
        ours[ERRORS] = True
        rows.values[:, ~ours] = SKIPPED
        return rows

    def _add_late_scores(self, rows: Rows, columns: Flags, notes: bool = True) -> None:
        if not self._late_scores or not len(rows):
            return
        scores = _joined(self._late_scores)
        # A failed attempt shares its id with the retry, whose answer is the one that was scored.
        order = np.lexsort((rows.values[:, ERRORS] == 1, rows.identity))
        at = order[np.searchsorted(rows.identity[order[:-1]], scores.identity)]
        theirs = (rows.identity[at] == scores.identity)[:, None]
        score, column = np.nonzero(theirs & columns & np.isfinite(scores.values))
        rows.values[at[score], column] = scores.values[score, column]
        for row, key in zip(at[score].tolist(), scores.note[score].tolist(), strict=True):
            if notes and key != NO_NOTE:
                if own := self.notes.get(rows.note[row]):
                    pairs = zip(self.notes[key].reasons, own.reasons, strict=True)
                    self.notes[key] = Note(own.id, own.pair, [new or old for new, old in pairs])
                rows.note[row] = key

    def drop_settled(self) -> None:
        """Let go of what no wait needs any more."""
        frontier, needed = min(self.progress.frontiers), []
        for parts in (self._parts, self._late_scores):
            if parts:
                rows = self._rows() if parts is self._parts else _joined(parts)
                if (settled := self.due(rows) < frontier).any():
                    parts[0] = rows = rows.take(~settled)
                    self._grouped = rows if parts is self._parts else self._grouped
                needed += rows.note[rows.note != NO_NOTE].tolist()
        self.notes = {key: self.notes[key] for key in needed}

    def _block_is_short(self, rows: Rows, ready: Flags, frontier: float) -> bool:
        """Split traffic is matched more evenly if a block's worth is gathered first."""
        if not 0 < ready.sum() < BLOCK or (rows.canary & (rows.pair > 0) & ready).any():
            return False
        waited = frontier - self.due(rows)[ready].min()
        patience = min(_SHARE_OF_AGE * (frontier - self._started), _LONGEST_FILL)
        return bool(waited < max(_LOOKS_TO_FILL_A_BLOCK * self._settings.interval, patience))


def _joined(parts: list[Rows]) -> Rows:
    """The parts as one, which they then remain."""
    parts[:] = [Rows.joined(parts)]
    return parts[0]


def _least(keys: Hashes, values: Floats) -> Floats:
    """For each row, the least value among the rows that share its key."""
    order, least = np.argsort(keys), np.empty_like(values)
    starts = run_starts(keys[order])
    least[order] = np.minimum.reduceat(values[order], np.flatnonzero(starts))[starts.cumsum() - 1]
    return least
