"""Late scores meet their events here, whichever comes first and in whichever shards."""

import uuid
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from antimode.backends.store import Change, Store
from antimode.backends.table import Held
from antimode.config import Config
from antimode.events.event import DEFAULT_VARIANT
from antimode.guard.intake.arms import Arms
from antimode.guard.intake.arrivals import select_arrivals
from antimode.guard.rollout import Rollout
from antimode.late_scores import aliases
from antimode.late_scores import inbox as late_scores
from antimode.monitor.counts import Labelled
from antimode.monitor.drift.delays import Delays
from antimode.rollouts import feed
from antimode.rubric.batch import NO_SLICE, Batch, Tags, identities
from antimode.rubric.late import LateScore
from antimode.rubric.score import AWAITED, SKIPPED
from antimode.rubric.scored import ESCALATION, Scored
from antimode.schema import moment
from antimode.state.counts.runs import Recent
from antimode.state.counts.windows import WindowWriter
from antimode.state.tables import (
    LABELS,
    LATE_ALIASES,
    LATE_INBOX,
    LATE_JOIN,
    LATE_TALLY,
    UnmatchedScore,
    UnscoredEvents,
)
from antimode.state.watermark import arrival_of
from antimode.stats.arrays import Flags, Floats, Hashes
from antimode.stats.sparse import Sparse

_SHARD = -1
_ENTRIES_AT_ONCE = 32
_SCORES_IN_MIND = 20_000
_UNMATCHED_SHOWN = 20


