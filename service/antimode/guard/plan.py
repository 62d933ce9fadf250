"""The checks of one decision, with their tolerances and shares of alpha, fixed before any data."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from antimode.errors import InputError
from antimode.events.rules import is_rule, parse_rule
from antimode.guard.config import GuardConfig, Tolerance, percent_as_share
from antimode.rubric.score import Scale
from antimode.rubric.scored import COST, ERRORS, ESCALATION, LATENCY, OPERATIONAL_COLUMNS
from antimode.schema import Section, suggest
from antimode.stats import betting
from antimode.stats.arrays import Flags, Floats, Ints

RuleKind = Literal["mean", "low", "missing", "latency", "cost", "rate", "requests"]
OVERALL_SHARE_OF_ALPHA = 0.6
GROSS = 5
"""No cold start explains a latency or cost of this many times the baseline's."""
TAILS = {"latency_p50": 0.5, "latency_p95": 0.05, "latency_p99": 0.01}
"""The share of requests that are slower than each percentile."""
MEAN_LATENCY = "latency_ms"
"""Names the checks on mean latency. No criterion may have this name."""
PER_UNIT = "_per_unit"
REQUESTS = "requests_per_unit"
LABELS = ".labels"
"""Ends the name of the check on what people say of a criterion."""
GATING_SHARE = 0.02
"""A slice with less of the traffic than this can halt or hold a step, but needs no pass."""
_OF_A_CRITERION = 0.03
"""The default tolerance of a criterion's mean, and of its share of low scores."""
_OPERATIONAL: tuple[tuple[str, RuleKind, int, float], ...] = (
    ("latency_p95", "latency", LATENCY, 0.2),
    ("cost", "cost", COST, 0.2),
    ("escalation", "rate", ESCALATION, 0.02),
    ("errors", "rate", ERRORS, 0.01),
    ("latency_p50", "latency", LATENCY, 0.2),
    ("latency_p99", "latency", LATENCY, 0.5),
    ("cost_per_unit", "cost", COST, 0.2),
)
_FOLLOWS = {"latency_p50": "latency_p95", "latency_p99": "latency_p95", "cost_per_unit": "cost"}
"""Unless it is written, each moves in proportion to the other's tolerance, and is off with it."""
WEIGHT_OF_A_MEAN = 6
"""At a fixed time, a criterion's mean gets this many times the alpha of another check."""
WORSE_FROM = 0.5
"""The share of its tolerance beyond which a check's harm must be shown for it to be `worse`."""
WARMUP_SHARE = 0.1
"""A check's warm-up gets this share of its alpha besides."""


class Rule(Section):
    """One metric's check, which is made overall and in every slice."""

    metric: str
    kind: RuleKind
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
        return self.kind in ("latency", "cost", "requests")

    @property
    def shows_collapse(self) -> bool:
        """A criterion's mean or the error rate, which move most when a slice stops working."""
        return self.kind == "mean" or (self.kind, self.column) == ("rate", ERRORS)

    @property
    def is_only_watched(self) -> bool:
        """Requests per unit are always measured, but are a check only under a written tolerance."""
        return self.kind == "requests" and not self.required

    @property
    def accumulates(self) -> bool:
        """A unit has more of it the longer it goes on, so it is no mean over the unit's events."""
        return self.kind in ("cost", "requests") or self.column == ESCALATION


