"""The guard's and the monitor's records of format 1, as format 2 has them."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from antimode.guard.health.gates import Breach, GateEvents
from antimode.guard.inference.evidence import StepEvidence
from antimode.guard.inference.measures import COST_GRID, LATENCY_GRID
from antimode.guard.inference.slices import Dimension, share_of_slot
from antimode.guard.inference.totals import Totals
from antimode.guard.intake.arms import CANARY
from antimode.guard.plan import Plan
from antimode.monitor.alert import Alert
from antimode.packing import decode_other
from antimode.rubric.scored import COST, ERRORS, ESCALATION, LATENCY
from antimode.stats import betting
from antimode.stats.arrays import Floats, ratio
from antimode.stats.grids import LinearGrid

Raw = dict[str, Any]


def array_of(packed: Any) -> Floats:
    return np.asarray(decode_other(np.ndarray, packed))


def _gates(record: Raw, plan: Plan) -> dict[str, GateEvents]:
    counts = np.pad(array_of(record.pop("gated")), ((0, 0), (0, 0), (0, 3)))
    breach = msgspec.convert(record.pop("breach"), Breach | None)
    names = [plan.scales[column].name for column in plan.gates]
    return {
        name: GateEvents(gate, breach=breach if breach and breach.criterion == name else None)
        for name, gate in zip(names, counts, strict=True)
    }


def upgrade_arrivals(arrivals: Raw, plan: Plan) -> None:
    arrivals["gates"] = _gates(arrivals, plan)
    arrivals["rows"]["visitor"] = np.zeros(arrivals["rows"]["time"][1], np.int64)
    arrivals["set_aside"] = {"before_start": np.array([arrivals.pop("before_start"), 0.0])}


def upgrade_trial(trial: Raw, plan: Plan) -> None:
    evidence, progress, slices = trial["evidence"], trial["progress"], trial["slices"]
    trial["health"], trial["totals"] = trial.pop("sight"), Totals.empty(plan)
    trial["gates"] = {
        name: {"counts": gate.counts, "breach": gate.breach}
        for name, gate in _gates(trial, plan).items()
    }
    codes = slices.pop("codes")
    shares = {
        slot: share_of_slot(i) / len(codes) for c in codes for i, slot in enumerate(c.values())
    }
    slices["shares"] = [shares[slot] for slot in sorted(shares)]

    def widened(packed: Any) -> Floats:
        """With empty series for the warm-up."""
        array = array_of(packed)
        padding = [(0, 0), (0, len(plan.series) - array.shape[1])] + [(0, 0)] * (array.ndim - 2)
        return np.pad(array, padding)

    for tally in (evidence["whole"], evidence["step"]):
        tally.update({name: widened(array) for name, array in tally.items()})
    counts = evidence["counts"] = _upgrade_counts(evidence.pop("census"), evidence["whole"], plan)
    events = counts["reported"][:, :, ERRORS]
    slices["dimensions"] = [
        Dimension(
            slots, len(slots), {name: int(events[slot].sum()) for name, slot in slots.items()}
        )
        for slots in codes
    ]
    step = StepEvidence.begun(plan, len(events), evidence.pop("step_started"))
    step.tally, step.units = evidence["step"], evidence.pop("step_units")
    if step.units:
        step.first, step.last = step.started, array_of(trial["health"]["last_heard"])[CANARY]
    leftovers = widened(evidence["leftovers"])
    evidence |= {
        "step": step,
        "leftovers": [leftovers, 0 * np.nan_to_num(leftovers), 0 * np.nan_to_num(leftovers)],
        "streak": np.zeros((len(events), len(plan.rules), 4 + len(betting.POINTS))),
    }
    # Format 1 did not count these by arm.
    received = array_of(progress["received"])
    parts = np.nan_to_num(ratio(received, received.sum(keepdims=True)))
    progress["used"] = events[0]
    progress["set_aside"] = {
        "before_start": np.array([progress.pop("before_start"), 0.0]),
        "not_followed": np.diff(
            np.rint(np.cumsum(parts) * progress.pop("beyond_window")), prepend=0
        ),
    }
    progress["received"] = received + progress["set_aside"]["before_start"]


def _upgrade_counts(stored: Raw, whole: Raw, plan: Plan) -> Raw:
    """Format 1 had no plain sums. They follow from its histograms and matched sets."""
    counts = {name: array_of(packed) for name, packed in stored.items()}
    reported, cost = counts["reported"], counts["cost"]
    sums, low = np.zeros_like(reported), np.zeros(counts["scores"].shape[:3])
    for column, scale in enumerate(plan.scales):
        scores, values = counts["scores"][:, :, column], LinearGrid(scale.low, scale.high).values()
        sums[..., column], low[..., column] = scores @ values, scores @ scale.in_worst_third(values)
    for index, rule in enumerate(plan.rules):
        if rule.column in (ESCALATION, ERRORS):
            means = ratio(
                whole["values"][:, index], whole["harms"][:, index].sum(-1, keepdims=True)
            )
            sums[..., rule.column] = np.nan_to_num(means) * reported[..., rule.column]
    sums[..., LATENCY], sums[..., COST] = counts["latency"] @ LATENCY_GRID.values(), cost
    cells = COST_GRID.cells(np.nan_to_num(ratio(cost, reported[..., COST])))
    costs = (np.arange(COST_GRID.size) == cells[..., None]) * reported[..., COST, None]
    return counts | {"sums": sums, "low": low, "cost": costs}


def upgrade_watch(watch: dict[str, Any], alerts: Iterable[Alert]) -> None:
    state = watch["alerts"]
    state["dormant"], state["last_look"] = state.pop("reserves"), watch.pop("last_look")
    # A look now reaches back a week, and must not raise again what has ended or been accepted.
    marks = state["references"]["marks"] = dict[str, Any]()
    for alert in sorted(alerts, key=lambda alert: alert.resolved_at or alert.time):
        if alert.metric and alert.resolved_at:
            mark = marks.setdefault(alert.variant, {}).setdefault(alert.metric, {})
            mark["cleared"] = alert.resolved_at.timestamp()
            if alert.accepted:
                mark["accepted"] = {"since": alert.time.timestamp(), "sizes": {}}
