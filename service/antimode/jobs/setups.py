"""Replicas that were set up differently. What one lacks is left undone when it has the work."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

Parts = Mapping[str, Sequence[str]]
"""By kind, such as `topic` or `hook`: their names."""


class Setup(NamedTuple):
    has: Parts
    answers_for: Sequence[str]
    """The kinds that its roles use."""

    @property
    def in_use(self) -> dict[str, list[str]]:
        return {kind: [*self.has[kind]] for kind in self.answers_for}

    def lacking_in(self, others: Sequence[Parts]) -> dict[str, str]:
        """By kind, one of its own that another replica would need and does not have."""
        return {
            kind: name
            for parts in others
            for kind, theirs in parts.items()
            for name in self.has.get(kind, ())
            if name not in theirs
        }
