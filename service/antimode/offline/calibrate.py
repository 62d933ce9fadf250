"""Calibrating one criterion on a finite set of events, some of which have a reference label."""

import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from antimode.config import Config
from antimode.errors import InputError, TooLargeError
from antimode.events.event import Event, Scalar
from antimode.events.features import as_number
from antimode.offline.files import Events, ScoredSource
from antimode.offline.panel import JudgePanel
from antimode.rubric import calibration
from antimode.rubric.calibration import (
    CHANCE,
    PICKED,
    Calibration,
    Grading,
    Probe,
    Rated,
)
from antimode.rubric.judge.criterion import Judge
from antimode.rubric.judge.probes import PROBES
from antimode.rubric.judge.settings import JudgeSettings
from antimode.rubric.label_reader import LabelReader
from antimode.schema import suggest

MAX_EVENTS = 200_000
_LABEL = "reference label"


class _Read(NamedTuple):
    place: str
    event: Event
    reference: float


def calibrate(
    events: Events,
    config: Config,
    metric: str | None = None,
    *,
    labels: str,
    passing: Collection[Scalar] | str = (),
    pass_at: float | None = None,
    probes: int = 50,
) -> Calibration:
    """`metric` against the reference labels at the path `labels` in each record.

    `passing` names the labels that pass, where they are not scores. A judge is also probed on
    up to `probes` events.
    """
    metric = _chosen(metric, config)
    alone = _alone(config, metric, labels)
    (scale,), judge = alone.criteria.scales, alone.criteria.judges.get(0)
    if pass_at is not None and not scale.low <= pass_at <= scale.high:
        raise InputError(f"pass_at must be within {scale.low:g} to {scale.high:g}")
    passing = [passing] if isinstance(passing, str) else passing
    reader = LabelReader(scale, (judge and judge.prompt.labels) or {}, passing)
    source = ScoredSource(events, alone)
    # All of it first, so that bad input is refused before anything is spent.
    read = list(_read(source, reader))
    if all(math.isnan(row.reference) for row in read):
        raise InputError(f"no event has a reference label at '{labels}'")
    if reader.unseen:
        raise InputError(f"no event has the label '{min(reader.unseen)}', which is said to pass")

    rated: list[Rated] = []
    scored = []
    records = (record for _, some in source.score([[row.event for row in read]]) for record in some)
    for row, record in zip(read, records, strict=True):
        event = row.event
        if not math.isinf(value := record.values[0]):
            unit = event.unit or event.pair or f"\0{len(rated)}"
            who = row.place, event.id or event.pair, event.variant, unit
            slices = [name for name in record.slices if name]
            weight = _weight(row, metric)
            rated.append(Rated(*who, slices, value, row.reference, record.reasons[0], weight))
            scored += [] if math.isnan(value) else [(event, value)]
    if not rated:
        raise InputError(f"{metric} applies to none of the events; see its `when`")
    grading = Grading(scale, pass_at, rated)
    rated = calibration.without_picked(rated, grading)
    chosen = random.Random(0).sample(scored, min(max(probes, 0), len(scored)))
    probed = _probe(source.panel, judge, chosen, grading) if judge and chosen else []
    return Calibration(
        metric=metric,
        rubric=config.criteria.fingerprint,
        model=source.panel.models.get(metric),
        pass_at=grading.pass_at,
        classes=grading.names,
        rows=calibration.rows_of(rated, grading, config.limits.slice_values),
        disagreements=calibration.disagreements(rated, grading),
        probes=probed,
        best_threshold=calibration.best_threshold(rated, grading),
    )


def _weight(row: _Read, metric: str) -> float:
    chance = as_number(row.event.attributes.get(f"{CHANCE}.{metric}", 1))
    if not 0 < chance <= 1:
        raise InputError(
            f"{row.place}: {CHANCE}.{metric} must be a probability, over 0 and at most 1"
        )
    return 0.0 if row.event.attributes.get(PICKED) else 1 / chance


def _chosen(metric: str | None, config: Config) -> str:
    names = list(config.rubric)
    likely = [names[column] for column in config.criteria.judges] or names
    if metric is None and len(likely) > 1:
        raise InputError(f"say which criterion to calibrate: {', '.join(likely)}")
    if metric is not None and metric not in names:
        raise InputError(f"unknown criterion '{metric}'; {suggest(metric, names)}")
    return metric or likely[0]


def _alone(config: Config, metric: str, labels: str) -> Config:
    """No other judge is paid for, and sampling wastes no label."""
    settings = config.rubric[metric]
    if isinstance(settings, JudgeSettings):
        settings = settings.model_copy(update={"sample": 1.0})
    fields = config.fields | {f"attributes.{_LABEL}": labels}
    return config.varied(
        fields=fields, rubric={metric: settings}, guard=None, drift=None, alerts=None, review=None
    )


def _read(source: ScoredSource, reader: LabelReader) -> Iterator[_Read]:
    seen: set[tuple[str, str | None]] = set()
    placed = ((place(at), e) for events, place in source.read() for at, e in enumerate(events))
    for number, (place, event) in enumerate(placed, 1):
        if number > MAX_EVENTS:
            raise TooLargeError(f"calibration takes at most {MAX_EVENTS:,} events")
        if event.id is None or (event.variant, event.id) not in seen:
            seen.add((event.variant, event.id))
            try:
                yield _Read(place, event, reader.read(event.attributes.pop(_LABEL, None)))
            except InputError as error:
                raise InputError(f"{place}: {error}") from None


def _probe(
    panel: JudgePanel, judge: Judge, chosen: Sequence[tuple[Event, float]], grading: Grading
) -> list[Probe]:
    asking = (
        ((name, before), {0: change(judge.evidence(event))})
        for event, before in chosen
        for name, change in PROBES.items()
    )
    scores = defaultdict(list)
    for (name, before), after in panel.answered(asking):
        scores[name].append((before, after[0].value))
    return [calibration.probe_of(name, scores[name], grading) for name in PROBES]
