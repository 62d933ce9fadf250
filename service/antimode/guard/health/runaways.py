"""Requests too slow or too dear for the bounded checks to weigh: hangs, and runaway costs."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

from antimode.guard.concern import Concern
from antimode.guard.inference.measures import COST_CAP, Thresholds
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.intake.arrivals import Rows
from antimode.guard.plan import GROSS, Plan
from antimode.rubric.scored import COST, LATENCY
from antimode.stats.arrays import Floats, summed
from antimode.stats.rates import RateRatio

_SHOWN, _SUSPECTED = math.log(1000), math.log(3)
_HANG_SHARE = 0.002


class Runaways(msgspec.Struct):
    """Of one column. By arm: the events, those beyond the limit, and by how much in all."""

    counts: Floats = msgspec.field(default_factory=lambda: np.zeros((3, 2)))
    ratio: RateRatio = msgspec.field(default_factory=RateRatio)

    def add(self, rows: Rows, column: int, limit: float) -> None:
        beyond = rows.values[:, column] - limit
        known, over = np.isfinite(beyond), beyond > 0
        excess = summed(rows.canary[over].astype(np.int64), beyond[over], 2)
        self.counts += [rows.by_arm(known), rows.by_arm(over), excess]
        self.ratio.add(np.array([*map(len, rows.units(known))], float), rows.units(over))


def watch_runaways(
    runaways: dict[str, Runaways], plan: Plan, rows: Rows, thresholds: Thresholds
) -> None:
    for rule in plan.rules:
        if rule.metric == "latency_p99":
            limit = max(GROSS, 1 + rule.tolerance) * thresholds.latency(rule)
            runaways.setdefault(rule.metric, Runaways()).add(rows, LATENCY, limit)
        elif rule.metric == "cost":
            runaways.setdefault(rule.metric, Runaways()).add(rows, COST, thresholds.cost_cap[0])


def runaway_concerns(
    runaways: dict[str, Runaways], plan: Plan, cost_cap: float
) -> Iterator[Concern]:
    for rule in plan.rules:
        if found := runaways.get(rule.metric):
            events, over, excess = found.counts
            share, spent = np.array([over, excess]) / np.maximum(events, 1)
            evidence = found.ratio.log_e_value
            if rule.kind == "cost":
                what = f"cost over {COST_CAP} times the baseline's mean"
                matters = spent[CANARY] - spent[BASELINE] > rule.tolerance * cost_cap / COST_CAP
            else:
                what = f"took over {GROSS} times the baseline's p99"
                matters = share[CANARY] - share[BASELINE] > _HANG_SHARE and evidence >= _SUSPECTED
            if matters:
                yield Concern(
                    f"runaway:{rule.kind}",
                    f"{over[CANARY]:,.0f} of its {events[CANARY]:,.0f} requests {what}, against "
                    f"{over[BASELINE]:,.0f} of the baseline's {events[BASELINE]:,.0f}",
                    shown=evidence >= _SHOWN,
                    blind=False,
                )