class Plan(Section):
    settings: GuardConfig
    fingerprint: str
    scales: list[Scale]
    dimensions: list[str]
    max_slice_values: int
    rules: list[Rule]
    cost_per_unit: Rule | None = None
    requests_per_unit: Rule | None = None
    strict_slices: bool = True
    """Each slice must rule out `slice_tolerance`, however small it is."""
    labelled: list[str] = []
    """The criteria that people label."""
    label_rules: list[Rule] = []

    @classmethod
    def of(
        cls,
        settings: GuardConfig,
        fingerprint: str,
        scales: list[Scale],
        dimensions: list[str],
        max_slice_values: int,
        labelled: Sequence[str] = (),
    ) -> "Plan":
        rules = {rule.metric: rule for rule in _rules_of(settings, scales, labelled)}
        return cls(
            settings=settings,
            fingerprint=fingerprint,
            scales=scales,
            dimensions=dimensions,
            max_slice_values=max_slice_values,
            cost_per_unit=rules.pop("cost_per_unit", None),
            requests_per_unit=rules.pop(REQUESTS, None),
            rules=list(rules.values()),
            strict_slices="slice_tolerance" in settings.model_fields_set,
            labelled=list(labelled),
            label_rules=[*_label_rules(settings, scales, labelled)],
        )

    @property
    def gates(self) -> list[int]:
        return [column for column, scale in enumerate(self.scales) if scale.gate_at is not None]

    @cached_property
    def feedback(self) -> list[int]:
        return [column for column, scale in enumerate(self.scales) if scale.is_feedback]

    @cached_property
    def column_waits(self) -> list[float]:
        """Where users give feedback, they may also escalate as late."""
        waits = [scale.wait for scale in self.scales] + [0.0] * OPERATIONAL_COLUMNS
        waits[ESCALATION] = max((waits[column] for column in self.feedback), default=0.0)
        return waits

    @cached_property
    def waits(self) -> list[float]:
        """Evidence settles once for each of these, so late scores hold up nothing else."""
        return sorted(set(self.column_waits))

    @property
    def checked(self) -> list[int]:
        """The criteria that a check or a gate depends on."""
        return sorted({rule.column for rule in self.rules if rule.column >= 0} | set(self.gates))

    @cached_property
    def always_scored(self) -> set[int]:
        """The checked criteria that every answer should have a score on, which feedback is not."""
        return set(self.checked).difference(self.feedback)

    def tolerance_of(self, kind: RuleKind, column: int, if_off: float = 0.0) -> float:
        found = (
            rule.tolerance for rule in self.rules if (rule.kind, rule.column) == (kind, column)
        )
        return next(found, if_off)

    @cached_property
    def subjects(self) -> dict[int, str]:
        """By column, the name of what each check or gate depends on."""
        named = {rule.column: subject_of(rule.metric) for rule in self.rules}
        return named | {column: self.scales[column].name for column in self.gates}

    @cached_property
    def outcomes(self) -> frozenset[str]:
        """The names of the attributes that say what the variant did, and not who asked."""
        return frozenset({"variant", *self.settings.set_by_variant, *(s.name for s in self.scales)})

    def with_tolerances(self, tolerances: Mapping[str, Tolerance]) -> "Plan":
        merged = self.settings.tolerances | dict(tolerances)
        settings = self.settings.model_copy(update={"tolerances": merged})
        return self.of(
            settings,
            self.fingerprint,
            self.scales,
            self.dimensions,
            self.max_slice_values,
            self.labelled,
        )

    def is_optional(self, rule: Rule) -> bool:
        """Feedback can halt a rollout, but a promotion waits for it only if that is written."""
        return rule.column in self.feedback and not rule.required

    def is_owed(self, rule: Rule) -> bool:
        """It counts scores that a judge or evaluator has yet to send, by no fault of the canary."""
        return rule.kind == "missing" and self.scales[rule.column].wait > 0

    @property
    def follows_single_requests(self) -> bool:
        """Units' totals are checked even where no event has a `unit`."""
        return bool(self.cost_per_unit and self.cost_per_unit.required)

    def shows_unseen(self, rule: Rule) -> bool:
        """Whether a shadow step measures it. Nobody rates, escalates or follows up its answers."""
        reaction = rule.column in (ESCALATION, *self.feedback)
        return not reaction and rule.kind != "requests" and rule != self.cost_per_unit

    def is_set_by_variant(self, dimension: str) -> bool:
        names = [c.feature for c in parse_rule(dimension)] if is_rule(dimension) else [dimension]
        return any(name in self.settings.set_by_variant for name in names)

    def pass_margin(self, rule: Rule, share: Floats | float) -> Floats:
        """The harm that a slice with this share of the traffic must rule out.

        At the tolerance over the root of its share, it needs no more time than all traffic does.
        """
        reach = rule.tolerance / np.sqrt(np.maximum(share, GATING_SHARE))
        widens = rule.kind in ("mean", "low", "missing") and not self.strict_slices
        margin: Floats = np.maximum(rule.slice_tolerance, np.minimum(reach, 1) * widens)
        return margin * (not rule.relative)

    def untimed(self) -> "Plan":
        """The plan without its least duration and warm-up, for events whose times are made up."""
        settings = self.settings.model_copy(update={"min_duration": 0, "warmup": 0})
        return self.model_copy(update={"settings": settings})

    def columns_in(self, other: "Plan") -> list[int | None]:
        """Where events scored for `other` have each of these criteria, if defined alike."""
        theirs = {(s.name, s.fingerprint): column for column, s in enumerate(other.scales)}
        return [theirs.get((scale.name, scale.fingerprint)) for scale in self.scales]

    def lacking_in(self, other: "Plan", absent: Collection[str] = ()) -> list[str]:
        """The criteria and slices that are checked here, and `absent`, or changed or gone there."""
        columns = self.columns_in(other)
        needed = [(self.scales[c].name, columns[c] is not None) for c in self.checked]
        needed += [(name, name in other.dimensions) for name in self.dimensions]
        return [name for name, is_there in needed if not is_there or name in absent]

    @cached_property
    def relative(self) -> Flags:
        return np.array([rule.relative for rule in self.rules], dtype=bool)

    @cached_property
    def series(self) -> list[Rule]:
        """All that is measured of an event: first each rule, and then latency and cost twice more.

        The canary's latency and cost are first divided by 1 + tolerance, its allowance. The report
        needs them with no allowance too, and the warm-up with a gross one.
        """
        relative = [rule for rule in self.rules if rule.relative]
        plain = [rule.model_copy(update={"tolerance": 0.0}) for rule in relative]
        gross = [r.model_copy(update={"tolerance": max(GROSS - 1, r.tolerance)}) for r in relative]
        return [*self.rules, *plain, *gross]

    @cached_property
    def warmup_series(self) -> slice:
        return slice(len(self.series) - int(self.relative.sum()), len(self.series))

    @cached_property
    def unit_rules(self) -> list[Rule]:
        """What is totalled for each unit. Its latency is a mean, under the median's tolerance."""
        latency = sorted((r for r in self.rules if r.kind == "latency"), key=lambda r: r.metric)
        rules = [
            rule
            for rule in self.rules
            if not rule.relative and not (rule.kind == "low" and self.scales[rule.column].pass_fail)
        ]
        rules += [rule.model_copy(update={"metric": MEAN_LATENCY}) for rule in latency[:1]]
        named = [
            rule if rule.accumulates else rule.model_copy(update={"metric": rule.metric + PER_UNIT})
            for rule in rules
        ]
        return [*named, *filter(None, [self.cost_per_unit])]

    @cached_property
    def total_rules(self) -> list[Rule]:
        """`unit_rules`, and last a unit's number of requests, which is always watched."""
        unchecked = _plain_rule(REQUESTS, "requests", ERRORS, 0, self.settings)
        return [*self.unit_rules, self.requests_per_unit or unchecked]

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

    @cached_property
    def returns(self) -> Floats:
        """What the bets on harm pay, by the rows of `margins`: first `fail`, and then `worse`."""
        return betting.log_returns(np.hstack([self.margins, WORSE_FROM * self.margins]))

    def alphas(self, slice_shares: Floats) -> Floats:
        """By slice, as a column: the chance of a false halt that each of its checks may spend."""
        overall = OVERALL_SHARE_OF_ALPHA if self.dimensions else 1.0
        shares: Floats = np.append(overall, (1 - overall) * slice_shares)
        checks = len(self.rules) + WARMUP_SHARE * int(self.relative.sum())
        return shares[:, None] * self.settings.alpha / max(checks, 1)


