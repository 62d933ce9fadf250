"""A criterion's scores against reference labels."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy.special import bdtr

from antimode.errors import InputError
from antimode.events.event import Scalar, attribute_text
from antimode.events.slices import ALL
from antimode.events.values import BLANKS, read_score
from antimode.rubric.judge.prompt import plain_label
from antimode.rubric.score import Scale
from antimode.stats.agreement import Estimate, corrected_rate, kappa_estimate, share_estimate
from antimode.stats.arrays import Floats, Ints

_MOST_GRADES = 11
_FAIL, _PASS, _UNSCORED = range(3)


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


class Disagreement(BaseModel):
    place: str
    id: str | None
    variant: str
    slices: list[str]
    reference: float
    judge: float
    reason: str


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


class LabelReader:
    """A reference label as a score. With `passing`, those labels are best and all others worst."""

    def __init__(
        self, scale: Scale, named: Mapping[str, float], passing: Collection[Scalar]
    ) -> None:
        self._scale = scale
        self._named = {plain_label(label): score for label, score in named.items()}
        self._passing = {plain_label(attribute_text(label)) for label in passing}
        self.unseen = set(self._passing)

    def read(self, label: Scalar | None) -> float:
        scale, text = self._scale, "" if label is None else plain_label(attribute_text(label))
        if text in BLANKS and text not in self._named and text not in self._passing:
            return math.nan
        if self._passing:
            self.unseen.discard(text)
            return scale.high if (text in self._passing) != scale.lower_is_better else scale.low
        if text in self._named:
            return self._named[text]
        value = read_score(label)
        is_verdict = text.isalpha()
        if is_verdict and ((scale.low, scale.high) != (0, 1) or scale.lower_is_better):
            value = None
        if value is None or not scale.low <= value <= scale.high:
            known = f"one of {', '.join(self._named)}, or " if self._named else ""
            raise InputError(
                f"the reference label is not {known}a score from {scale.low:g} to {scale.high:g}; "
                "say which labels pass with --pass"
            )
        return value


class Grading:
    """Classes: each score if the reference uses a short scale, else pass and fail."""

    def __init__(self, scale: Scale, pass_at: float | None, rated: Sequence[Rated]) -> None:
        default = (scale.low + scale.high) / 2 if scale.gate_at is None else scale.gate_at
        self.pass_at = default if pass_at is None else pass_at
        self.sign = -1 if scale.lower_is_better else 1
        references = {r.reference for r in rated if not math.isnan(r.reference)}
        grades = references | {r.judge for r in rated if not math.isnan(r.judge)}
        graded = pass_at is None and len(references) > 2 and len(grades) <= _MOST_GRADES
        self._grades = np.array(sorted(grades)) if graded else None
        self.names = [f"{grade:g}" for grade in sorted(grades)] if graded else ["fail", "pass"]

    def verdicts(self, scores: Floats) -> Ints:
        return np.where(np.isnan(scores), _UNSCORED, self.sign * (scores - self.pass_at) >= 0)

    def classes(self, scores: Floats) -> Ints:
        if self._grades is None:
            return self.verdicts(scores)
        nearest: Ints = np.abs(scores[:, None] - self._grades).argmin(axis=1)
        return nearest


def rows_of(rated: Sequence[Rated], grading: Grading, most_slices: int) -> list[CalibrationRow]:
    """Everything, then each variant if there are several, then the largest slices."""
    members: dict[str, list[Rated]] = defaultdict(list)
    several = len({row.variant for row in rated}) > 1
    for row in rated:
        for name in {*[f"variant={row.variant}"] * several, *row.slices}:
            members[name].append(row)
    largest = sorted(members, key=lambda name: (-len(members[name]), name))[:most_slices]
    names = sorted(largest, key=lambda name: (not name.startswith("variant="), name))
    return [_row(ALL, rated, grading), *[_row(name, members[name], grading) for name in names]]


def _row(name: str, rated: Sequence[Rated], grading: Grading) -> CalibrationRow:
    judge, reference = np.array([(row.judge, row.reference) for row in rated]).T
    labelled, size = ~np.isnan(reference), len(grading.names)
    both = labelled & ~np.isnan(judge)
    cells = grading.classes(reference[both]) * size + grading.classes(judge[both])
    confusion = np.bincount(cells, minlength=size**2).reshape(size, size)
    n, agreed, labels = int(both.sum()), int(confusion.trace()), int(labelled.sum())
    design = _design([row.unit for row in rated if not math.isnan(row.reference)])
    said, passed = grading.verdicts(judge), grading.verdicts(reference) == _PASS
    passes, checked, total = (
        np.bincount(part, minlength=3).astype(float)
        for part in (said[passed], said[labelled], said)
    )
    scored, corrected = total[_FAIL] + total[_PASS], None
    if labels:
        everyone = _design([row.unit for row in rated])
        corrected = corrected_rate(passes, checked, total, design, everyone)
    return CalibrationRow(
        slice=name,
        events=len(rated),
        labelled=labels,
        n=n,
        unscored=labels - n,
        agreed=agreed,
        agreement=_figure(share_estimate(agreed, n, design) if n else None),
        kappa=_figure(kappa_estimate(confusion.astype(float), design) if n else None),
        confusion=confusion.tolist(),
        judge_pass_rate=total[_PASS] / scored if scored else None,
        labelled_pass_rate=_figure(
            share_estimate(passed.sum(), labels, design) if labels else None
        ),
        corrected_pass_rate=_figure(corrected),
    )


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
