"""A spell in which a fixed rule is broken: a hard gate, or a limit."""

from collections.abc import Collection

from pydantic import BaseModel

from antimode.monitor.distribution import Series
from antimode.monitor.drift.detector import Tally
from antimode.monitor.drift.reference import Subject

_SURELY_WORSE_Z, _LEAST_WORSENING = 5.0, 0.1


class Breach(BaseModel):
    key: str = ""
    line: str
    series: Series
    """The variant is the one with which it began."""
    since: float
    sent: float
    """When it was last reported as new or much worse."""
    level: Tally | None = None
    """The bad events of the first whole window after that."""

    @property
    def subject(self) -> Subject:
        return (self.line, self.series.metric)

    def answers_for(self, subject: Subject, new_lines: Collection[str]) -> bool:
        """A new variant may yet turn out to be of this line, and must not page again meanwhile."""
        return subject[1] == self.subject[1] and subject[0] in (self.line, *new_lines)

    def gets_much_worse(self, window: Tally, now: float, length: float) -> bool:
        """Whether the bad share has doubled, and grown by ten points, since people were told."""
        if now < self.sent + length:
            return False
        level = self.level = self.level or window
        doubled = window.share >= level.share + max(level.share, _LEAST_WORSENING)
        if worse := doubled and window.z_over(level) >= _SURELY_WORSE_Z:
            self.sent, self.level = now, None
        return worse
