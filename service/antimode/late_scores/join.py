"""Late scores meet their events here, whichever comes first and in whichever shards."""

import uuid
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from antimode.backends.store import Change, Store
from antimode.backends.table import Held
from antimode.config import Config
from antimode.guard.intake.arms import Arms
from antimode.guard.intake.arrivals import select_arrivals
from antimode.guard.rollout import Rollout
from antimode.late_scores import aliases, inbox
from antimode.late_scores.score import LateScore
from antimode.late_scores.tables import (
    LATE_ALIASES,
    LATE_INBOX,
    LATE_JOIN,
    LATE_TALLY,
    UnscoredEvents,
)
from antimode.late_scores.unmatched import recent_unmatched
from antimode.monitor.counts import Labelled
from antimode.monitor.drift.delays import Delays
from antimode.rollouts import feed
from antimode.rubric.batch import NO_SLICE, Batch, Tags
from antimode.rubric.score import AWAITED, SKIPPED
from antimode.rubric.scored import ESCALATION, Scored
from antimode.state.counts.counters import CounterRuns
from antimode.state.counts.runs import Recent
from antimode.state.counts.windows import WindowWriter
from antimode.state.watermark import arrival_of
from antimode.stats.arrays import Flags, Floats, Hashes, Ints
from antimode.stats.sparse import Sparse

_SHARD = -1
"""The join writes counts and feed entries as a shard of its own."""
_ENTRIES_AT_ONCE = 32
_REASONS_KEPT = 20_000
"""The latest scores stay in memory, so that one which came before its event keeps its reason."""


class Patch(NamedTuple):
    """The events whose scores one commit changes. The counts and the guard both take this."""

    identity: Hashes
    rows: Floats
    """Each event's row, with its scores as they are now."""
    changed: Flags
    """By event and criterion, whether the score is new."""
    replaced: Floats
    """By event and criterion, the value that was counted until now."""