class LateScoreJoin:
    is_behind = False

    def __init__(
        self, store: Store, config: Config, running: Callable[[], Sequence[Rollout]]
    ) -> None:
        self._store, self._config, self._running = store, config, running
        self._layout, self._scales = late_scores.layout_of(config), config.plan.scales
        self._names = late_scores.column_names(config)
        self._lacks = late_scores.SLICES + len(config.plan.dimensions)
        self._columns = late_scores.late_columns(config.plan)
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
        identity, rows, met, earlier = self._meet(change, events, scores)
        tally.received += sum(len(s.scores) + (s.escalated is not None) for s in scores)
        tally.filed += int(met.sum())
        if len(identity):
            labelled = self._as_batch(identity, rows, met)
            self._windows.count(change, labelled, instead_of=self._values(earlier, met))
            self._tell_guard(change, labelled.batch, rows, tally.sequence)
            self._note_delays(rows, met)
        for key in entries:
            change.delete(LATE_INBOX.name, key)
        self._tally.save(change)
        return self._store.commit(change)

    def _note_delays(self, rows: Floats, met: Flags) -> None:
        delays, now = self._tally.value.delays, self._store.now()
        for column, scale in enumerate(self._scales):
            if not scale.wait and len(times := rows[met[:, column], late_scores.TIME]):
                seen = delays.setdefault(scale.name, Delays(now, now))
                seen.add(now - times, now, self._config.drift)

    def _take_over(self) -> bool:
        """Move what waits under the rubric that was last filed with to this one."""
        change, tally = Change(), self._tally.value
        if tally.layout:
            rearranged = partial(late_scores.rearranged, theirs=tally.names, ours=self._names)
            self._known.take_over(change, LATE_JOIN.part(tally.layout, _SHARD), rearranged)
        tally.layout, tally.names = self._layout, self._names
        self._tally.save(change)
        return self._store.commit(change)

    def _in_our_layout(self, events: UnscoredEvents) -> UnscoredEvents:
        if events.layout != self._layout:
            ours = self._names[: self._scores]
            events.columns = late_scores.rearranged(events.columns, events.names, ours)
        return events

    def _meet(
        self, change: Change, events: list[UnscoredEvents], scores: list[LateScore]
    ) -> tuple[Hashes, Floats, Flags, Floats]:
        """The events with new scores, their rows, which scores, and what stood in their place."""
        events = [self._in_our_layout(e) for e in events if e.names or e.layout == self._layout]
        clock = self._store.now()
        names = aliases.Aliases(self._aliases, events, scores, clock)
        scored = names.resolve(hold=self._settles.max())
        names.save(change)
        scores, scored = [*compress(scores, scored)], scored[scored != aliases.AMBIGUOUS]
        self._latest.update(zip(scored.tolist(), scores, strict=True))
        while len(self._latest) > _SCORES_IN_MIND:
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
        for waited, row in np.searchsorted(identity, np.column_stack([early, meant])).tolist():
            self._file(after[row], after[waited, self._scores :].copy(), clock)
            after[waited] = np.nan
        for row, score in zip(np.searchsorted(identity, scored).tolist(), scores, strict=True):
            given = [*(score.scores.get(scale.name) for scale in self._scales), score.escalated]
            self._file(after[row], np.array(given[: len(self._columns)], float), clock)
        self._known.add(change, Sparse(identity, after), clock)
        self._note_unmatched(
            identity, before, after, dict(zip(scored.tolist(), scores, strict=True))
        )
        was_met = self._is_met(before)
        unmet = np.where(self._is_vote, np.where(np.less(self._columns, 0), 0, AWAITED), np.nan)
        earlier = np.where(was_met, before[:, self._scores :], unmet)
        met = self._is_met(after) & (after[:, self._scores :] != earlier)
        rows = np.flatnonzero(met.sum(axis=1))
        return identity[rows], after[rows], met[rows], earlier[rows]

    def _early_scores(self, arrived: dict[int, int], clock: float) -> tuple[Hashes, Hashes]:
        """The keys under which scores were waiting for these events, and the events."""
        keys, meant = (np.array([*side], np.uint64) for side in (arrived, arrived.values()))
        rows = self._known.get(keys, clock)
        waiting = np.isnan(rows[:, late_scores.TIME]) & ~np.isnan(rows).all(axis=1)
        waiting &= (meant != aliases.AMBIGUOUS) & (meant != keys)
        return keys[waiting], meant[waiting]

    def _file(self, row: Floats, given: Floats, clock: float) -> None:
        """The first score to come counts, but a vote may change until it has settled."""
        scores = row[self._scores :]
        open_to_change = self._is_vote & ~(clock > row[late_scores.TIME] + self._settles)
        np.copyto(scores, given, where=~np.isnan(given) & (np.isnan(scores) | open_to_change))

    def _values(self, scores: Floats, met: Flags) -> Floats:
        values = np.full((len(scores), len(self._config.metrics)), SKIPPED)
        values[:, self._columns] = np.where(met, scores, SKIPPED)
        return values

    def _note_unmatched(
        self, identity: Hashes, before: Floats, after: Floats, scores: dict[int, LateScore]
    ) -> None:
        tally, now = self._tally.value, self._store.now()
        waited, waits = (
            np.isnan(rows[:, late_scores.TIME]) & ~np.isnan(rows[:, self._scores :]).all(axis=1)
            for rows in (before, after)
        )
        tally.unmatched = max(tally.unmatched + int(waits.sum()) - int(waited.sum()), 0)
        waiting = set(identity[waits].tolist())
        recent = {(s.variant, s.id): s.time for s in tally.recent_unmatched}
        recent |= {
            (s.variant or DEFAULT_VARIANT, s.subject): moment(now)
            for key, s in scores.items()
            if key in waiting
        }
        if not recent:
            return
        variants = [*LABELS.read(self._store).variants(now - 86400).values()][-_UNMATCHED_SHOWN:]
        shown = [*recent][-_UNMATCHED_SHOWN:]
        tried = [(variant, name) for own, name in shown for variant in (own, *variants)]
        have_come = ~np.isnan(self._known.get(identities(tried), now)[:, late_scores.TIME])
        keys = late_scores.alias_keys(*[[name for _, name in shown]] * 2)
        aliased = ~np.isnan(self._aliases.get(keys.ravel(), now)[:, 0]).reshape(-1, 2).all(axis=1)
        have_come = have_come.reshape(len(shown), -1)
        have_come[:, 0] |= np.logical_and(aliased, [own == DEFAULT_VARIANT for own, _ in shown])
        tally.recent_unmatched = [
            UnmatchedScore(
                id=name,
                variant=own,
                time=recent[own, name],
                likely_cause=_likely_cause(own, variants, [*compress(variants, found[1:])]),
            )
            for (own, name), found in zip(shown, have_come, strict=True)
            if not found[0]
        ]

    def _is_met(self, rows: Floats) -> Flags:
        met: Flags = (rows[:, self._lacks : self._scores] == 1) & ~np.isnan(rows[:, self._scores :])
        return met

    def _as_batch(self, identity: Hashes, rows: Floats, met: Flags) -> Labelled:
        count, values = len(identity), self._values(rows[:, self._scores :], met)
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
            delay=np.zeros(count),
            refused=np.zeros(count, bool),
            shadow=np.zeros(count, bool),
            sampled=np.zeros(count, bool),
            tag=np.zeros(count, np.int64),
            tags=[Tags()],
            source=np.arange(count),
            records=[self._record(self._latest.get(key)) for key in identity.tolist()],
        )
        variant = rows[:, late_scores.VARIANT].astype(np.int64)
        return replace(
            self._windows.label(batch.take(slice(0))), batch=batch, variant=variant, slices=slices
        )

    def _record(self, score: LateScore | None) -> Scored:
        """For the guard's notes. Of a score from long before its event only the value is kept."""
        reasons = [
            score.reason(s.name) if score else "provided before the event" for s in self._scales
        ]
        return Scored(score.id if score else None, None, "", None, None, [], [], reasons, 0)

    def _tell_guard(self, change: Change, batch: Batch, rows: Floats, sequence: int) -> None:
        for rollout in self._running():
            # A controller's rollout has the events of any flag.
            origins = rows[:, late_scores.ORIGIN] % (2**32 if rollout.control else np.inf)
            baseline, canary = (
                np.isin(
                    origins, [late_scores.origin_hash(arm, by) for by in (None, rollout.spec.name)]
                )
                for arm in rollout.spec.arms
            )
            ours = (baseline | canary) & (batch.time >= rollout.started)
            if ours.any():
                arms, scored_as = Arms.of(batch, canary).take(ours), self._config.plan
                entry = select_arrivals(arms, rollout.plan, scored_as, rollout.sample, late=True)
                feed.publish(change, rollout, _SHARD, sequence, entry)


def _likely_cause(variant: str, seen: list[str], with_that_id: list[str]) -> str:
    if with_that_id:
        return f"its `variant` is {variant}, and the event with this id has {with_that_id[0]}"
    if variant not in (*seen, DEFAULT_VARIANT):
        return f"no recent event has the variant {variant}; give the event's own as `variant`"
    return (
        "no event that lacks a score has this id: it is spelled differently, came with its own "
        "scores, is older than limits.late_window, or has yet to come"
    )
