"""A name's live variant: what its users get between rollouts, and how that changes."""

from typing import Any

import msgspec

from antimode.guard.flag import SPLIT_SECONDS, Flag
from antimode.guard.rollout import Rollout
from antimode.guard.spec import Payloads

_REVERTS_NAMED = 3
"""A client remembers them all, so the flag need name only those of the last moments."""


class Version(msgspec.Struct, frozen=True):
    variant: str
    config: dict[str, Any] = {}


class Promotion(msgspec.Struct, frozen=True):
    """What a rollback needs, which may be long after the attempt has been deleted."""

    id: str
    attempt: int
    time: float
    replaced: Version
    restored: str = ""


class Release(msgspec.Struct, frozen=True):
    live: Version | None = None
    """None where the application chooses."""
    promotion: Promotion | None = None
    """The one that made it live, unless that has been rolled back."""
    reverted: list[str] = []
    """As in its flag."""
    by_controller: bool = False
    """Argo Rollouts or Flagger moves this name's traffic, so it is no flag."""
    changed: float = 0.0

    def following(self, rollout: Rollout, payloads: Payloads) -> "Release":
        """The release as it is after the last entry in that attempt's trail."""
        spec, entry, replace = rollout.spec, rollout.trail[-1], msgspec.structs.replace
        baseline = Version(spec.baseline, payloads.baseline or {})
        if spec.observe_only:
            return self
        match entry.action:
            case "start" if self.live and self.live.variant != spec.baseline and not rollout.forced:
                # Something else has moved the traffic since, or the start would have been refused.
                return replace(self, live=None, promotion=None)
            case "promote":
                replaced = self.live if rollout.forced and self.live else baseline
                promotion = Promotion(
                    rollout.id, rollout.attempt, rollout.last_changed, replaced, rollout.restored
                )
                live = Version(spec.canary, payloads.canary or {})
                return Release(live, promotion, self.reverted, rollout.control is not None)
            case "revert" if not rollout.superseded:
                # A forced baseline may be a typing mistake, which must not outlast the attempt.
                live_now = self.live if rollout.forced else baseline
                reverted = self._with_revert_of(rollout)
                return Release(live_now, self.promotion, reverted, rollout.control is not None)
            case "rollback" if self.promotion:
                reverted = self._with_revert_of(self.promotion)
                return replace(
                    self, live=self.promotion.replaced, promotion=None, reverted=reverted
                )
        return self

    def _with_revert_of(self, attempt: Rollout | Promotion) -> list[str]:
        return [*self.reverted, attempt.id + attempt.restored][-_REVERTS_NAMED:]


def split_of(rollout: Rollout, payloads: Payloads, release: Release, now: float) -> Flag:
    spec, unseen = rollout.spec, now - (rollout.looked or rollout.started)
    given = zip(spec.arms, (payloads.baseline, payloads.canary), strict=True)
    is_overdue = not rollout.final and unseen > SPLIT_SECONDS + rollout.plan.settings.interval
    return Flag(
        rollout.id,
        *spec.arms,
        weight=rollout.weight or 0.0,
        mirror=rollout.mirroring,
        audiences=rollout.in_clear(rollout.audiences),
        excepted=rollout.in_clear(spec.excepted),
        config={variant: payload for variant, payload in given if payload},
        unguarded=is_overdue or rollout.withdrawn,
        reverted=release.reverted,
        restored=rollout.restored,
    )


def live_flag_of(release: Release, latest: Rollout | None) -> Flag | None:
    """The flag between rollouts. It has the arms of the attempt that made the variant live."""
    live, promotion = release.live, release.promotion
    if live is None or release.by_controller:
        return None
    identity, arms, weight = "", (live.variant, live.variant), 0.0
    config = {live.variant: live.config}
    if latest and (latest.verdict, latest.spec.baseline) == ("revert", live.variant):
        identity, arms = latest.id, latest.spec.arms
    elif promotion:
        identity, arms, weight = promotion.id, (promotion.replaced.variant, live.variant), 1.0
        config = {promotion.replaced.variant: promotion.replaced.config} | config
    payloads = {variant: payload for variant, payload in config.items() if payload}
    return Flag(
        identity,
        *arms,
        weight,
        config=payloads,
        running=False,
        reverted=release.reverted,
        restored=promotion.restored if promotion and weight else "",
    )
