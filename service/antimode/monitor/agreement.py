"""A fall in how often a scorer agrees with people's labels.

It is the likelihood ratio of two rates against one, at the best of many possible change points.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy.special import xlogy

from antimode.events.slices import ALL
from antimode.monitor.alert import Alert
from antimode.monitor.distribution import Series
from antimode.monitor.lifecycle import Cleared, Condition, Report
from antimode.stats.arrays import Floats, Ints

MOST_LABELS = 1400
"""How many of a criterion's latest labels are remembered."""
_FEWEST, _MOST_SINCE = 30, 400
"""The labels on each side of a change, and the most after it."""
_LEAST_FALL = 0.1
_THRESHOLD, _THRESHOLD_RISES_FROM = 8.5, 200
"""Of the log ratio. It rises with the labels, since more of them give chance more tries, and a
real fall more evidence."""
_TO_RECOVER = 100
"""An alert ends when so many of the latest labels agree within half of the least fall."""


class LabelledScore(NamedTuple):
    """One answer's score, and the label that a person gave it."""

    time: float
    """When the request was made."""
    agrees: bool


class AgreementWatch(BaseModel):
    start: float = 0.0
    """Labels of earlier requests are no reference."""
    since: float | None = None
    """When the fall began, while there is one."""
    usual: float = 0.0

    def look(
        self, key: str, comparisons: Sequence[LabelledScore], alert: Alert | None, now: float
    ) -> Iterator[Report]:
        """`alert` is the one that is open under this key."""
        if alert and alert.accepted and self.since is not None:
            self.start, self.since = self.since, None
            yield Cleared(key, "")
        kept = sorted(each for each in comparisons if each.time >= self.start)
        times, agrees = np.reshape(kept, (-1, 2)).T
        if self.since is None and (count := labels_since_fall(agrees)):
            self.since, self.usual = times[-count], agrees[:-count].mean()
        if self.since is None or not len(recent := agrees[times >= self.since]):
            return
        if (
            len(recent) > _TO_RECOVER
            and recent[-_TO_RECOVER:].mean() > self.usual - _LEAST_FALL / 2
        ):
            self.start, self.since = times[-_TO_RECOVER], None
            yield Cleared(key, "It agrees with people's labels as often as before.")
            return
        criterion = criterion_of(key)
        summary = (
            f"{criterion} agrees with people's labels on {recent.mean():.0%} of the latest "
            f"{len(recent):,} answers, against {self.usual:.0%} before. Alerts and verdicts that "
            "rest on it may be wrong."
        )
        series = Series(ALL, ALL, f"{criterion}.agreement")
        yield Condition(key, Alert.about(series, "agreement", self.since, now, summary=summary))


def key_of(criterion: str, fingerprint: str) -> str:
    """A criterion that is defined anew starts afresh."""
    return f"agreement/{criterion}/{fingerprint}"


def criterion_of(key: str) -> str:
    return key.split("/")[1]


def agreement_reports(
    watches: dict[str, AgreementWatch],
    comparisons: Mapping[str, Sequence[LabelledScore]],
    open_alerts: Mapping[str, Alert],
    now: float,
) -> Iterator[Report]:
    """All three are by key. It changes `watches`."""
    for key in watches.keys() - comparisons.keys():
        del watches[key]
        yield Cleared(key, "The criterion has changed, or is no longer labelled.")
    for key, own in comparisons.items():
        yield from watches.setdefault(key, AgreementWatch()).look(
            key, own, open_alerts.get(key), now
        )


def labels_since_fall(agrees: Floats) -> int:
    """Of labels in order of time. Zero if their agreement has not fallen."""
    total, agreed = len(agrees), agrees.sum()
    since = np.arange(_FEWEST, min(total - _FEWEST, _MOST_SINCE) + 1)
    if not len(since):
        return 0
    after = np.cumsum(agrees[::-1])[since - 1]
    ratios = _fit(after, since) + _fit(agreed - after, total - since) - _fit(agreed, total)
    ratios *= (agreed - after) / (total - since) - after / since >= _LEAST_FALL
    threshold = _THRESHOLD + 2 * np.log(max(total / _THRESHOLD_RISES_FROM, 1))
    return int(since[ratios.argmax()]) if ratios.max() >= threshold else 0


def _fit(hits: Floats, trials: Ints | int) -> Floats:
    """The log likelihood of the counts at their own rate."""
    return np.asarray(xlogy(hits, hits / trials) + xlogy(trials - hits, 1 - hits / trials), float)
