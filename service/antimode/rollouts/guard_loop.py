"""The guard loop: feed each running rollout's trial, look, and commit what follows."""

import math
import time
import uuid
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field

from antimode.backends.store import Change, Store
from antimode.guard.cause import Kind
from antimode.guard.decision import Snapshot, remember
from antimode.guard.inference.labels import label_evidence
from antimode.guard.intake.arrivals import Arrivals, OtherRubric
from antimode.guard.rollout import Rollout
from antimode.guard.trial import Trial
from antimode.guard.trial_state import View
from antimode.rollouts import feed
from antimode.rollouts.store import Rollouts
from antimode.rollouts.withheld import keep_named
from antimode.schema import moment
from antimode.state.lease import Lease
from antimode.state.positions import total_counts
from antimode.state.tables import (
    ARM_LABELS,
    ATTEMPTS,
    BREACHES,
    EVIDENCE,
    FEED,
    LABELS,
    LOOKS,
    StoredEvidence,
)
from antimode.state.watermark import read_losses, read_watermark

_ENTRIES_AT_ONCE = 64
_READ_AHEAD_SECONDS = 1.0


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
    read: float = -math.inf
    """When the feed was last read, by a look or ahead of one."""


class Guard:
    def __init__(
        self,
        store: Store,
        rollouts: Rollouts,
        on_transition: Callable[[], None],
        give_way: Callable[[float], None] = lambda _: None,
    ) -> None:
        """`give_way` may hold up a routine look. It is told the seconds that the look has taken."""
        self._give_way = give_way
        self._store, self._rollouts, self._on_transition = store, rollouts, on_transition
        self._lease = Lease(store, "guard")
        self._held: dict[str, _Held] = {}
        self._tokens: dict[str, bytes] = {}
        """Of each rollout's last look here. Any other token shows a restart or a failover."""

    def run_once(self) -> None:
        running = self._rollouts.running_ids()
        if not running or not self._lease.hold():
            running = []
        self._held = {key: held for key, held in self._held.items() if key in running}
        self._tokens = {key: token for key, token in self._tokens.items() if key in running}
        breached: set[str] = set()
        looks = {key: self._look(key, breached) for key in running if self._is_due(key)}
        failure, began = None, time.monotonic()
        while running:
            # Asked at every pause, so that a broken gate never waits for a routine look to end.
            for key in self._breached() - breached:
                breached.add(key)
                looks.setdefault(key, self._look(key, breached))
            if not looks:
                break
            key = min(looks, key=lambda key: key not in breached)
            try:
                next(looks[key])
                self._lease.hold()
                if key not in breached:
                    self._give_way(time.monotonic() - began)
            except StopIteration:
                del looks[key]
            except Exception as error:
                # Trouble with one rollout must not leave the others unguarded.
                del looks[key]
                failure = error
        if failure:
            raise failure
        for key, held in list(self._held.items()):
            if self._store.now() - held.read >= _READ_AHEAD_SECONDS:
                self._read_ahead(key)

    def _read_ahead(self, rollout_id: str) -> None:
        """So that a broken gate does not wait while all that came since the last look is read."""
        held = self._held.pop(rollout_id)
        held.trial.rollout = ATTEMPTS.decode(self._rollouts.stored(rollout_id))
        self._admit(held, self._feed_keys(rollout_id))
        self._held[rollout_id] = held

    def _is_due(self, rollout_id: str) -> bool:
        held = self._held.get(rollout_id)
        interval = held.trial.rollout.plan.settings.interval if held else 0
        return not held or not 0 <= self._store.now() - held.looked < interval

    def _breached(self) -> set[str]:
        marks = feed.breaches(self._store)
        running = set(self._rollouts.running_ids()) if marks else set()
        # A worker may mark a rollout just after it has ended.
        if ended := [key for key, rollout_id in marks.items() if rollout_id not in running]:
            self._store.commit(Change(writes={(BREACHES, key): None for key in ended}))
        return running & set(marks.values())

    def look(self, rollout_id: str) -> None:
        for _ in self._look(rollout_id, ()):
            pass

    def _look(self, rollout_id: str, breached: Container[str]) -> Iterator[None]:
        """One look, with pauses. If its rollout joins `breached` in one, that ends it early."""
        stored = self._rollouts.stored(rollout_id)
        rollout = ATTEMPTS.decode(stored)
        # Out of the cache until the commit succeeds, since until then it is ahead of the store.
        held = self._held.pop(rollout_id, None)
        if rollout.final:
            return
        # The clock comes before the feed, so that the feed holds all that the clock promises.
        view = self._view(rollout)
        marks, keys = self._marks(rollout_id), self._feed_keys(rollout_id)
        (token,) = self._store.get(LOOKS, [rollout_id])
        if held is None or held.token != token:
            held = self._load(rollout, token, keys)
            if token != self._tokens.get(rollout_id):
                rollout.note_outage(view.now)
        held.trial.rollout, held.looked = rollout, self._store.now()
        self._admit(held, keys)
        for _ in held.trial.gather(view):
            yield
            if rollout_id in breached:
                marks = self._marks(rollout_id)
                self._admit(held, self._feed_keys(rollout_id))

        if rollout.plan.label_rules:
            labels = ARM_LABELS.part(rollout_id).read(self._store).values()
            held.trial.state.labels = label_evidence(rollout.plan, labels)
        transition = held.trial.conclude(view)
        decision = held.trial.decision(view)
        decision.history = held.history = remember(held.history, decision, moment(view.now))

        change = Change()
        change.expect(LOOKS, rollout_id, held.token)
        held.token = uuid.uuid4().bytes
        keep_named(self._store, change, rollout_id, held.trial.state.traits.withheld)
        if rollout.final:
            held.trial.state.forget_units()
        change.put(LOOKS, rollout_id, held.token)
        EVIDENCE.put(
            change, rollout_id, StoredEvidence(held.trial.state, held.admitted, held.history)
        )
        self._trim(change, held)
        change.writes |= {(BREACHES, key): None for key in marks}
        self._rollouts.save(change, stored, rollout, decision)
        if self._store.commit(change):
            self._held[rollout_id], self._tokens[rollout_id] = held, held.token
            if transition:
                self._on_transition()

    def _marks(self, rollout_id: str) -> list[str]:
        """Read before the feed, so that the look has seen the violations that they stand for."""
        return [key for key, marked in feed.breaches(self._store).items() if marked == rollout_id]

    def _feed_keys(self, rollout_id: str) -> list[str]:
        keys = self._store.keys(FEED.part(rollout_id).name)
        return sorted(keys, key=lambda key: feed.place(key)[::-1])

    def _admit(self, held: _Held, keys: list[str]) -> None:
        held.read = self._store.now()
        for key, entry in self._entries(held, [key for key in keys if key not in held.due]):
            held.trial.admit(entry)
            shard, sequence = feed.place(key)
            held.admitted[shard] = sequence

    def _view(self, rollout: Rollout) -> View:
        watermark, now = read_watermark(self._store), self._store.now()
        seen = LABELS.read(self._store).variants(min(rollout.started, now - 3600))
        loss = next((loss.reason for loss in read_losses(self._store, rollout.started)), None)
        if not loss and rollout.is_halted_for(Kind.LOSS):
            # No shard records a loss that took only this attempt.
            loss = "the store lacks some of this attempt's evidence"
        counts = total_counts(watermark.positions)
        resent = counts["resends"] > counts["counted"]
        return View(watermark.counted, now, watermark.stale, loss, sorted(seen.values()), resent)

    def _load(self, rollout: Rollout, token: bytes | None, keys: list[str]) -> _Held:
        state = EVIDENCE.get(self._store, [rollout.id]).get(rollout.id)
        if state is None:
            return _Held(token, Trial(rollout))
        held = _Held(token, Trial(rollout, state.trial), state.admitted, state.history)
        places = {key: feed.place(key) for key in keys}
        counted = [key for key, (shard, n) in places.items() if n <= held.admitted.get(shard, 0)]
        held.trial.restore(entry for _, entry in self._entries(held, counted))
        return held

    def _entries(
        self, held: _Held, keys: list[str]
    ) -> Iterator[tuple[str, Arrivals | OtherRubric]]:
        table = FEED.part(held.trial.rollout.id)
        for start in range(0, len(keys), _ENTRIES_AT_ONCE):
            # An entry is gone only if another replica has looked, and then this commit fails.
            for key, stored in table.get(
                self._store, keys[start : start + _ENTRIES_AT_ONCE]
            ).items():
                if entry := stored.arrivals or stored.other_rubric:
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
                change.delete(FEED.part(held.trial.rollout.id).name, key)
                del held.due[key]
