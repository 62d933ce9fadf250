"""Late scores meet their events here, whichever comes first and in whichever shards.

A late score names only an id, so it cannot be sent to its event's shard. Workers put both the
events that still lack a score and the late scores in an inbox, and one replica at a time files it.
"""

import math
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest, xxh32_intdigest

from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.guard.arrivals import select_arrivals
from antimode.guard.rollout import Rollout
from antimode.monitor.counts import Labelled
from antimode.packing import pack, unpack
from antimode.pipeline import feed
from antimode.pipeline.lease import Lease
from antimode.pipeline.runs import Recent
from antimode.pipeline.windows import WindowWriter
from antimode.rubric.batch import NO_SLICE, Batch, identities
from antimode.rubric.late import LateScore
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import Scored
from antimode.stats.arrays import Flags, Floats, Hashes
from antimode.stats.sparse import Sparse

_INBOX, _TALLY = "late/inbox", ("service", "late")
_SHARD = -1
_ENTRIES_AT_ONCE = 32
_SCORES_IN_MIND = 20_000
_INBOX_LIFETIME = 7 * 86400
# One row an event: these, then its slice ids, which criteria it lacks, and their late scores.
_TIME, _VARIANT, _VARIANT_HASH, _UNIT_HIGH, _UNIT_LOW, _HAS_UNIT, _SLICES = range(7)


class _Events(msgspec.Struct):
    layout: str
    identity: Hashes
    columns: Floats


class _Entry(msgspec.Struct):
    events: _Events | None = None
    scores: list[LateScore] = []


class Tally(msgspec.Struct):
    sequence: int = 0
    received: int = 0
    filed: int = 0
    token: str = ""


def _layout(config: Config) -> str:
    """Rows made under another rubric or other slices have other columns, and are never read."""
    scales = [(scale.name, scale.fingerprint) for scale in config.plan.scales]
    return xxh3_64_hexdigest(msgspec.json.encode([scales, config.plan.dimensions]))


def post_events(change: Change, config: Config, labelled: Labelled, since: float) -> None:
    """Those of a batch that a late score could complete. None reached the log before `since`."""
    batch, scales = labelled.batch, config.plan.scales
    lacks = np.isnan(batch.values[:, : len(scales)]) & [s.takes_late_scores for s in scales]
    rows = np.flatnonzero(lacks.sum(axis=1) * (batch.identity > 0))
    if len(rows):
        hashes = np.array([xxh32_intdigest(name.encode()) for name in batch.variant_names])
        unit = np.divmod(batch.unit[rows], np.uint64(2**32))
        who = labelled.variant[rows], hashes[batch.variant[rows]], *unit, batch.has_unit[rows]
        columns = np.column_stack([batch.time[rows], *who, labelled.slices[rows], lacks[rows]])
        _post(change, _Entry(_Events(_layout(config), batch.identity[rows], columns)), since)


def post_scores(change: Change, scores: list[LateScore], since: float) -> None:
    if scores:
        _post(change, _Entry(scores=scores), since)


def _post(change: Change, entry: _Entry, since: float) -> None:
    change.put(_INBOX, f"{max(since, 0):.6f}/{uuid.uuid4().hex}", pack(entry))
    change.expire(_INBOX, _INBOX_LIFETIME)


def filed_through(store: Store) -> float:
    """Late scores that reached the log before this time have been passed on to the guard."""
    return min(map(_since, store.keys(_INBOX)), default=math.inf)


def _since(key: str) -> float:
    return float(key.partition("/")[0])


def read_tally(store: Store) -> Tally:
    return _tally(store.get(_TALLY[0], [_TALLY[1]])[0])


def _tally(stored: bytes | None) -> Tally:
    return msgspec.json.decode(stored, type=Tally) if stored else Tally()


class Filer:
    def __init__(
        self, store: Store, config: Config, running: Callable[[], Sequence[Rollout]]
    ) -> None:
        self._store, self._config, self._running = store, config, running
        self._lease = Lease(store, "late scores")
        self._layout, self._scales = _layout(config), config.plan.scales
        self._lacks = _SLICES + len(config.plan.dimensions)
        self._scores = self._lacks + len(self._scales)
        self._latest: OrderedDict[int, LateScore] = OrderedDict()
        self._held: tuple[bytes, Recent, WindowWriter] | None = None

    def run_once(self) -> bool:
        keys = sorted(self._store.keys(_INBOX), key=_since)[:_ENTRIES_AT_ONCE]
        if not keys or not self._lease.hold():
            return False
        # What is held in memory is good only while nobody else has filed, and until a commit fails.
        (stored,) = self._store.get(_TALLY[0], [_TALLY[1]])
        held, self._held = self._held, None
        known, windows = held[1:] if held and held[0] == stored else self._load()
        entries = [unpack(entry, _Entry) for entry in self._store.get(_INBOX, keys) if entry]
        change, tally, clock = Change(), _tally(stored), time.time()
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
            change.delete(_INBOX, key)
        change.expect(*_TALLY, stored)
        change.put(*_TALLY, updated := msgspec.json.encode(tally))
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
        events: list[_Events],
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
        high, low = rows[:, _UNIT_HIGH : _UNIT_LOW + 1].astype(np.uint64).T
        slices = rows[:, _SLICES : self._lacks].astype(np.int64)
        batch = Batch(
            time=rows[:, _TIME],
            identity=identity,
            pair=np.zeros(count, np.uint64),
            unit=high << np.uint64(32) | low,
            has_unit=rows[:, _HAS_UNIT] > 0,
            variant=np.zeros(count, np.int64),
            variant_names=[],
            slices=np.full_like(slices, NO_SLICE),
            slice_names=[[] for _ in slices.T],
            values=values,
            duration=np.zeros(count),
            source=np.arange(count),
            records=[self._record(self._latest.get(key)) for key in identity.tolist()],
        )
        variant = rows[:, _VARIANT].astype(np.int64)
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
                rows[:, _VARIANT_HASH] == xxh32_intdigest(name.encode())
                for name in (rollout.spec.baseline, rollout.spec.canary)
            )
            ours = (baseline | canary) & (batch.time >= rollout.started)
            if ours.any() and self._config.plan.measures_like(rollout.plan):
                part = batch.take(ours)
                entry = select_arrivals(part, part.time, canary[ours], rollout.plan, rollout.sample)
                entry.late_scores = True
                feed.publish(change, rollout.id, _SHARD, sequence, entry)
