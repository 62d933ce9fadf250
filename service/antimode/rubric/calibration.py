"""A criterion's scores against reference labels."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy.special import bdtr

from antimode.events.slices import ALL
from antimode.rubric.score import Scale
from antimode.stats.agreement import (
    Answers,
    Estimate,
    corrected_rate,
    effective_counts,
    effective_size,
    kappa_estimate,
    midranks,
    share_estimate,
)
from antimode.stats.arrays import Floats, Ints, summed

PICKED = "picked_for"
"""An event with this attribute was chosen for its scores, so it says nothing of a rate."""
CHANCE = "draw_chance"
"""With a dot and a criterion, the attribute that has an event's chance of being labelled."""
_MOST_GRADES = 11
_FAIL, _PASS, _UNSCORED = range(3)
_STRATA = "failed", "passed", "left unscored"
_FEWEST_FOR_A_THRESHOLD = 20
_FEWEST_ALL_FAILING = 10
_UNLIKELY, _UNLIKELY_Z = 0.001, 3.5
"""Labels that chance would place as they are this seldom were not placed by chance."""
_LABEL_AT_RANDOM = "Label a random sample, such as `antimode cases export --random 100` gives"


class Rated(NamedTuple):
    place: str
    id: str | None
    variant: str
    unit: str
    slices: list[str]
    judge: float
    reference: float
    """Either may be NaN."""
    reason: str
    weight: float = 1.0
    """How many answers it stands for. Zero if it was picked for its scores."""
    reviewer: str | None = None
    comment: str | None = None


class TrafficScores(NamedTuple):
    """The scores of all the answers that a sample was drawn from, as a histogram."""

    scores: Floats
    counts: Floats


class Figure(BaseModel):
    value: float
    interval: tuple[float, float]
    """95%."""


class CalibrationRow(BaseModel):
    slice: str
    events: int
    labelled: int
    n: int
    """Labelled events that the judge scored. Agreement, kappa and confusion are over these."""
    unscored: int
    """Labelled events that it did not."""
    agreed: int
    agreement: Figure | None
    kappa: Figure | None
    confusion: list[list[int]]
    """A row for each reference class, and a column for each of the judge's."""
    judge_pass_rate: float | None
    labelled_pass_rate: Figure | None
    corrected_pass_rate: Figure | None
    not_corrected: str | None = None
    """Why there is no corrected rate, though there are labels."""


class Threshold(BaseModel):
    pass_at: float
    agreement: float
    """With the labels' pass or fail. It is a little flattered, since these labels chose it."""


class Raters(BaseModel):
    n: int
    agreement: Figure | None
    kappa: Figure | None


class Disagreement(BaseModel):
    place: str
    id: str | None
    variant: str
    slices: list[str]
    reference: float
    judge: float
    reason: str
    reviewer: str | None = None
    comment: str | None = None


class Probe(BaseModel):
    name: str
    n: int
    """Events that were scored both as they are and as changed."""
    unscored: int
    changed: Figure | None
    """The share whose class changed."""
    better: int
    worse: int
    p_value: float
    """Of the sign test that it moves scores neither way."""


class Calibration(BaseModel):
    metric: str
    rubric: str
    model: str | None = None
    """As the endpoint reports it."""
    pass_at: float
    classes: list[str]
    rows: list[CalibrationRow]
    disagreements: list[Disagreement]
    probes: list[Probe] = []
    best_threshold: Threshold | None = None
    """For a score with more than two values: the pass mark that agrees most with the labels."""
    between_reviewers: Raters | None = None
    """For live labels: on the answers that two people have labelled."""


