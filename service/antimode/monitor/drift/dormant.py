"""The last good reference of traffic that has fallen silent, for when it returns."""

from collections.abc import Collection, Mapping

from pydantic import BaseModel

from antimode.events.slices import ALL
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.reference import Hold, References, Slices, Subject
from antimode.stats.shape import MIN_EVENTS

_SOURCE = "before the silence"
_RETENTION = 90 * 86400
_MAX_DORMANT = 1000


class DormantReference(BaseModel):
    subject: Subject
    hold: Hold
    since: float


class DormantReferences(BaseModel):
    kept: list[DormantReference] = []

    def set_aside(
        self,
        references: References,
        window: Mapping[Subject, Slices],
        trailing: Mapping[Subject, Slices],
        firing: Collection[Subject],
        now: float,
        config: DriftConfig,
    ) -> None:
        """Keep the reference of whatever has gone quiet, before the trailing span empties."""
        known = {entry.subject for entry in self.kept}
        for subject, slices in trailing.items():
            if subject in known or not _is_quiet(window.get(subject), config):
                continue
            hold = references.get(subject)
            # Traffic that comes in spells must not be tied to its first spell for ever.
            outgrown = hold and hold.source == _SOURCE and not _is_depleted(slices, hold)
            if hold is None or (outgrown and subject not in firing):
                hold = Hold.of(slices, _SOURCE, now) if _events(slices) >= MIN_EVENTS else None
            if hold and hold.until is not None and hold.adopt_at is None:
                self.kept.append(
                    DormantReference(subject=subject, hold=hold.model_copy(), since=now)
                )
        self.kept = [r for r in self.kept if now - r.since < _RETENTION][-_MAX_DORMANT:]

    def restore(
        self,
        references: References,
        window: Mapping[Subject, Slices],
        trailing: Mapping[Subject, Slices],
        now: float,
        config: DriftConfig,
    ) -> None:
        """Judge returning traffic by its old reference, if the trailing span lost most of it."""
        quiet = []
        for entry in self.kept:
            subject, hold = entry.subject, entry.hold
            if _is_quiet(window.get(subject), config):
                quiet.append(entry)
            elif references.get(subject) is None and _is_depleted(trailing.get(subject), hold):
                hold.until = now + config.window + config.reference
                references.put(subject, hold)
        self.kept = quiet

    def take(self, variant: str) -> dict[str, Hold]:
        """Remove a variant's dormant references, and give them by metric."""
        taken = {r.subject[1]: r.hold for r in self.kept if r.subject[0] == variant}
        self.kept = [r for r in self.kept if r.subject[0] != variant]
        return taken

    def discard(self, subjects: Collection[Subject]) -> None:
        self.kept = [entry for entry in self.kept if entry.subject not in subjects]


def _events(slices: Slices | None) -> int:
    return slices[ALL].n if slices and ALL in slices else 0


def _is_quiet(window: Slices | None, config: DriftConfig) -> bool:
    """At this rate, a whole trailing span would hold too few events to judge by."""
    return _events(window) * config.reference / config.window < MIN_EVENTS


def _is_depleted(trailing: Slices | None, hold: Hold) -> bool:
    return _events(trailing) < sum(hold.slices[ALL].counts) / 2