def subject_of(metric: str) -> str:
    """The criterion or outcome behind a check's name."""
    subject = metric.removesuffix(PER_UNIT).partition(".")[0]
    return "latency_p95" if subject in (*TAILS, MEAN_LATENCY) else subject


def by_slice(overall_then_slice: Floats, slices: int) -> Floats:
    """Row 0 for the slice of everything, and row 1 repeated for all the others."""
    rows: Floats = np.repeat(overall_then_slice, [1, slices - 1], axis=0)
    return rows


def _rules_of(settings: GuardConfig, scales: list[Scale], labelled: Sequence[str]) -> list[Rule]:
    """Every check that is not switched off. Refuses a tolerance that names nothing."""
    known = [f"{s.name}{suffix}" for s in scales for suffix in ("", ".low", ".missing")]
    known = [m for m in known if m not in [f"{s.name}.missing" for s in scales if s.is_feedback]]
    known += [
        *(metric for metric, *_ in _OPERATIONAL),
        REQUESTS,
        *(name + LABELS for name in labelled),
    ]
    for metric in settings.tolerances:
        if metric not in known and metric.endswith(LABELS) and not labelled:
            raise InputError(f"guard.tolerances.{metric}: it needs `review` in the configuration")
        if metric not in known:
            raise InputError(
                f"guard.tolerances: unknown metric '{metric}'; {suggest(metric, known)}"
            )
    rules = [r for column, s in enumerate(scales) for r in _criterion_rules(settings, s, column)]
    moved: dict[str, float | None] = {}
    for metric, kind, column, usual in _OPERATIONAL:
        factor = moved[_FOLLOWS[metric]] if metric in _FOLLOWS else 1.0
        default = None if factor is None else usual * factor
        tolerance = _tolerance(settings, metric, default, 1.0 if kind == "rate" else None)
        moved[metric] = None if tolerance is None else tolerance / usual
        if tolerance is not None:
            rules.append(_plain_rule(metric, kind, column, tolerance, settings))
    if (tolerance := _tolerance(settings, REQUESTS, None, None)) is not None:
        if tolerance >= 1:
            raise InputError(f"guard.tolerances.{REQUESTS}: it must be under 100%")
        if any(scale.name + PER_UNIT == REQUESTS for scale in scales):
            raise InputError(
                f"guard.tolerances.{REQUESTS}: the criterion 'requests' has a check of that name "
                "too; rename the criterion"
            )
        rules.append(_plain_rule(REQUESTS, "requests", ERRORS, tolerance, settings))
    return rules


