"""The first start after a restore, which acts on nothing that the backup says was under way.

It happens here and not in the restore, because only the service knows its log and its hooks.
"""

import time
from collections.abc import Sequence
from contextlib import suppress

from antimode.backends.log import Log
from antimode.backends.store import Change, Store, transact
from antimode.backends.table import Held
from antimode.backups.restore import RESTORE, RESTORE_KEY, Restore, unsent
from antimode.errors import InputError, UnavailableError
from antimode.guard.cause import Cause, Kind
from antimode.guard.decision import Action
from antimode.guard.rollout import Rollout
from antimode.rollouts.store import Rollouts
from antimode.schema import moment
from antimode.state.positions import Loss, Position
from antimode.state.tables import HEALTH, POSITIONS, TRACES

_WAIT_FOR_THE_LOG = 30.0


def complete_restore(rollouts: Rollouts, log: Log, otlp_topics: Sequence[str]) -> None:
    """Call it before anything is served. It does nothing unless the store was just restored."""
    store = rollouts.store

    def attempt(change: Change) -> None:
        (stored,) = store.get(RESTORE.name, [RESTORE_KEY])
        if stored is None:
            return
        restore, now = RESTORE.decode(stored), store.now()
        if not restore.finished:
            raise InputError(
                f"the restore of {restore.origin} has not finished; wait for it, or run it again"
            )
        change.expect(RESTORE.name, RESTORE_KEY, stored)
        change.delete(RESTORE.name, RESTORE_KEY)
        _join_log(change, restore, log, now)
        _forget_processes(change, store, otlp_topics)
        # Sent again, an old promotion or revert would undo whatever has been deployed since.
        for entry in unsent(store):
            entry.last_error = "it is from before a restore, and may have arrived already"
            entry.finish("failed")
            entry.save(change, now)
        for rollout_id in rollouts.running_ids():
            with rollouts.editing(change, rollout_id) as (rollout, decision):
                _stop(rollout, restore, now, decision.canary_units)

    transact(store, attempt)


def _join_log(change: Change, restore: Restore, log: Log, now: float) -> None:
    """With no cursors, each shard reads on from where the log says that its readers were."""
    for shard in range(log.shards):
        position = Position(log.shards, max(restore.sequence, _acknowledged(log, shard)))
        if shard == 0:
            reason = f"the store was restored from {restore.origin}"
            position.counts = restore.counts
            position.loss = Loss(shard=shard, time=moment(now), reason=reason)
        POSITIONS.put(change, str(shard), position)


def _acknowledged(log: Log, shard: int) -> int:
    """A new Kafka cluster takes a few seconds to set up its first consumer group."""
    deadline = time.monotonic() + _WAIT_FOR_THE_LOG
    while time.monotonic() < deadline:
        with suppress(UnavailableError):
            return log.acknowledged(shard)
        time.sleep(0.25)
    return log.acknowledged(shard)


def _forget_processes(change: Change, store: Store, otlp_topics: Sequence[str]) -> None:
    health, traces = Held(store, HEALTH), Held(store, TRACES)
    health.value.beat, health.value.outage, health.value.setups = 0.0, "", {}
    health.save(change)
    # Kafka keeps no offsets for the user's topics of spans, which would be read from their start.
    floors = traces.value.floors.items()
    traces.value.floors = {at: floor for at, floor in floors if at.split("/")[0] in otlp_topics}
    traces.save(change)


def _stop(rollout: Rollout, restore: Restore, now: float, canary_units: int) -> None:
    baseline, canary = rollout.spec.arms
    # The message's id holds this number, and receivers may have seen the next ones already.
    rollout.sequence = max(rollout.sequence, int(now))
    reason = (
        f"Stop {canary}: the store was restored from {restore.origin}, and it may have been "
        f"reverted since. Send all traffic to {baseline} until someone restarts or reverts it."
    )
    # A controller that is only observed asks nothing, and keeps its own weight.
    can_withdraw = rollout.control is None or rollout.waits_for_controller
    action: Action = "withdraw" if can_withdraw else "stop"
    rollout.record(action, reason, now, canary_units=canary_units, causes=[Kind.LOSS])
    rollout.causes = sorted({*rollout.causes, Cause(Kind.LOSS)})
