"""Whether the parts of this replica work, for the probes, the metrics and the watchdog."""

from collections.abc import Sequence
from dataclasses import dataclass

from antimode.backends.inbox import Inbox
from antimode.backends.log import Log
from antimode.loop import Loop

_HUNG_SECONDS = 300


@dataclass(frozen=True)
class ReplicaHealth:
    log: Log
    inbox: Inbox | None
    loops: Sequence[Loop]

    @property
    def alive(self) -> bool:
        """A loop that has yet to start, as during a reload, has not died."""
        return not any(loop.died for loop in self.loops)

    def by_part(self) -> dict[str, bool]:
        working = {loop.name: loop.alive and not loop.trouble for loop in self.loops}
        return working | {"the log": not self.log.trouble}

    def troubles(self) -> list[str]:
        """Empty while every part works."""
        parts = {"the log": self.log.trouble, "the inbox": self.inbox and self.inbox.trouble}
        for loop in self.loops:
            parts[loop.name] = "it hangs" if loop.busy_seconds > _HUNG_SECONDS else loop.trouble
        return [f"{name}: {trouble}" for name, trouble in parts.items() if trouble]
