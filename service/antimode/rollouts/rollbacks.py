"""Changing a name's live variant without a rollout."""

import msgspec

from antimode.backends.store import Change, Store, transact
from antimode.config import Config
from antimode.errors import ConflictError
from antimode.guard.release import Promotion, Version
from antimode.guard.rollout import Rollout
from antimode.guard.spec import RolloutSpec
from antimode.rollouts.store import Rollouts
from antimode.state.tables import NAMES


class Rollbacks:
    def __init__(self, store: Store, config: Config, rollouts: Rollouts) -> None:
        self._store, self._config, self._rollouts = store, config, rollouts

    def roll_back(self, name: str, reason: str, by: str, attempt: int | None = None) -> int:
        """Gives the attempt whose promotion it has undone, which must be `attempt` if given."""

        def undo(change: Change) -> int:
            release, now = self._rollouts.releases.held(change, name), self._store.now()
            live, promotion, latest = release.live, release.promotion, self._latest(change, name)
            if not (live and promotion):
                why = f"'{name}' has no promotion to roll back"
                if live:
                    why += f": {live.variant} is live, and a rollback goes back only once"
                if latest and not latest.final:
                    why += ". To end a running attempt, revert it"
                raise ConflictError(why)
            if attempt not in (None, promotion.attempt):
                raise ConflictError(
                    f"attempt {promotion.attempt} has since promoted {live.variant}"
                )
            sentence = (
                f"Rollback by {by}: {reason.rstrip('.')}. {promotion.replaced.variant} is live "
                f"again, in place of {live.variant}."
            )
            if latest and latest.id != promotion.id:
                # Its baseline goes, so it must end too. Its trail is the one that people read.
                with self._rollouts.editing(change, latest.id) as (later, decision):
                    if not later.final:
                        later.record("revert", sentence, now, by, decision.canary_units)
                    if latest.final or later.splits:
                        later.record("note", sentence, now, by, decision.canary_units)
            if self._rollouts.is_kept(promotion.id):
                with self._rollouts.editing(change, promotion.id) as (promoted, decision):
                    promoted.record("rollback", sentence, now, by, decision.canary_units)
            else:
                promoted = self._as_promoted(name, live, promotion)
                promoted.record("rollback", sentence, now, by)
                self._rollouts.put_back(change, promoted, None)
                if latest:
                    change.put(NAMES, name, latest.id.encode())
            return promotion.attempt

        undone = transact(self._store, undo)
        self._rollouts.on_change()
        return undone

    def forget(self, name: str, reason: str, by: str) -> None:
        def hand_back(change: Change) -> None:
            release, latest = self._rollouts.releases.held(change, name), self._latest(change, name)
            if latest and not latest.final:
                raise ConflictError(
                    f"rollout '{name}' is still running; revert or promote it first"
                )
            forgotten = msgspec.structs.replace(release, live=None, promotion=None)
            self._rollouts.releases.put(change, name, forgotten)
            if latest:
                with self._rollouts.editing(change, latest.id) as (rollout, decision):
                    said = f"Forget by {by}" + f": {reason.rstrip('.')}" * bool(reason)
                    sentence = f"{said}. The application's default answers from now on."
                    rollout.record("forget", sentence, self._store.now(), by, decision.canary_units)

        transact(self._store, hand_back)
        self._rollouts.on_change()

    def _latest(self, change: Change, name: str) -> Rollout | None:
        """None if the name is known only by its live variant."""
        self._rollouts.take_turn(change)
        is_kept = name in self._rollouts.names() or name not in self._rollouts.releases.all()
        return self._rollouts.latest(name) if is_kept else None

    def _as_promoted(self, name: str, live: Version, promotion: Promotion) -> Rollout:
        """In place of an attempt that is no longer kept, for the trail and the hooks."""
        # The two may have one name, where a forced rollout changed only the payload.
        spec = RolloutSpec.model_construct(
            name=name, baseline=promotion.replaced.variant, canary=live.variant
        )
        rollout = Rollout.begin(
            promotion.id, spec, self._config.plan, promotion.time, promotion.attempt
        )
        rollout.record("promote", "Its evidence is no longer kept.", promotion.time, "user")
        return rollout
