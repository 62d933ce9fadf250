"""How much traffic and time a rollout needs, found by running the guard on resampled traffic."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from antimode.config import Config
from antimode.errors import InputError
from antimode.events.slices import ALL
from antimode.guard.assessment import Assessment
from antimode.guard.comparison import counts_of
from antimode.guard.config import percent_as_share
from antimode.guard.forecast import Pace
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.plan import Plan, Rule
from antimode.guard.ramp import Stage, read_step
from antimode.guard.rollout import Rollout
from antimode.guard.spec import RolloutSpec
from antimode.offline.files import Events
from antimode.offline.replay import spec_of
from antimode.offline.resampling import ARMS, Harm, Sample
from antimode.offline.simulation import simulate
from antimode.offline.sizing_report import (
    DAY,
    Sizing,
    StepTime,
    Tolerances,
    UnitsNeeded,
    advice,
    step_label,
    summary,
)
from antimode.schema import seconds_of, suggest
from antimode.stats.arrays import finite

RUNS, _RUNS_A_TRY = 20, 9
MAX_UNITS = 100_000
"""Of both arms, in one run."""
_GROWTH_BETWEEN_LOOKS = 0.07
_QUICKEST, _LONGEST_WAIT = 0.2, 5000
"""Heavy traffic is played at this many units a second, and a least duration for this many units."""
_TRIES, _WIDENING, _IN_TIME = 8, 1.1, 0.75
"""For `within`: the sets of tolerances tried, their spacing, and the runs that must be in time."""
_DEEPEST_CUT = 0.3
"""A try allows a check at least this share of the units that the one before allowed."""
_LASTING = "its least duration"


@dataclass
class _Run:
    rollout: Rollout
    seconds: list[float]
    """By step, at the true rate. Infinite for one that was not passed."""
    waited_for: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Planner:
    sample: Sample
    config: Config
    spec: RolloutSpec
    rate: float
    """Units a second."""

    @property
    def _stages(self) -> list[Stage]:
        return Rollout.begin("", self.spec, self.config.plan, 0).stages

    def least_seconds(self) -> list[tuple[float, float]]:
        """By step, with its wait for evidence: what its duration and `min_units` take."""
        plan, stages = self.config.plan, self._stages
        window = plan.settings.unit_window * bool(self.sample.batch.has_unit.any())
        wait, units = plan.settings.lateness + window, plan.settings.min_units
        return [(s.least + wait, units / self.rate / (s.weight or 1) + wait) for s in stages]

    def runs(
        self, count: int, harm: Harm | None = None, units: float = MAX_UNITS
    ) -> Iterator[_Run]:
        """What heavy traffic would fill with more evidence than it needs is not played."""
        played, guard = min(self.rate, _QUICKEST), self.config.guard

        def shortened(seconds: float) -> float:
            return min(seconds * self.rate, _LONGEST_WAIT) / played

        steps = [
            step
            if (read := read_step(step)).least is None
            else f"{read.weight or 'shadow'}:{shortened(read.least):f}"
            for step in self.spec.steps
        ]
        lasting = {"min_duration": shortened(guard.min_duration), "warmup": 0}
        config = self.config.varied(guard=guard.model_copy(update=lasting))
        spec = self.spec.model_copy(update={"steps": steps})
        for rng in map(np.random.default_rng, range(count)):
            traffic, waited_for = self.sample.traffic(rng, units, played, harm), dict[int, str]()
            note = None if harm else lambda look, noted=waited_for: _note_wait(look, noted)
            rollout = simulate(traffic, config, spec, not harm, _GROWTH_BETWEEN_LOOKS, note)
            passes = [t.time.timestamp() for t in rollout.trail if t.action in ("step", "promote")]
            taken = np.diff(passes, prepend=0) * played / self.rate
            # After the proof a step only has to last, and the looks would round that up.
            taken *= [bool(stage.needs) for stage in self._stages[: len(taken)]]
            seconds = [
                max(s, *least) for s, least in zip(taken, self.least_seconds(), strict=False)
            ]
            seconds += [math.inf] * (len(self._stages) - len(seconds))
            yield _Run(rollout, seconds, waited_for)


def _note_wait(look: Assessment, waited_for: dict[int, str]) -> None:
    plan, state = look.rollout.plan, look.state
    if state.evidence.step.units < plan.settings.min_units:
        waited_for[look.rollout.step] = "guard.min_units"
    elif not look.is_long_enough:
        waited_for[look.rollout.step] = _LASTING
    else:
        checks = [
            (plan.rules[i].metric, state.slices.names[row]) for row, i in np.argwhere(look.blocking)
        ]
        tests = filter(look.waits_for, state.checkpoints.tests)
        checks += [test.name for test in tests]
        for metric, name in checks[:1]:
            waited_for[look.rollout.step] = metric if name == ALL else f"{metric} in {name}"


def plan(
    events: Events,
    config: Config,
    *,
    drop: float | None = None,
    metric: str | None = None,
    baseline: str | None = None,
    canary: str | None = None,
    weight: float | str = 0.1,
    steps: Sequence[float | str] | None = None,
    per_day: float | None = None,
    within: float | str | None = None,
) -> Sizing:
    """For a ramp of `steps`; or with `canary` for pairs like the sample's; or else for a split."""
    names = [scale.name for scale in config.plan.scales]
    if (metric := metric or names[0]) not in names:
        raise InputError(f"unknown criterion '{metric}'; {suggest(metric, names)}")
    if not 0 < (weight := float(percent_as_share(weight))) < 1:
        raise InputError("weight must be between 0 and 1")
    if per_day is not None and not 0 < per_day < math.inf:
        raise InputError("per-day must be a number of units over 0")
    limit = seconds_of(str(within), "within") if within is not None else None
    written = spec_of(*ARMS, steps=steps or ([] if canary else [weight]))
    # An audience adds nothing to the proof, so its step only has to last.
    shares = [step for step in written.steps if not read_step(step).audience]
    spec = written.model_copy(update={"steps": shares})
    sample = Sample.of(events, config, baseline, canary)
    rate = per_day / DAY if per_day else sample.units_a_second
    if not rate and (steps or limit):
        raise InputError("the events have no `time` to tell the traffic by; give --per-day")
    timed = config if rate else config.varied(guard=config.plan.untimed().settings)
    planner = _Planner(sample, timed, spec, rate or _QUICKEST)
    harm = None if drop is None else _harm(sample, config.plan, names.index(metric), drop)
    equal, dropped = [*planner.runs(RUNS)], [*planner.runs(RUNS, harm)] if harm else []
    share = spec.guarded_steps[-1].weight or 1 if spec.steps else 1
    ramp = ",".join(map(step_label, written.steps))
    sizing = Sizing(
        traffic=f"steps {ramp}" if steps else "paired" if canary else f"a {weight:.0%} split",
        metric=metric,
        drop=drop,
        sample_units=len(sample.first),
        most_simulated=round(MAX_UNITS * share),
        to_halt=_need(dropped, "stop", "revert") if harm else None,
        to_revert=_need(dropped, "revert") if harm else None,
        to_promote=_need(equal, "promote", least=config.guard.min_duration * (rate or 0) * share),
    )
    audiences = 0.0
    if rate:
        _add_days(sizing, planner, equal)
        audiences = _add_audiences(sizing, replace(planner, spec=written))
    lines = summary(sizing, [run.rollout for run in dropped], [run.rollout for run in equal])
    if limit:
        sizing.tolerances = _tolerances_within(planner, equal, limit - audiences)
        lines += advice(sizing.tolerances, limit, sum(map(max, planner.least_seconds())))
    sizing.summary = "\n".join(lines)
    return sizing