class Grading:
    """Classes: each score if the reference uses a short scale, else pass and fail."""

    def __init__(self, scale: Scale, pass_at: float | None, rated: Sequence[Rated]) -> None:
        default = (scale.low + scale.high) / 2 if scale.gate_at is None else scale.gate_at
        self._default = default
        self.pass_at = default if pass_at is None else pass_at
        self.sign = -1 if scale.lower_is_better else 1
        references = {r.reference for r in rated if not math.isnan(r.reference)}
        grades = references | {r.judge for r in rated if not math.isnan(r.judge)}
        graded = pass_at is None and len(references) > 2 and len(grades) <= _MOST_GRADES
        self._grades = np.array(sorted(grades)) if graded else None
        self.names = [f"{grade:g}" for grade in sorted(grades)] if graded else ["fail", "pass"]

    def verdicts(self, scores: Floats) -> Ints:
        return np.where(np.isnan(scores), _UNSCORED, self.sign * (scores - self.pass_at) >= 0)

    def agree(self, score: float, label: float) -> bool:
        return len({*self.verdicts(np.array([score, label])).tolist()}) == 1

    def fails_all(self, scores: Sequence[float]) -> bool:
        """By the rubric's own mark, which is the one that failures are exported by."""
        return all(self.sign * (score - self._default) < 0 for score in scores)

    def classes(self, scores: Floats) -> Ints:
        if self._grades is None:
            return self.verdicts(scores)
        nearest: Ints = np.abs(scores[:, None] - self._grades).argmin(axis=1)
        return nearest


def without_picked(rated: list[Rated], grading: Grading) -> list[Rated]:
    """An export of failures is known even after a spreadsheet has dropped its mark."""
    scores = [row.judge for row in rated if not math.isnan(row.judge)]
    is_picked = len(scores) >= _FEWEST_ALL_FAILING and grading.fails_all(scores)
    return [row._replace(weight=0.0) for row in rated] if is_picked else rated


def rows_of(rated: Sequence[Rated], grading: Grading, most_slices: int) -> list[CalibrationRow]:
    """Everything, then each variant if there are several, then the largest slices."""
    members: dict[str, list[Rated]] = defaultdict(list)
    several = len({row.variant for row in rated}) > 1
    for row in rated:
        for name in {*[f"variant={row.variant}"] * several, *row.slices}:
            members[name].append(row)
    largest = sorted(members, key=lambda name: (-len(members[name]), name))[:most_slices]
    names = sorted(largest, key=lambda name: (not name.startswith("variant="), name))
    return [row_of(ALL, rated, grading), *[row_of(name, members[name], grading) for name in names]]


def row_of(
    name: str, rated: Sequence[Rated], grading: Grading, traffic: TrafficScores | None = None
) -> CalibrationRow:
    """Without `traffic`, the labelled answers are a sample of `rated` itself."""
    judge, reference, weight = np.reshape(
        [(r.judge, r.reference, r.weight) for r in rated], (-1, 3)
    ).T
    labelled, size = ~np.isnan(reference), len(grading.names)
    both = labelled & ~np.isnan(judge)
    cells = grading.classes(reference[both]) * size + grading.classes(judge[both])
    confusion = np.bincount(cells, minlength=size**2).reshape(size, size)
    n, agreed, labels = int(both.sum()), int(confusion.trace()), int(labelled.sum())
    design = _design([row.unit for row in rated if not math.isnan(row.reference)])

    # Unequal weights say which rows count for more, and never that there are more rows.
    worth = effective_size(weight[weight > 0]) / (weight.sum() or 1)
    scores, counts = traffic or TrafficScores(judge, weight * worth)
    said = summed(grading.verdicts(scores), counts if counts.any() else None, len(_STRATA))
    scores, counts = scores[counts > 0], counts[counts > 0]
    everyone, fair = Answers(grading.verdicts(scores), scores, counts), labelled & (weight > 0)
    sample = Answers(grading.verdicts(judge[fair]), judge[fair], weight[fair])
    passed = (grading.verdicts(reference) == _PASS).astype(float)
    refusal = _why_unfair(sample, everyone, design) if labels and not traffic else None
    alone = corrected = None
    if fair.any() and not refusal:
        worth, rate = effective_size(sample.weight), np.average(passed[fair], weights=sample.weight)
        alone = share_estimate(rate * worth, worth, design)
        strata = effective_counts(sample, passed[fair], everyone, len(_STRATA))
        corrected = corrected_rate(*strata, design, _design([r.unit for r in rated if r.weight]))
    scored = said[_FAIL] + said[_PASS]
    return CalibrationRow(
        slice=name,
        events=round(counts.sum()) if traffic else len(rated),
        labelled=labels,
        n=n,
        unscored=labels - n,
        agreed=agreed,
        agreement=_figure(share_estimate(agreed, n, design) if n else None),
        kappa=_figure(kappa_estimate(confusion.astype(float), design) if n else None),
        confusion=confusion.tolist(),
        judge_pass_rate=said[_PASS] / scored if scored else None,
        labelled_pass_rate=_figure(alone),
        corrected_pass_rate=_figure(corrected),
        not_corrected=refusal and f"{refusal}. {_LABEL_AT_RANDOM}.",
    )


