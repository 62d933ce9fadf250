"""A copy of the service's rollouts, from which each unit's arm follows without a call."""

import hashlib
import math
import time
from dataclasses import dataclass

from antimode_client.connection import Connection, warn

_TIMEOUT = 2.0


@dataclass(frozen=True)
class Flag:
    """It must draw exactly as the service's `guard/assignment.py` does."""

    id: str
    baseline: str
    canary: str
    weight: float
    mirror: float

    def arm_of(self, unit: str) -> str:
        return self.canary if _is_drawn(f"{self.id}/{unit}", self.weight) else self.baseline

    def is_mirrored(self, unit: str) -> bool:
        return _is_drawn(f"{self.id}/mirror/{unit}", self.mirror)


def _is_drawn(key: str, share: float) -> bool:
    digest = hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=6).digest()
    return int.from_bytes(digest) < share * 2**48


class Flags:
    def __init__(self, stale_after: float) -> None:
        self._stale_after = stale_after
        self._known: dict[str, Flag] = {}
        self._read = -math.inf

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self._read <= self._stale_after

    def get(self, name: str) -> Flag | None:
        """None if the copy is stale, since the rollout may have been reverted meanwhile."""
        return self._known.get(name) if self.is_fresh else None

    def refresh(self, connection: Connection) -> None:
        try:
            flags = connection.call("/v1/flags", _TIMEOUT).raise_for_status().json()["flags"]
            self._known = {
                name: Flag(f["id"], f["baseline"], f["canary"], f["weight"], f["mirror"])
                for name, f in flags.items()
            }
            self._read = time.monotonic()
        except Exception as error:
            warn("Antimode's rollouts cannot be read, so `default` will answer: %r", error)