def _harm(sample: Sample, plan: Plan, column: int, drop: float) -> Harm:
    scale, scores = plan.scales[column], sample.batch.values[:, column]
    if not np.isfinite(scores).any():
        raise InputError(f"no event in the sample has a score for {scale.name}")
    room = (1 - scale.badness(scores[np.isfinite(scores)]).mean()) * scale.span
    if not 0 < drop <= room:
        raise InputError(
            f"the drop must be over 0 and at most {room:.3g}, all that {scale.name} has"
        )
    return Harm(column, float(drop / room), scale.high if scale.lower_is_better else scale.low)


def _quantile(values: Sequence[float], share: float) -> float:
    return float(np.quantile(values, share, method="higher"))


def _need(runs: list[_Run], *actions: str, least: float = 0) -> UnitsNeeded:
    units = [
        max(
            next((t.canary_units for t in run.rollout.trail if t.action in actions), np.inf),
            round(least),
        )
        for run in runs
    ]
    median, p90 = (finite(_quantile(units, share)) for share in (0.5, 0.9))
    return UnitsNeeded.model_validate({"median": median, "p90": p90})


def _add_days(sizing: Sizing, planner: _Planner, runs: list[_Run]) -> None:
    days, sizing.per_day = [sum(run.seconds) / DAY for run in runs], planner.rate * DAY
    sizing.days, sizing.days_p90 = (finite(_quantile(days, share)) for share in (0.5, 0.9))
    for number, (lasting, _) in enumerate(planner.least_seconds()):
        seconds = _quantile([run.seconds[number] for run in runs], 0.5)
        waits = Counter(run.waited_for[number] for run in runs if number in run.waited_for)
        slowest = waits.most_common(1)[0][0] if waits and seconds > lasting else _LASTING
        step = (planner.spec.steps or ["paired"])[number]
        sizing.steps.append(StepTime(step=step, days=finite(seconds / DAY), slowest=slowest))
    sizing.slowest = max(sizing.steps, key=lambda step: step.days or math.inf).slowest


