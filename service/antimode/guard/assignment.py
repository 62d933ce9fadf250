"""Which arm a unit belongs to, for applications that have no router."""

import hashlib

from antimode.guard.rollout import Rollout


def served_weight(rollout: Rollout) -> float:
    """With no weight, nobody is sent to the canary."""
    return rollout.weight or 0.0


def arm_of(rollout: Rollout, unit: str) -> str:
    """Each unit has a fixed place in an attempt, so the canary keeps its units as the weight rises.

    The hash is not the one by which the guard samples and groups units, or those would follow the
    arms. It includes the attempt, so that the same users do not try every canary.
    """
    on_canary = _is_drawn(f"{rollout.id}/{unit}", served_weight(rollout))
    return rollout.spec.canary if on_canary else rollout.spec.baseline


def is_mirrored(rollout: Rollout, unit: str) -> bool:
    """Whole units, so that the canary has each conversation from its start."""
    return _is_drawn(f"{rollout.id}/mirror/{unit}", rollout.mirroring)


def _is_drawn(key: str, share: float) -> bool:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=6).digest()) < share * 2**48
