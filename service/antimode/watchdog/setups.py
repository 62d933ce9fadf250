"""Replicas that were set up differently. What one lacks is left undone when it has the work."""

import uuid
from collections.abc import Mapping, Sequence

from antimode.state.tables import Health

_GONE_SECONDS = 5.0


class Setup:
    def __init__(self, has: Mapping[str, Sequence[str]], uses: Sequence[str]) -> None:
        """It `has` names of each kind, such as `topic` or `hook`. Its roles use only some kinds."""
        self._has, self._used = has, {kind: [*has[kind]] for kind in uses}
        self._replica = uuid.uuid4().hex[:12]

    def publish(self, health: Health, now: float) -> None:
        live = {key: seen for key, seen in health.setups.items() if now - seen[0] < _GONE_SECONDS}
        health.setups = live | {self._replica: (now, self._used)}

    def lacking_elsewhere(self, health: Health, now: float) -> dict[str, str]:
        """For each kind, a topic or a hook that this replica has and another one lacks."""
        return {
            kind: name
            for heard, used in health.setups.values()
            if now - heard < _GONE_SECONDS
            for kind, theirs in used.items()
            for name in self._has.get(kind, ())
            if name not in theirs
        }