def _add_audiences(sizing: Sizing, planner: _Planner) -> float:
    """Gives the seconds that their steps take, if each audience has the traffic for it."""
    total = 0.0
    for number, (step, (seconds, _)) in enumerate(
        zip(planner.spec.steps, planner.least_seconds(), strict=False)
    ):
        if read_step(step).audience:
            sizing.steps.insert(number, StepTime(step=step, days=seconds / DAY, slowest=_LASTING))
            total += seconds
    sizing.days, sizing.days_p90 = (d and d + total / DAY for d in (sizing.days, sizing.days_p90))
    return total


def _tolerances_within(planner: _Planner, runs: list[_Run], limit: float) -> Tolerances | None:
    """It widens the checks that need the most units first, until the runs are in time."""
    if sum(map(max, planner.least_seconds())) > limit:
        return None
    plan, baseline = planner.config.plan, planner.sample.batch.variant == 0
    counts, widened = counts_of(planner.sample.batch.take(baseline), plan), Tolerances()
    most, taken = math.inf, _quantile([sum(run.seconds) for run in runs], _IN_TIME)
    for tried in range(1, _TRIES + 1):
        if taken <= limit:
            return widened
        if tried == _TRIES:
            break
        needs = _needs(plan, counts)
        most = min(most, max(needs.values(), default=0)) * np.clip(
            limit / taken, _DEEPEST_CUT, 0.85
        )
        while rule := next(
            (rule for rule, units in needs.items() if units > most * _ceiling(rule)), None
        ):
            share = float(f"{max(rule.tolerance * _WIDENING, 0.01):.2g}")
            wider = f"{100 * share:g}%" if rule.relative else round(share * abs(rule.worst_case), 6)
            widened[rule.metric] = wider if share <= 1 else None
            plan = plan.with_tolerances(widened)
            needs = _needs(plan, counts)
        spec = planner.spec.model_copy(update={"tolerances": dict(widened)})
        units = min(3 * limit * planner.rate, MAX_UNITS)
        taken = _time_taken(replace(planner, spec=spec).runs(_RUNS_A_TRY, units=units), limit)
    return None


def _time_taken(runs: Iterable[_Run], limit: float) -> float:
    """By the runs that must be in time. It plays no more of them than could change the outcome."""
    times: list[float] = []
    for run in runs:
        times.append(sum(run.seconds))
        unplayed = _RUNS_A_TRY - len(times)
        least, most = (_quantile(times + [end] * unplayed, _IN_TIME) for end in (0, math.inf))
        if most <= limit or least >= limit / _DEEPEST_CUT:
            break
    return least


def _needs(plan: Plan, counts: ArmCounts) -> dict[Rule, float]:
    """In proportion to the units that each required check needs."""
    needs = zip(plan.rules, Pace.of(plan, counts, 1).efforts.tolist(), strict=True)
    return {rule: n for rule, n in needs if not (math.isnan(n) or plan.is_optional(rule))}


def _ceiling(rule: Rule) -> float:
    """A check at its widest may take somewhat longer than the rest, before it is switched off."""
    return 1.5 if rule.tolerance * _WIDENING > 1 else 1
