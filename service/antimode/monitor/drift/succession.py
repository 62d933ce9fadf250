"""Which new variant took over whose traffic, where no rollout says so."""

from collections.abc import Collection, Mapping

from pydantic import BaseModel

from antimode.stats.shape import MIN_EVENTS

_FEWEST_EVENTS = 10


class Overlap(BaseModel):
    """An older variant's events a window, as a newcomer has seen them."""

    peak: float
    beside: int = 0
    """The newcomer's own events when the older one was last near its peak."""
    dormant: bool = False
    """The older one has been all but silent throughout, so `peak` is what it used to have."""

    def observe(self, older: int, own: int) -> None:
        if self.dormant and older >= _FEWEST_EVENTS:
            self.peak, self.dormant = older, False
        if older >= 0.8 * self.peak:
            self.peak, self.beside = max(self.peak, older), own

    def is_handed_over(self, older: int, own: int) -> bool:
        """The older one lost most of its traffic, and meanwhile the newcomer gained as much."""
        lost, gained = self.peak - older, own - self.beside
        least = max(lost / 4, own / 3, _FEWEST_EVENTS)  # beyond the newcomer's own rise and fall
        return lost >= 0.75 * self.peak and least <= gained <= 4 * lost


class Newcomer(BaseModel):
    since: float
    older: dict[str, Overlap]
    peak: int = 0
    predecessor: str | None = None

    @classmethod
    def among(cls, usual: Mapping[str, float], now: float) -> "Newcomer":
        older = {name: Overlap(peak=mean, dormant=True) for name, mean in usual.items()}
        return cls(since=now, older=older)

    def observe(self, own: int, counts: Mapping[str, int], gone: Collection[str]) -> None:
        """`counts` has the variants still expected, and `gone` those silent beyond any lull."""
        self.peak = max(self.peak, own)
        if not own and self.peak >= MIN_EVENTS:
            self.older = {}  # It comes and goes by itself, so its next burst is no handover.
        self.older = {name: seen for name, seen in self.older.items() if name in counts}
        for name, seen in self.older.items():
            seen.observe(counts[name], own)
        lost = {
            name: seen.peak
            for name, seen in self.older.items()
            if (name in gone or not seen.dormant) and seen.is_handed_over(counts[name], own)
        }
        self.predecessor = max(lost, key=lost.__getitem__, default=None)
