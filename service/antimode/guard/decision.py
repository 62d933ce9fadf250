"""What the guard concludes, as users see it."""

import operator
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from antimode.errors import InputError
from antimode.events.slices import ALL
from antimode.stats.histogram import Histogram

Verdict = Literal["wait", "promote", "stop", "revert"]
State = Literal["pass", "open", "worse", "fail"]
Action = Literal[
    "start",
    "weight",
    "step",
    "stop",
    "withdraw",
    "resume",
    "revert",
    "promote",
    "rollback",
    "forget",
    "note",
]
_Note = Annotated[str, Field(max_length=2000, coerce_numbers_to_str=True)]
VariantNotes = dict[str, Annotated[dict[_Note, _Note], Field(max_length=50)]]
EXIT_CODES: dict[Verdict | None, int] = {"promote": 0, "stop": 1, "revert": 1, "wait": 3, None: 0}
HISTORY_GROWTH = 1.2
_SLICE_CHECKS_REMEMBERED = 12


class RecentFigures(BaseModel):
    """The latest observations of a check that failed late, or of a latency that halts."""

    observations: int
    baseline: float
    canary: float


class Check(BaseModel):
    metric: str
    slice: str
    state: State
    baseline: float | None
    canary: float | None
    """Like `baseline`, the plain figure of the events counted."""
    difference: float | None
    """Canary minus baseline, in the metric's own units: the estimate from pairs or matched sets."""
    interval: tuple[float, float] | None
    n_baseline: int
    n_canary: int
    tolerance: float | None
    """The difference at which harm stops being acceptable."""
    lower_is_better: bool
    blocking: bool = False
    """Promotion is waiting for this check to pass."""
    ruled_out: float | None = None
    """With a pass, the harm that it has ruled out. In a small slice that is over the tolerance."""
    improved: bool = False
    units_needed: int | None = None
    """Roughly how many more canary units until it passes. None where it is not on course to."""
    recent: RecentFigures | None = None
    standard_error: float | None = None
    lost: int | None = None
    won: int | None = None
    half_scored: int | None = None
    """Pairs that are not in `difference`, because only one of their answers has a value."""
    alpha: float | None = None
    """Its share of the chance of a false halt."""
    e_value: float | None = None
    """The evidence of harm beyond the tolerance, or beyond half of it if the check is `worse`."""
    threshold: float | None = None
    """The e-value at which it halts."""
    pass_e_value: float | None = None
    """The evidence that harm is within the tolerance. The check passes at one over alpha."""
    p_value: float | None = None
    """In place of an e-value, for a test at a fixed time. It halts at `alpha` or less."""

    @property
    def halts(self) -> bool:
        return self.state in ("worse", "fail")


class Gate(BaseModel):
    criterion: str
    n_baseline: int
    n_canary: int
    baseline_violations: int
    canary_violations: int
    upper_bound: float | None
    """After zero violations: with 95% confidence, under this share of canary units break it."""


class Case(BaseModel):
    """A request on which the canary did badly."""

    metric: str
    id: str | None
    pair: str | None
    slices: list[str]
    baseline: float | None
    canary: float
    loss: float
    """As a share of the range."""
    reason: str


class SliceCount(BaseModel):
    slice: str
    n_baseline: int
    n_canary: int


class Overlay(BaseModel):
    metric: str
    slice: str
    baseline: Histogram
    canary: Histogram


class Summary(BaseModel):
    """The weighted mean of the criteria that are not gates, from 0 to 1. It decides nothing."""

    baseline: float
    canary: float
    difference: float


class LeftOut(BaseModel):
    """Events of both arms that reached the profile but are not evidence."""

    before_start: int = 0
    beyond_unit_window: int = 0
    late_baseline: int = 0
    late_canary: int = 0


class Accounts(BaseModel):
    """Each of the canary's events that reached the service is in exactly one of the last three."""

    received: int
    evidence: int
    waiting: int
    set_aside: dict[str, int]
    """The number of events that are no evidence, by cause."""


class StepProgress(BaseModel):
    """How much of the least evidence that a step needs is in."""

    units: int
    min_units: int
    seconds: float
    min_seconds: float
    passed: bool = False
    """The evidence passes this step, so that only a stop or a controller keeps it here."""


class MonthlyCost(BaseModel):
    """In USD, if each arm had all of the present traffic for 30 days."""

    baseline: float
    canary: float