def _why_unfair(sample: Answers, everyone: Answers, design: float) -> str | None:
    """More labels may go to one verdict, but within each verdict they must be at random."""
    if not len(sample.score):
        return (
            "These answers are marked as picked for their scores, or the judge failed them all, "
            "as in an export of failures. Such answers say nothing of a rate"
        )
    for stratum, verdict in enumerate(_STRATA):
        ours = sample.score[sample.stratum == stratum]
        theirs = everyone.score[everyone.stratum == stratum]
        missed = (1 - len(theirs) / len(everyone.score)) ** (len(sample.score) / design)
        if not len(ours) and missed < _UNLIKELY:
            return f"None of the {len(theirs):,} answers that the judge {verdict} has a label"
        if stratum != _UNSCORED and len(ours):
            ranks = midranks(theirs, everyone)
            error = math.sqrt(design * ranks.var() * (1 / len(ours) - 1 / len(theirs)))
            if abs(midranks(ours, everyone).mean() - ranks.mean()) > _UNLIKELY_Z * error + 1e-9:
                return f"Among those that the judge {verdict}, the labels went by the score"
    return None


def between_raters(rated: Sequence[Rated], grading: Grading) -> Raters | None:
    """One rater's labels stand as the `judge`'s."""
    row = row_of(ALL, rated, grading)
    return Raters(n=row.n, agreement=row.agreement, kappa=row.kappa) if rated else None


def best_threshold(rated: Sequence[Rated], grading: Grading) -> Threshold | None:
    """Of the marks that agree equally well, it is the middle one."""
    both = [
        (r.judge, r.reference) for r in rated if r.weight and not math.isnan(r.judge + r.reference)
    ]
    judge, reference = np.reshape(both, (-1, 2)).T
    marks, place = np.unique(grading.sign * judge, return_inverse=True)
    passed = grading.verdicts(reference) == _PASS
    if len(marks) <= 2 or len(both) < _FEWEST_FOR_A_THRESHOLD or passed.all() or not passed.any():
        return None
    # Raising the mark past a score gains its failures and loses its passes.
    gains = summed(place, 1.0 - 2 * passed, len(marks))
    agreed = passed.sum() + np.cumsum(gains) - gains
    best = np.flatnonzero(agreed == agreed.max())
    mark = grading.sign * marks[best[len(best) // 2]]
    return Threshold(pass_at=mark, agreement=agreed.max() / len(both))


def _design(units: Sequence[str]) -> float:
    """Rows that are worth one independent row, if those of a unit all go the same way."""
    return sum(size**2 for size in Counter(units).values()) / len(units) if units else 1.0


def _figure(estimate: Estimate | None) -> Figure | None:
    return None if estimate is None else Figure(value=estimate.value, interval=estimate[1:])


def disagreements(rated: Sequence[Rated], grading: Grading) -> list[Disagreement]:
    """The widest first."""
    both = [row for row in rated if not math.isnan(row.judge + row.reference)]
    judge, reference = np.array([(row.judge, row.reference) for row in both]).reshape(-1, 2).T
    differ = np.flatnonzero(grading.classes(judge) != grading.classes(reference))
    order = differ[np.argsort(-np.abs(judge - reference)[differ], kind="stable")]
    return [Disagreement.model_validate(both[index]._asdict()) for index in order]


def probe_of(name: str, scores: Sequence[tuple[float, float]], grading: Grading) -> Probe:
    """From each event's score as it is and as the probe changed it."""
    before, after = np.array([pair for pair in scores if not math.isnan(pair[1])]).reshape(-1, 2).T
    gain = grading.sign * (after - before)
    better, worse = int((gain > 0).sum()), int((gain < 0).sum())
    changed = int((grading.classes(before) != grading.classes(after)).sum())
    return Probe(
        name=name,
        n=len(gain),
        unscored=len(scores) - len(gain),
        changed=_figure(share_estimate(changed, len(gain)) if len(gain) else None),
        better=better,
        worse=worse,
        p_value=min(1.0, 2 * float(bdtr(min(better, worse), better + worse, 0.5))),
    )
