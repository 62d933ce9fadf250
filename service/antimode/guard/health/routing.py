"""Traffic that is routed by an attribute, such as the tenant, which is not sent as `unit`.

Its events are not independent, and a few unlike tenants would pass for a worse canary.
"""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from antimode.guard.cause import Cause, Kind, Objection
from antimode.guard.intake.arrivals import Rows
from antimode.guard.intake.traits import Trait

_MOST_KNOWN = 20_000
_FEWEST_VALUES, _FEWEST_ON_CANARY = 8, 2
_STRAY = 0.05
"""The share of a routed value's units that may still go to the other arm."""
_STOP = 14.0
"""The log likelihood ratio of routing against chance at which the rollout stops."""


class Routing(msgspec.Struct):
    served_before: set[int] = set()
    """The traits that the baseline served before the start. A new one may be the canary's own."""
    units: dict[str, dict[int, list[int]]] = {}
    """By attribute, trait and arm: the units that began."""

    def know(self, traits: Mapping[int, Trait]) -> None:
        if len(self.served_before) < _MOST_KNOWN:
            self.served_before.update(c for c, t in traits.items() if isinstance(t.value, str))

    def add(self, rows: Rows, traits: Mapping[int, Trait]) -> None:
        first = (rows.pair == 0) & (rows.time == rows.began)
        # Until the canary has traffic, every value is on the baseline.
        if self.served_before and (self.units or rows.canary[first].any()):
            for arm in (0, 1):
                found = np.unique(rows.traits[first & (rows.canary == arm)], return_counts=True)
                for code, units in zip(*(column.tolist() for column in found), strict=True):
                    if code in self.served_before:
                        values = self.units.setdefault(traits[code].attribute, {})
                        values.setdefault(code, [0, 0])[arm] += units

    def objections(self) -> Iterator[Objection]:
        for attribute, values in self.units.items():
            if len(values) < _FEWEST_VALUES:
                continue
            baseline, canary = np.array([*values.values()]).T
            on_canary = int(((canary > 1) & (canary >= 4 * baseline)).sum())
            share = (canary.sum() + 1) / (canary.sum() + baseline.sum() + 2)
            as_canary, as_baseline, at_random = (
                canary * np.log(chance) + baseline * np.log1p(-chance)
                for chance in (1 - _STRAY * (1 - share), _STRAY * share, share)
            )
            routed = np.logaddexp(np.log(share) + as_canary, np.log1p(-share) + as_baseline)
            if on_canary >= _FEWEST_ON_CANARY and (routed - at_random).sum() >= _STOP:
                yield Objection(
                    Cause(Kind.ROUTING),
                    f"traffic is routed by {attribute}: each of its values keeps to one arm, "
                    f"{on_canary} of {len(values)} to the canary, so events are not independent. "
                    f"Send {attribute} as `unit`, or if it names what answered, add it to "
                    "`guard.set_by_variant`",
                )
                return