class LateScoreJoin:
    is_behind = False

    def __init__(
        self, store: Store, config: Config, running: Callable[[], Sequence[Rollout]]
    ) -> None:
        self._store, self._config, self._running = store, config, running
        self._layout, self._scales = inbox.layout_of(config), config.plan.scales
        self._names = inbox.column_names(config)
        # In a row, `_lacks` and `_scores` are where those two groups of columns begin.
        self._lacks = inbox.SLICES + len(config.plan.dimensions)
        self._columns = inbox.late_columns(config.plan)
        self._scores = self._lacks + len(self._columns)
        self._is_vote = np.isin(self._columns, [*config.plan.feedback, ESCALATION])
        waits = np.array(config.plan.column_waits)[self._columns]
        self._settles = waits + config.guard.lateness + config.guard.unit_window
        self._latest: OrderedDict[int, LateScore] = OrderedDict()
        self._tally = Held(store, LATE_TALLY)
        limits, width = config.limits, self._scores + len(self._columns)
        seconds = max(limits.late_window, *[2 * scale.wait for scale in self._scales])
        table = LATE_JOIN.part(self._layout)
        self._known = Recent(
            store, table, _SHARD, seconds, limits.late_events, (width,), latest=True
        )
        self._aliases = Recent(
            store, LATE_ALIASES, _SHARD, seconds, limits.late_events, (aliases.WIDTH,), latest=True
        )
        self._windows = WindowWriter(store, config, _SHARD)
        self._counters = CounterRuns(store, _SHARD)

    def step(self) -> bool:
        """False if another replica has filed since this one last did."""
        if self._tally.value.layout != self._layout and not self._take_over():
            return False
        keys = sorted(self._store.keys(LATE_INBOX.name), key=arrival_of)
        entries = LATE_INBOX.get(self._store, keys[:_ENTRIES_AT_ONCE])
        self.is_behind = len(keys) > _ENTRIES_AT_ONCE
        if not entries:
            return True
        change, tally = Change(), self._tally.value
        tally.sequence, tally.token = tally.sequence + 1, uuid.uuid4().hex
        scores = [score for entry in entries.values() for score in entry.scores]
        events = [entry.events for entry in entries.values() if entry.events]
        patch = self._join(change, events, scores)
        tally.received += sum(len(s.scores) + (s.escalated is not None) for s in scores)
        tally.filed += int(patch.changed.sum())
        if len(patch.identity):
            labelled, replaced = self._as_batch(patch), self._values(patch.replaced, patch.changed)
            self._windows.count(change, labelled, instead_of=replaced)
            self._counters.count(change, labelled, instead_of=replaced)
            self._tell_guard(change, labelled.batch, patch.rows, tally.sequence)
            self._note_delays(patch)
        for key in entries:
            change.delete(LATE_INBOX.name, key)
        self._tally.save(change)
        return self._store.commit(change)

    def _note_delays(self, patch: Patch) -> None:
        delays, now = self._tally.value.delays, self._store.now()
        for column, scale in enumerate(self._scales):
            times = patch.rows[patch.changed[:, column], inbox.TIME]
            if len(times) and not scale.wait:
                seen = delays.setdefault(scale.name, Delays(now, now))
                seen.add(now - times, now, self._config.drift)

    def _take_over(self) -> bool:
        """Move what waits under the rubric that was last filed with to this one."""
        change, tally = Change(), self._tally.value
        if tally.layout:
            rearranged = partial(inbox.rearranged, theirs=tally.names, ours=self._names)
            self._known.take_over(change, LATE_JOIN.part(tally.layout, _SHARD), rearranged)
        tally.layout, tally.names = self._layout, self._names
        self._tally.save(change)
        return self._store.commit(change)

    def _in_our_layout(self, events: UnscoredEvents) -> UnscoredEvents:
        if events.layout != self._layout:
            ours = self._names[: self._scores]
            events.columns = inbox.rearranged(events.columns, events.names, ours)
        return events

    def _join(self, change: Change, events: list[UnscoredEvents], scores: list[LateScore]) -> Patch:
        """An event and its scores share one row, which whichever comes first begins."""
        events = [self._in_our_layout(e) for e in events if e.names or e.layout == self._layout]
        clock = self._store.now()
        names = aliases.Aliases(self._aliases, events, scores, clock)
        scored = names.resolve(hold=self._settles.max())
        names.save(change)
        scores, scored = [*compress(scores, scored)], scored[scored != aliases.AMBIGUOUS]
        self._latest.update(zip(scored.tolist(), scores, strict=True))
        while len(self._latest) > _REASONS_KEPT:
            self._latest.popitem(last=False)
        early, meant = self._early_scores(names.arrived, clock)
        identity = np.unique(np.concatenate([scored, early, *[e.identity for e in events]]))
        before = self._known.get(identity, clock)
        after = before.copy()
        for entry in events:
            at = np.searchsorted(identity, entry.identity)
            after[at, : self._scores] = np.where(
                np.isnan(after[at, :1]), entry.columns, after[at, : self._scores]
            )
        # Scores that waited under an id or a unit move to their event's row, ahead of the new ones.
        waited = np.searchsorted(identity, early)
        given = np.vstack([after[waited, self._scores :], self._given(scores)])
        after[waited] = np.nan
        self._file(after, np.searchsorted(identity, np.concatenate([meant, scored])), given, clock)
        self._known.add(change, Sparse(identity, after), clock)
        self._note_unmatched(
            identity, before, after, dict(zip(scored.tolist(), scores, strict=True))
        )
        # Without a vote, an event was counted as not escalated and as awaiting its feedback.
        unscored = np.where(self._is_vote, np.where(np.less(self._columns, 0), 0, AWAITED), np.nan)
        replaced = np.where(self._is_joined(before), before[:, self._scores :], unscored)
        changed = self._is_joined(after) & (after[:, self._scores :] != replaced)
        rows = np.flatnonzero(changed.any(axis=1))
        return Patch(identity[rows], after[rows], changed[rows], replaced[rows])

    def _early_scores(self, arrived: dict[int, int], clock: float) -> tuple[Hashes, Hashes]:
        """The keys under which scores were waiting for these events, and the events."""
        keys, meant = (np.array([*side], np.uint64) for side in (arrived, arrived.values()))
        rows = self._known.get(keys, clock)
        waiting = np.isnan(rows[:, inbox.TIME]) & ~np.isnan(rows).all(axis=1)
        waiting &= (meant != aliases.AMBIGUOUS) & (meant != keys)
        return keys[waiting], meant[waiting]

    def _given(self, scores: list[LateScore]) -> Floats:
        """One row for each, with NaN for the criteria that it leaves out."""
        columns: list[list[float | None]] = [
            [score.scores.get(scale.name) for score in scores] for scale in self._scales
        ]
        columns.append([score.escalated for score in scores])
        return np.array(columns, float)[: len(self._columns)].T

    def _file(self, rows: Floats, at: Ints, given: Floats, clock: float) -> None:
        """The first score to come counts, but a vote may change until it has settled."""
        scores = rows[:, self._scores :]
        may_change = self._is_vote & ~(clock > rows[:, [inbox.TIME]] + self._settles)
        for column in range(len(self._columns)):
            has = ~np.isnan(given[:, column])
            places, values = at[has], given[has, column]
            row, first = np.unique(places, return_index=True)
            last = np.unique(places[::-1], return_index=True)[1]
            kept = np.where(np.isnan(scores[row, column]), values[first], scores[row, column])
            scores[row, column] = np.where(may_change[row, column], values[::-1][last], kept)

    def _values(self, scores: Floats, changed: Flags) -> Floats:
        """As a batch's values, in which all but the changed scores are skipped."""
        values = np.full((len(scores), len(self._config.metrics)), SKIPPED)
        values[:, self._columns] = np.where(changed, scores, SKIPPED)
        return values

    def _note_unmatched(
        self, identity: Hashes, before: Floats, after: Floats, scores: dict[int, LateScore]
    ) -> None:
        """Keeps the status up to date on scores whose event has not come."""
        tally = self._tally.value
        waited, waits = (
            np.isnan(rows[:, inbox.TIME]) & ~np.isnan(rows[:, self._scores :]).all(axis=1)
            for rows in (before, after)
        )
        tally.unmatched = max(tally.unmatched + int(waits.sum()) - int(waited.sum()), 0)
        waiting = set(identity[waits].tolist())
        new = [score for key, score in scores.items() if key in waiting]
        tally.recent_unmatched = recent_unmatched(
            self._store, self._known, self._aliases, tally.recent_unmatched, new
        )

    def _is_joined(self, rows: Floats) -> Flags:
        """By row and criterion: the event came without that score, and the score has come."""
        lacked: Flags = rows[:, self._lacks : self._scores] == 1
        return lacked & ~np.isnan(rows[:, self._scores :])

    def _as_batch(self, patch: Patch) -> Labelled:
        identity, rows, changed, _ = patch
        count, values = len(identity), self._values(rows[:, self._scores :], changed)
        high, low = rows[:, inbox.UNIT_HIGH : inbox.UNIT_LOW + 1].astype(np.uint64).T
        slices = rows[:, inbox.SLICES : self._lacks].astype(np.int64)
        batch = Batch(
            time=rows[:, inbox.TIME],
            identity=identity,
            pair=np.zeros(count, np.uint64),
            unit=high << np.uint64(32) | low,
            has_unit=rows[:, inbox.HAS_UNIT] > 0,
            variant=np.zeros(count, np.int64),
            variant_names=[],
            slices=np.full_like(slices, NO_SLICE),
            slice_names=[[] for _ in slices.T],
            values=values,
            duration=np.zeros(count),
            delay=np.zeros(count),
            refused=np.zeros(count, bool),
            shadow=np.zeros(count, bool),
            sampled=np.zeros(count, bool),
            tag=np.zeros(count, np.int64),
            tags=[Tags()],
            source=np.arange(count),
            records=[self._note_of(self._latest.get(key)) for key in identity.tolist()],
        )
        variant = rows[:, inbox.VARIANT].astype(np.int64)
        return replace(
            self._windows.label(batch.take(slice(0))), batch=batch, variant=variant, slices=slices
        )

    def _note_of(self, score: LateScore | None) -> Scored:
        """For the guard's notes. Of a score from long before its event only the value is kept."""
        reasons = [
            score.reason(s.name) if score else "provided before the event" for s in self._scales
        ]
        return Scored(score.id if score else None, None, "", None, None, [], [], reasons, 0)

    def _tell_guard(self, change: Change, batch: Batch, rows: Floats, sequence: int) -> None:
        for rollout in self._running():
            # A controller's rollout has the events of any flag.
            origins = rows[:, inbox.ORIGIN] % (2**32 if rollout.control else np.inf)
            baseline, canary = (
                np.isin(origins, [inbox.origin_hash(arm, by) for by in (None, rollout.spec.name)])
                for arm in rollout.spec.arms
            )
            ours = (baseline | canary) & (batch.time >= rollout.started)
            if ours.any():
                arms, scored_as = Arms.of(batch, canary).take(ours), self._config.plan
                entry = select_arrivals(arms, rollout.plan, scored_as, rollout.sample, late=True)
                feed.publish(change, rollout, _SHARD, sequence, entry)
