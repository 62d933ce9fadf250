"""What a detector keeps of a fault while it lasts."""

from typing import Self

from pydantic import BaseModel

from antimode.monitor.alert import Alert
from antimode.monitor.distribution import Series
from antimode.monitor.drift.detector import Proportion
from antimode.monitor.drift.reference import Subject
from antimode.monitor.drift.scan import Scan
from antimode.monitor.lifecycle import Condition

_SURELY_WORSE_Z, _LEAST_WORSENING = 5.0, 0.1


class Episode(BaseModel):
    key: str = ""
    """The id of its alert."""
    line: str
    series: Series
    """Where it is measured. The variant is the one with which it began."""
    since: float
    sent: float
    """When it was last reported as new or much worse."""

    @property
    def subject(self) -> Subject:
        return (self.line, self.series.metric)

    def opened(self, alert: Alert, known: list[Self]) -> Condition:
        """Its first report. From now on it is followed, as one of those `known`."""
        self.key = alert.id
        known.append(self)
        return Condition(self.key, alert)


class RuleEpisode(Episode):
    """A fixed rule is broken: a hard gate, or a limit."""

    level: Proportion | None = None
    """The bad events of the first whole window after it was sent."""

    def answers_for(self, subject: Subject, scan: Scan) -> bool:
        """A new variant may yet turn out to be of this line, and must not page again meanwhile."""
        (line, name), since = subject, scan.now - scan.config.window
        is_new = line in scan.lines.newcomers and line not in scan.traffic.known_since(since)
        return name == self.subject[1] and (line == self.line or is_new)

    def gets_much_worse(self, window: Proportion, now: float, length: float) -> bool:
        """Whether the bad share has doubled, and grown by ten points, since people were told."""
        if now < self.sent + length:
            return False
        level = self.level = self.level or window
        doubled = window.share >= level.share + max(level.share, _LEAST_WORSENING)
        if worse := doubled and window.z_over(level) >= _SURELY_WORSE_Z:
            self.sent, self.level = now, None
        return worse
