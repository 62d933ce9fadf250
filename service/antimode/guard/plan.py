"""The checks of one decision, with their tolerances and shares of alpha, fixed before any data."""

from functools import cached_property
from typing import Literal

import numpy as np

from antimode.errors import InputError
from antimode.guard.config import GuardConfig, percent_as_share
from antimode.rubric.score import Scale
from antimode.rubric.scored import COST, ERRORS, ESCALATION, LATENCY
from antimode.schema import Section, suggest
from antimode.stats.arrays import Flags, Floats, Ints

Kind = Literal["mean", "low", "missing", "latency", "cost", "rate"]
OVERALL_SHARE_OF_ALPHA = 0.6
_OPERATIONAL: tuple[tuple[str, Kind, int, float], ...] = (
    ("latency_p95", "latency", LATENCY, 0.2),
    ("cost", "cost", COST, 0.2),
    ("escalation", "rate", ESCALATION, 0.02),
    ("errors", "rate", ERRORS, 0.01),
)


class Rule(Section):
    """One metric's check, which is made overall and in every slice."""

    metric: str
    kind: Kind
    column: int
    tolerance: float
    """A share: of the range, or for latency and cost of the baseline's value."""
    slice_tolerance: float
    required: bool
    """Blocks promotion even if neither arm ever reports it."""
    worst_case: float = 1.0
    """Canary minus baseline, in the metric's units, when all is lost. Negative for most scores."""

    @property
    def relative(self) -> bool:
        return self.kind in ("latency", "cost")

    @property
    def subject(self) -> str:
        return self.metric.partition(".")[0]


class Plan(Section):
    settings: GuardConfig
    fingerprint: str
    scales: list[Scale]
    dimensions: list[str]
    max_slice_values: int
    rules: list[Rule]

    @property
    def gates(self) -> list[int]:
        return [column for column, scale in enumerate(self.scales) if scale.gate_at is not None]

    @cached_property
    def waits(self) -> list[float]:
        """Evidence settles once for each of these, so late scores hold up nothing else."""
        return sorted({0.0, *[scale.wait for scale in self.scales]})

    def measures_like(self, other: "Plan") -> bool:
        """Events scored and sliced for one have the very columns that the other expects."""
        ours, theirs = ([(s.name, s.fingerprint) for s in plan.scales] for plan in (self, other))
        return ours == theirs and self.dimensions == other.dimensions

    @cached_property
    def relative(self) -> Flags:
        return np.array([rule.relative for rule in self.rules], dtype=bool)

    @cached_property
    def series(self) -> list[Rule]:
        """What is measured: each rule, then latency and cost again with no allowance."""
        again = [rule.model_copy(update={"tolerance": 0.0}) for rule in self.rules if rule.relative]
        return [*self.rules, *again]

    @cached_property
    def plain_series(self) -> Ints:
        """For each rule, the series that compares the arms as they are."""
        extra = iter(range(len(self.rules), len(self.series)))
        return np.array([next(extra) if r.relative else i for i, r in enumerate(self.rules)], int)

    @cached_property
    def margins(self) -> Floats:
        """The mean harm that each rule accepts: overall in row 0, within a slice in row 1.

        Latency and cost accept none, because the canary's values carry their allowance.
        """
        pairs = [(0, 0) if r.relative else (r.tolerance, r.slice_tolerance) for r in self.rules]
        return np.array(pairs, dtype=float).reshape(-1, 2).transpose()

    def alphas(self, slice_shares: Floats) -> Floats:
        """By slice, as a column: the chance of a false halt that each of its checks may spend."""
        overall = OVERALL_SHARE_OF_ALPHA if self.dimensions else 1.0
        shares: Floats = np.append(overall, (1 - overall) * slice_shares)
        return shares[:, None] * self.settings.alpha / max(len(self.rules), 1)


def by_slice(overall_then_slice: Floats, slices: int) -> Floats:
    """Row 0 for the slice of everything, and row 1 repeated for all the others."""
    rows: Floats = np.repeat(overall_then_slice, [1, slices - 1], axis=0)
    return rows


def rules_of(settings: GuardConfig, scales: list[Scale]) -> list[Rule]:
    """Every check that is not switched off. Refuses a tolerance that names nothing."""
    known = [f"{s.name}{suffix}" for s in scales for suffix in ("", ".low", ".missing")]
    known += [metric for metric, *_ in _OPERATIONAL]
    for metric in settings.tolerances:
        if metric not in known:
            raise InputError(
                f"guard.tolerances: unknown metric '{metric}'; {suggest(metric, known)}"
            )
    rules = [r for column, s in enumerate(scales) for r in _criterion_rules(settings, s, column)]
    for metric, kind, column, default in _OPERATIONAL:
        span = 1.0 if kind == "rate" else None
        if (tolerance := _tolerance(settings, metric, default, span)) is not None:
            rules.append(
                Rule(
                    metric=metric,
                    kind=kind,
                    column=column,
                    tolerance=tolerance,
                    slice_tolerance=tolerance,
                    required=metric in settings.tolerances,
                )
            )
    return rules


def _criterion_rules(settings: GuardConfig, scale: Scale, column: int) -> list[Rule]:
    mean = _tolerance(settings, scale.name, 0.03, scale.span)
    # On a pass/fail score the low share is the mean again, and must not undo a wider tolerance.
    low_default = max(0.03, mean or 0) if scale.pass_fail else 0.03
    tolerances: dict[Kind, float | None] = {
        "mean": mean,
        "low": _tolerance(settings, f"{scale.name}.low", low_default, 1.0),
        "missing": _tolerance(settings, f"{scale.name}.missing", 0.02, 1.0),
    }
    worst_case = scale.span if scale.lower_is_better else -scale.span
    return [
        Rule(
            metric=scale.name if kind == "mean" else f"{scale.name}.{kind}",
            kind=kind,
            column=column,
            tolerance=tolerance,
            slice_tolerance=max(tolerance, settings.slice_tolerance),
            required=True,
            worst_case=worst_case if kind == "mean" else 1.0,
        )
        for kind, tolerance in tolerances.items()
        if tolerance is not None
    ]


def _tolerance(
    settings: GuardConfig, metric: str, default: float, span: float | None
) -> float | None:
    """As a share of `span`, or of the baseline's value where there is no span."""
    given = settings.tolerances.get(metric, f"{default * 100:.12f}%")
    if given is None:
        return None
    place = f"guard.tolerances.{metric}"
    if span is None:
        if not isinstance(given, str) and given != 0:
            raise InputError(f"{place}: write a percentage of the baseline's value, such as 20%")
        return float(percent_as_share(given))
    share = float(percent_as_share(given)) if isinstance(given, str) else given / span
    if share > 1:
        raise InputError(f"{place}: {given} is more than the metric's whole range of {span:g}")
    return share
