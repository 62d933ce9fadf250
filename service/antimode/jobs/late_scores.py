"""Late scores meet their events here, whichever comes first and in whichever shards."""

import time
import uuid
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import numpy as np
from xxhash import xxh32_intdigest

from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.guard.intake.arrivals import select_arrivals
from antimode.guard.rollout import Rollout
from antimode.jobs.lease import Lease
from antimode.monitor.counts import Labelled
from antimode.packing import unpack
from antimode.rubric.batch import NO_SLICE, Batch, identities
from antimode.rubric.late import LateScore
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import Scored
from antimode.state import feed, late_scores
from antimode.state.runs import Recent
from antimode.state.windows import WindowWriter
from antimode.stats.arrays import Flags, Floats, Hashes
from antimode.stats.sparse import Sparse

_SHARD = -1
_ENTRIES_AT_ONCE = 32
_SCORES_IN_MIND = 20_000


class LateScoreJoin:
    def __init__(
        self, store: Store, config: Config, running: Callable[[], Sequence[Rollout]]
    ) -> None:
        self._store, self._config, self._running = store, config, running
        self._lease = Lease(store, "late scores")
        self._layout, self._scales = late_scores.layout_of(config), config.plan.scales
        self._lacks = late_scores.SLICES + len(config.plan.dimensions)
        self._scores = self._lacks + len(self._scales)
        self._latest: OrderedDict[int, LateScore] = OrderedDict()
        self._held: tuple[bytes, Recent, WindowWriter] | None = None

    def run_once(self) -> bool:
        keys = sorted(self._store.keys(late_scores.INBOX), key=late_scores.since_of)[
            :_ENTRIES_AT_ONCE
        ]
        if not keys or not self._lease.hold():
            return False
        # What is held in memory is good only while nobody else has filed, and until a commit fails.
        (stored,) = self._store.get(late_scores.TALLY[0], [late_scores.TALLY[1]])
        held, self._held = self._held, None
        known, windows = held[1:] if held and held[0] == stored else self._load()
        entries = [
            unpack(entry, late_scores.Entry)
            for entry in self._store.get(late_scores.INBOX, keys)
            if entry
        ]
        change, tally, clock = Change(), late_scores.tally_of(stored), time.time()
        tally.sequence, tally.token = tally.sequence + 1, uuid.uuid4().hex
        scores = [score for entry in entries for score in entry.scores]
        events = [e.events for e in entries if e.events and e.events.layout == self._layout]
        identity, rows, met = self._meet(change, known, events, scores, clock)
        tally.received += sum(len(score.scores) for score in scores)
        tally.filed += int(met.sum())
        if len(identity):
            labelled = self._as_batch(identity, rows, met, windows, clock)
            windows.count(change, labelled, clock, in_place_of_missing=True)
            self._tell_guard(change, labelled.batch, rows, tally.sequence)
        for key in keys:
            change.delete(late_scores.INBOX, key)
        change.expect(*late_scores.TALLY, stored)
        change.put(*late_scores.TALLY, updated := msgspec.json.encode(tally))
        if self._store.commit(change):
            self._held = updated, known, windows
        return len(keys) == _ENTRIES_AT_ONCE

    def _load(self) -> tuple[Recent, WindowWriter]:
        limits, width = self._config.limits, self._scores + len(self._scales)
        seconds = max(limits.late_window, *[2 * scale.wait for scale in self._scales])
        known = Recent(
            self._store, f"late/{self._layout}", _SHARD, seconds, limits.late_events, (width,)
        )
        return known, WindowWriter(self._store, self._config, _SHARD)

    def _meet(
        self,
        change: Change,
        known: Recent,
        events: list[late_scores.Events],
        scores: list[LateScore],
        clock: float,
    ) -> tuple[Hashes, Floats, Flags]:
        """The events whose lack has just been met, their rows, and for which criteria."""
        scored = identities([(score.variant, score.id) for score in scores])
        self._latest.update(zip(scored.tolist(), scores, strict=True))
        while len(self._latest) > _SCORES_IN_MIND:
            self._latest.popitem(last=False)
        identity = np.unique(np.concatenate([scored, *[entry.identity for entry in events]]))
        before = known.get(identity, clock)
        new = np.full_like(before, np.nan)
        for entry in events:
            new[np.searchsorted(identity, entry.identity), : self._scores] = entry.columns
        columns = {scale.name: self._scores + index for index, scale in enumerate(self._scales)}
        # In reverse, and under what was known: the first score to come is the one that counts.
        for row, score in zip(np.searchsorted(identity, scored)[::-1], scores[::-1], strict=True):
            for name in score.scores.keys() & columns.keys():
                new[row, columns[name]] = score.scores[name]
        after = np.where(np.isnan(before), new, before)
        known.add(change, Sparse(identity, after), clock)
        met = self._is_met(after) & ~self._is_met(before)
        rows = np.flatnonzero(met.sum(axis=1))
        return identity[rows], after[rows], met[rows]

    def _is_met(self, rows: Floats) -> Flags:
        met: Flags = (rows[:, self._lacks : self._scores] == 1) & ~np.isnan(rows[:, self._scores :])
        return met

    def _as_batch(
        self,
        identity: Hashes,
        rows: Floats,
        met: Flags,
        windows: WindowWriter,
        clock: float,
    ) -> Labelled:
        count, metrics = len(identity), self._config.metrics
        values = np.full((count, len(metrics)), SKIPPED)
        values[:, : len(self._scales)] = np.where(met, rows[:, self._scores :], SKIPPED)
        high, low = rows[:, late_scores.UNIT_HIGH : late_scores.UNIT_LOW + 1].astype(np.uint64).T
        slices = rows[:, late_scores.SLICES : self._lacks].astype(np.int64)
        batch = Batch(
            time=rows[:, late_scores.TIME],
            identity=identity,
            pair=np.zeros(count, np.uint64),
            unit=high << np.uint64(32) | low,
            has_unit=rows[:, late_scores.HAS_UNIT] > 0,
            variant=np.zeros(count, np.int64),
            variant_names=[],
            slices=np.full_like(slices, NO_SLICE),
            slice_names=[[] for _ in slices.T],
            values=values,
            duration=np.zeros(count),
            source=np.arange(count),
            records=[self._record(self._latest.get(key)) for key in identity.tolist()],
        )
        variant = rows[:, late_scores.VARIANT].astype(np.int64)
        return replace(
            windows.label(batch.take(slice(0)), clock), batch=batch, variant=variant, slices=slices
        )

    def _record(self, score: LateScore | None) -> Scored:
        """For the guard's notes. Of a score from long before its event only the value is kept."""
        reasons = [
            score.reason(s.name) if score else "provided before the event" for s in self._scales
        ]
        return Scored(score.id if score else None, None, "", None, None, [], [], reasons, 0)

    def _tell_guard(self, change: Change, batch: Batch, rows: Floats, sequence: int) -> None:
        for rollout in self._running():
            baseline, canary = (
                rows[:, late_scores.VARIANT_HASH] == xxh32_intdigest(name.encode())
                for name in (rollout.spec.baseline, rollout.spec.canary)
            )
            ours = (baseline | canary) & (batch.time >= rollout.started)
            if ours.any() and self._config.plan.measures_like(rollout.plan):
                part = batch.take(ours)
                entry = select_arrivals(part, part.time, canary[ours], rollout.plan, rollout.sample)
                entry.late_scores = True
                feed.publish(change, rollout.id, _SHARD, sequence, entry)