class Manifest(BaseModel):
    rubric: str
    data_hash: str | None = None
    alpha: float
    variants: VariantNotes = {}
    config: dict[str, dict[str, Any]] = Field(default={}, exclude_if=operator.not_)
    """Each arm's payload, under `baseline` and `canary`."""
    tolerances: dict[str, float | str | None] = {}
    """Those that were set for this rollout alone."""
    canaries_tried: int | None = Field(default=None, exclude_if=lambda n: n in (None, 1))
    """On this offline set, by its ledger, with this one. Left out until there is a second."""


class Transition(BaseModel):
    """One entry in a rollout's audit trail."""

    action: Action
    verdict: Verdict
    time: datetime
    reason: str
    by: str = "guard"
    canary_units: int = 0
    checks: list[Check] = []
    """The checks that caused it."""
    causes: list[str] = []
    """Why the guard halted it: named as a decision's are, or as the service's own trouble is."""


class Snapshot(BaseModel):
    """Some checks' intervals at one moment, by metric and then by slice."""

    time: datetime
    canary_units: int
    intervals: dict[str, dict[str, tuple[float, float]]]


class Decision(BaseModel):
    verdict: Verdict | None
    reason: str
    baseline: str | None = None
    canary: str | None = None
    canary_units: int = 0
    not_covered: list[str] = []
    why_not_covered: dict[str, str] = {}
    checks: list[Check] = []
    """Worst first."""
    gates: list[Gate] = []
    slices: list[SliceCount] = []
    cases: list[Case] = []
    histograms: list[Overlay] = []
    summary: Summary | None = None
    blamed: list[str] = []
    """The slices that are shown to be harmed more than the rest, worst first."""
    left_out: LeftOut = LeftOut()
    canary_events: Accounts | None = None
    fallbacks: int = 0
    """Requests whose variant the application chose without the flag. They are no evidence."""
    labelled: int | None = Field(default=None, exclude_if=lambda count: count is None)
    """With `review`: how many labels people have given to answers of the two arms."""
    progress: StepProgress | None = None
    eta: datetime | None = None
    """When the promotion is expected, at the present traffic."""
    monthly_cost: MonthlyCost | None = None
    cautions: list[str] = []
    """What may be harm, though no check can tell."""
    holds: list[str] = []
    """What stands in the way of a promotion, besides checks."""
    causes: list[str] = []
    """What halts or holds it, for a program to read: each is `kind`, `:subject` and `:slice`."""
    sample: float = 1.0
    """The least share of units ever used as evidence. Under 1 only on very heavy traffic."""
    history: list[Snapshot] = []
    manifest: Manifest | None = None

    @property
    def lead(self) -> Check | None:
        """The check to tell a halt by. It is a slice's only if that slice is blamed."""
        halting = [check for check in self.checks if check.halts]
        worst = [check for check in halting if check.state == halting[0].state]
        told = next((check for check in worst if check.slice in (ALL, *self.blamed)), None)
        if told or not worst:
            return told
        overall = (c for c in self.checks if (c.metric, c.slice) == (worst[0].metric, ALL))
        return next(overall, worst[0]).model_copy(update={"state": worst[0].state})

    def add_to_manifest(self, variants: VariantNotes | None, data_hash: str | None = None) -> None:
        for name in variants or {}:
            if name not in (self.baseline, self.canary):
                raise InputError(
                    f"variants: '{name}' is neither the baseline ({self.baseline}) "
                    f"nor the canary ({self.canary})"
                )
        if self.manifest:
            self.manifest.variants = variants or {}
            self.manifest.data_hash = data_hash or self.manifest.data_hash


def remember(history: list[Snapshot], decision: Decision, time: datetime) -> list[Snapshot]:
    """The history with this look in it, thinned to steps of a fifth more evidence."""
    if not decision.canary_units or (history and decision.canary_units == history[-1].canary_units):
        return history
    intervals: dict[str, dict[str, tuple[float, float]]] = {}
    for rank, check in enumerate(decision.checks):
        if check.interval and (check.slice == ALL or rank < _SLICE_CHECKS_REMEMBERED):
            intervals.setdefault(check.metric, {})[check.slice] = check.interval
    # The latest look always ends the history, and stays only once it is far enough on.
    if len(history) > 1 and history[-1].canary_units < HISTORY_GROWTH * history[-2].canary_units:
        history = history[:-1]
    return [*history, Snapshot(time=time, canary_units=decision.canary_units, intervals=intervals)]
