"""The guard loop: feed each running rollout's trial, look, and commit what follows."""

import math
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import msgspec

from antimode.backends.store import Change, Store
from antimode.guard.arrivals import Arrivals, OtherRubric
from antimode.guard.decision import Snapshot, remember
from antimode.guard.rollout import Rollout
from antimode.guard.trial import Trial, TrialState, View
from antimode.packing import pack, unpack
from antimode.pipeline import feed, late
from antimode.pipeline.lease import Lease
from antimode.pipeline.positions import losses, read_positions, stream_clock, total_counts
from antimode.pipeline.rollouts import EVIDENCE, LOOKS, Rollouts
from antimode.pipeline.tracing_state import with_traces
from antimode.pipeline.windows import read_labels
from antimode.schema import moment

STALE_SECONDS = 5.0
"""Further behind the log than this, the backlog could hold a broken gate."""
_ENTRIES_AT_ONCE = 64


class _Stored(msgspec.Struct):
    trial: TrialState
    admitted: dict[int, int]
    """By shard: the last feed entry that the trial has counted."""
    history: list[Snapshot]


@dataclass
class _Held:
    """A trial in memory. It is good only while the store's look token is the one it last wrote."""

    token: bytes | None
    trial: Trial
    admitted: dict[int, int] = field(default_factory=dict)
    history: list[Snapshot] = field(default_factory=list)
    due: dict[str, float] = field(default_factory=dict)
    """For each feed entry still in the store, when the last of its rows settles."""
    looked: float = -math.inf


class Guard:
    def __init__(self, store: Store, rollouts: Rollouts, on_transition: Callable[[], None]) -> None:
        self._store, self._rollouts, self._on_transition = store, rollouts, on_transition
        self._lease = Lease(store, "guard")
        self._held: dict[str, _Held] = {}

    def run_once(self) -> None:
        running = self._rollouts.running_ids()
        if not running or not self._lease.hold():
            running = []
        self._held = {key: held for key, held in self._held.items() if key in running}
        waiting, failure = dict.fromkeys(running), None
        while rollout_id := self._most_urgent(waiting):
            del waiting[rollout_id]
            try:
                self.look(rollout_id)
            except Exception as error:
                # Trouble with one rollout must not leave the others unguarded.
                failure = error
        if failure:
            raise failure

    def _most_urgent(self, waiting: Collection[str]) -> str | None:
        """Asked before each look, so that a broken gate never queues behind routine ones."""
        breached = self._store.keys(feed.BREACHES) if waiting else []
        now = time.monotonic()
        due = (
            key
            for key in waiting
            if not (held := self._held.get(key))
            or now >= held.looked + held.trial.rollout.plan.settings.interval
        )
        return next((key for key in breached if key in waiting), None) or next(due, None)

    def look(self, rollout_id: str) -> None:
        stored = self._rollouts.stored(rollout_id)
        rollout = Rollout.model_validate_json(stored)
        # Out of the cache until the commit succeeds, since until then it is ahead of the store.
        held = self._held.pop(rollout_id, None)
        if rollout.final:
            return
        # The clock comes before the feed, so that the feed holds all that the clock promises.
        view = self._view(rollout)
        keys = sorted(self._store.keys(feed.table(rollout_id)), key=lambda k: feed.place(k)[::-1])
        (token,) = self._store.get(LOOKS, [rollout_id])
        if held is None or held.token != token:
            held = self._load(rollout, token, keys)
        held.trial.rollout, held.looked = rollout, time.monotonic()
        for key, entry in self._entries(held, [key for key in keys if key not in held.due]):
            held.trial.admit(entry)
            shard, sequence = feed.place(key)
            held.admitted[shard] = sequence

        transition = held.trial.look(view)
        decision = held.trial.decision(view)
        decision.history = held.history = remember(held.history, decision, moment(view.now))

        change = Change()
        change.expect(LOOKS, rollout_id, held.token)
        held.token = uuid.uuid4().bytes
        change.put(LOOKS, rollout_id, held.token)
        change.put(
            EVIDENCE, rollout_id, pack(_Stored(held.trial.state, held.admitted, held.history))
        )
        self._trim(change, held)
        self._rollouts.save(change, stored, rollout, decision)
        if self._store.commit(change):
            self._held[rollout_id] = held
            if transition:
                self._on_transition()

    def _view(self, rollout: Rollout) -> View:
        positions = read_positions(self._store)
        clock, now = min(stream_clock(positions), late.filed_through(self._store)), time.time()
        read, clock = with_traces(self._store, clock)
        seen = read_labels(self._store).variants(min(rollout.started, now - 3600))
        loss = next((loss.reason for loss in losses(positions, rollout.started)), None)
        counts = total_counts(positions)
        resent = counts["resends"] > counts["counted"]
        return View(clock, now, now - read > STALE_SECONDS, loss, sorted(seen.values()), resent)

    def _load(self, rollout: Rollout, token: bytes | None, keys: list[str]) -> _Held:
        (evidence,) = self._store.get(EVIDENCE, [rollout.id])
        if evidence is None:
            return _Held(token, Trial(rollout))
        state = unpack(evidence, _Stored)
        held = _Held(token, Trial(rollout, state.trial), state.admitted, state.history)
        places = {key: feed.place(key) for key in keys}
        counted = [key for key, (shard, n) in places.items() if n <= held.admitted.get(shard, 0)]
        held.trial.restore(entry for _, entry in self._entries(held, counted))
        return held

    def _entries(
        self, held: _Held, keys: list[str]
    ) -> Iterator[tuple[str, Arrivals | OtherRubric]]:
        table = feed.table(held.trial.rollout.id)
        for start in range(0, len(keys), _ENTRIES_AT_ONCE):
            some = keys[start : start + _ENTRIES_AT_ONCE]
            for key, stored in zip(some, self._store.get(table, some), strict=True):
                # An entry is gone only if another replica has looked, and then this commit fails.
                if stored is not None:
                    entry = feed.opened(stored)
                    held.due[key] = held.trial.last_due(entry)
                    yield key, entry

    def _trim(self, change: Change, held: _Held) -> None:
        """Drop settled entries, oldest first: a later one can date an earlier row's unit."""
        unsettled: set[int] = set()
        frontier = min(held.trial.state.progress.frontiers)
        for key, due in list(held.due.items()):
            shard = feed.place(key)[0]
            # Entries with no rows go at once, or they would pile up while the clock stands still.
            if due > -math.inf and (shard in unsettled or due >= frontier):
                unsettled.add(shard)
            else:
                change.delete(feed.table(held.trial.rollout.id), key)
                del held.due[key]