def _plain_rule(
    metric: str, kind: RuleKind, column: int, tolerance: float, settings: GuardConfig
) -> Rule:
    tolerances = {"tolerance": tolerance, "slice_tolerance": tolerance}
    required = settings.tolerances.get(metric) is not None
    return Rule(metric=metric, kind=kind, column=column, required=required, **tolerances)


def _criterion_rules(settings: GuardConfig, scale: Scale, column: int) -> list[Rule]:
    mean = _tolerance(settings, scale.name, _OF_A_CRITERION, scale.span)
    # On a pass/fail score the low share is the mean again, and must not undo a wider tolerance.
    low = None if mean is None else max(_OF_A_CRITERION, mean if scale.pass_fail else 0)
    missing = None if mean is None or scale.is_feedback else 0.02
    tolerances: dict[RuleKind, float | None] = {
        "mean": mean,
        "low": _tolerance(settings, f"{scale.name}.low", low, 1.0),
        "missing": _tolerance(settings, f"{scale.name}.missing", missing, 1.0),
    }
    worst_case = scale.span if scale.lower_is_better else -scale.span
    names = {kind: scale.name if kind == "mean" else f"{scale.name}.{kind}" for kind in tolerances}
    return [
        Rule(
            metric=names[kind],
            kind=kind,
            column=column,
            tolerance=tolerance,
            slice_tolerance=max(tolerance, settings.slice_tolerance),
            required=not scale.is_feedback or names[kind] in settings.tolerances,
            worst_case=worst_case if kind == "mean" else 1.0,
        )
        for kind, tolerance in tolerances.items()
        if tolerance is not None
    ]


def _label_rules(
    settings: GuardConfig, scales: list[Scale], names: Sequence[str]
) -> Iterator[Rule]:
    """Their values are shares of the range. A promotion waits for them only if that is written."""
    for column, scale in enumerate(scales):
        usual = _tolerance(settings, scale.name, _OF_A_CRITERION, scale.span)
        tolerance = _tolerance(settings, scale.name + LABELS, usual, 1.0)
        if scale.name in names and tolerance is not None:
            rule = _plain_rule(scale.name + LABELS, "mean", column, tolerance, settings)
            yield rule.model_copy(update={"worst_case": 1.0 if scale.lower_is_better else -1.0})


def _tolerance(
    settings: GuardConfig, metric: str, default: float | None, span: float | None
) -> float | None:
    """As a share of `span`, or of the baseline's value where there is no span."""
    if metric not in settings.tolerances:
        return default
    if (given := settings.tolerances[metric]) is None:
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
