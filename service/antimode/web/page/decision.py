"""What to show first of a decision that may hold thousands of checks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from antimode.events.slices import ALL
from antimode.guard.decision import Check, Decision, Gate, Overlay, SliceCount, Transition
from antimode.guard.plan import LABELS, subject_of
from antimode.guard.report.checks import excess_harm
from antimode.web.page.charts import intervals_of
from antimode.web.page.payloads import Comparison, compare

_URGENT_IN_VIEW, _OVERLAYS_IN_VIEW, _HISTORIES = 10, 4, 3
_GAUGE_REACH = 3.2


class Gauge(NamedTuple):
    """Places from 0 to 100, with no difference at 50 and harm to the right."""

    low: float
    estimate: float
    high: float
    tolerance: float


def gauge(check: Check) -> Gauge | None:
    """In tolerances, compressed far from zero, so that unlike checks read alike."""
    if check.interval is None or check.difference is None or check.tolerance is None:
        return None
    unit = abs(check.tolerance) or max(map(abs, check.interval)) or 1.0

    def place(difference: float) -> float:
        harm = math.asinh(difference / unit) * (1 if check.lower_is_better else -1)
        return round(50 + 48 * min(max(harm / _GAUGE_REACH, -1), 1), 1)

    low, high = sorted(map(place, check.interval))
    return Gauge(low, place(check.difference), high, place(check.tolerance))


def _is_headline(check: Check) -> bool:
    return check.slice == ALL and (
        "." not in check.metric or check.metric.endswith((".gate", LABELS))
    )


@dataclass
class DecisionView:
    decision: Decision
    trail: Sequence[Transition] = ()
    offline: Decision | None = None
    override: Transition | None = None
    """The entry that led to the present verdict, where that was not the evidence."""

    def payloads(self) -> Comparison | None:
        given = self.decision.manifest.config if self.decision.manifest else {}
        return compare(given.get("baseline", {}), given.get("canary", {})) if given else None

    @cached_property
    def gate(self) -> Gate | None:
        """The hard gate that the verdict is about."""
        broken = (lead := self.decision.lead) and lead.metric
        return next((g for g in self.decision.gates if broken == f"{g.criterion}.gate"), None)

    @cached_property
    def halting(self) -> list[Check]:
        return [check for check in self.decision.checks if check.halts]

    @cached_property
    def blocking(self) -> list[Check]:
        return [check for check in self.decision.checks if check.blocking]

    @cached_property
    def affected(self) -> list[Check]:
        """The worst check of each slice that the evidence blames for more harm than the rest."""
        harmed = {check.metric for check in self.halting}
        worst = _first_by_slice([check for check in self.decision.checks if check.metric in harmed])
        return [worst[name] for name in self.decision.blamed if name in worst]

    def share_of(self, name: str) -> float | None:
        """The slice's part of the canary's units."""
        units = next((row.n_canary for row in self.decision.slices if row.slice == name), None)
        return (
            units / self.decision.canary_units
            if units is not None and self.decision.canary_units
            else None
        )

    def split_checks(self) -> tuple[list[Check], list[Check]]:
        """Those that bear on the verdict, and the rest. Both are worst first."""
        checks = self.decision.checks
        urgent = self.halting or self.blocking
        bearing = [*urgent[:_URGENT_IN_VIEW], *filter(_is_headline, checks)]
        in_view = {id(check): check for check in bearing}
        return list(in_view.values()), [check for check in checks if id(check) not in in_view]

    def split_overlays(self) -> tuple[list[Overlay], list[Overlay]]:
        """Those that show the harm, or without harm the first few, and the rest."""
        overlays = self.decision.histograms
        subjects = {subject_of(check.metric) for check in self.halting}
        harmed = {"latency_ms" if name == "latency_p95" else name for name in subjects}
        first = [overlay for overlay in overlays if overlay.metric in harmed] or overlays
        in_view = first[:_OVERLAYS_IN_VIEW]
        return in_view, [overlay for overlay in overlays if overlay not in in_view]

    def check_behind(self, overlay: Overlay) -> Check | None:
        key = overlay.metric, overlay.slice
        return next((c for c in self.decision.checks if (c.metric, c.slice) == key), None)

    def histories(self) -> list[Check]:
        overall = filter(_is_headline, self.decision.checks)
        drawn = {overlay.metric for overlay in self.decision.histograms}
        ranked = [
            *(self.halting or self.blocking),
            *sorted(overall, key=lambda c: c.metric not in drawn),
        ]
        distinct = {(check.metric, check.slice): check for check in ranked}.values()
        return [c for c in distinct if len(intervals_of(c, self.decision.history)) > 1][:_HISTORIES]

    def slices(self) -> list[tuple[SliceCount, Check | None]]:
        """Worst first, each with the check that says most about it."""
        criteria = {overlay.metric for overlay in self.decision.histograms}
        harmed = {check.metric for check in self.halting}

        def urgency(check: Check) -> tuple[bool, ...]:
            """A slice may bear the harm that halted the rollout, and be too small to show it."""
            beyond = excess_harm(check) >= 1
            causes = beyond and check.metric in harmed
            return (
                check.state == "fail",
                check.halts,
                causes,
                beyond,
                check.blocking,
                check.metric in criteria,
            )

        telling = _first_by_slice(sorted(self.decision.checks, key=urgency, reverse=True))
        rank = {name: place for place, name in enumerate(telling)}
        rows = [row for row in self.decision.slices if row.slice != ALL]
        rows.sort(key=lambda row: rank.get(row.slice, len(rank)))
        return [(row, telling.get(row.slice)) for row in rows]

    def beside_offline(self) -> list[tuple[Check, Check]]:
        before = {(c.metric, c.slice): c for c in self.offline.checks} if self.offline else {}
        return [
            (earlier, live)
            for live in self.decision.checks
            if (earlier := before.get((live.metric, live.slice)))
            and (live.halts or earlier.halts or _is_headline(live))
        ]


def _first_by_slice(checks: Sequence[Check]) -> dict[str, Check]:
    first: dict[str, Check] = {}
    for check in checks:
        first.setdefault(check.slice, check)
    return first
