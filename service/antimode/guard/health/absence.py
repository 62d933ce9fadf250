"""What should have come, and has not come at all: an arm, a criterion's scores, or a field."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from antimode.events.rules import is_rule
from antimode.guard.cause import Cause, Kind, Objection
from antimode.guard.health.gates import READ_LATE, SCORED, UNREAD, GateRecord
from antimode.guard.health.missing import LOST_SHARE
from antimode.guard.health.sentences import unreported
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.intake.arrivals import Rows
from antimode.guard.plan import Plan
from antimode.guard.rollout import Rollout
from antimode.rubric.score import SKIPPED
from antimode.rubric.scored import ERRORS
from antimode.stats.arrays import Flags, Floats
from antimode.stats.bounds import share_lower_bound

_OVERDUE = 15
"""Once this many should have come, none at all is more than chance, and stops the rollout."""
_OVERDUE_SCORES = 5
"""Once this many of a criterion's scores should have come in a row, their absence holds a step."""
_LAPSE_SECONDS = 600, 3600
"""The least and the most time after which a criterion is taken to apply no more."""
_UNKNOWN_SHARE = 0.03
"""An arm that has no declared weight and no event yet is taken to get this share of the units."""
_LEAST_SILENCE = 5.0
_DEPLOY_SECONDS = 86400
"""How long a rollout waits for its canary's first event, since it may start before the deploy."""
_OUTSIDE_SHARE = 0.1
_KEEP_UP = "Check that its judge or evaluator keeps up"
_RECORD = "Pass each model reply that the client warns of through `call.record`"
NOT_MIRRORED = "The client makes shadow calls only where `run` is given `mirror=True`"


class Gap(msgspec.Struct):
    """Chances for something to come, such as units that an arm could have served."""

    came: int = 0
    chances: int = 0
    since: int = 0
    """The chances since it last came."""
    overdue: float = 0.0
    """How often it was expected to come in those chances."""
    last: float = -np.inf
    latest_chance: float = -np.inf

    def watch(self, times: Floats, came: Flags, chance: Floats, unheard: float = 0.0) -> None:
        """Takes chances in order of time. For a NaN it uses the rate so far, or else `unheard`."""
        self.chances += len(came)
        self.latest_chance = float(times.max(initial=self.latest_chance))
        if len(at := np.flatnonzero(came)):
            self.came, self.last = self.came + len(at), max(self.last, float(times[at[-1]]))
            self.since, self.overdue, chance = 0, 0.0, chance[at[-1] + 1 :]
        self.since += len(chance)
        usual = share_lower_bound(self.came, self.chances - self.since, 0.01) or unheard
        self.overdue += float(np.nan_to_num(chance, nan=usual).sum())


class Absence(msgspec.Struct):
    arms: list[Gap] = msgspec.field(default_factory=lambda: [Gap(), Gap()])
    scores: dict[str, Gap] = {}

    def watch_arms(self, began: Floats, answered: Floats, chances: Floats) -> None:
        """`answered` and `chances` are by unit and arm."""
        for arm, gap in enumerate(self.arms):
            gap.watch(began, answered[:, arm] > 0, chances[:, arm], _UNKNOWN_SHARE)

    def watch_scores(self, plan: Plan, rows: Rows) -> None:
        rows = rows.take(np.argsort(rows.time, kind="stable"))
        for column in plan.always_scored:
            # A request that failed has nothing to score.
            due = (rows.values[:, column] != SKIPPED) & (rows.values[:, ERRORS] != 1)
            scored = np.isfinite(rows.values[due, column])
            gap = self.scores.setdefault(plan.scales[column].name, Gap())
            gap.watch(rows.time[due], scored, np.full(len(scored), np.nan))

    def objections(self, rollout: Rollout, frontier: float, ended: bool) -> Iterator[Objection]:
        """Units that began before `frontier` have settled. If `ended`, no deploy is awaited."""
        plan, names = rollout.plan, rollout.spec.arms
        began = rollout.step_started if rollout.spec.unsplit_steps else rollout.started
        patience = plan.settings.silence or max(5 * plan.settings.lateness, _LEAST_SILENCE)
        for arm in (CANARY, BASELINE):
            gap = self.arms[arm]
            # Only a controller knows that the canary has been deployed.
            is_awaited = arm == CANARY and not (
                gap.came or rollout.control or rollout.step or ended
            )
            if gap.overdue >= _OVERDUE and not (is_awaited and frontier - began < _DEPLOY_SECONDS):
                never_mirrored = rollout.in_shadow and arm == CANARY and not gap.came
                yield Objection(
                    Cause(Kind.SILENT, arm=arm, occasion=gap.came),
                    f"{names[arm]} is silent: {names[1 - arm]} has served {gap.since:,} units "
                    f"since it last sent an event. Check that {names[arm]} is up, gets traffic "
                    "and reports under that variant name"
                    + (f". {NOT_MIRRORED}" if never_mirrored else ""),
                    stops=frontier - max(gap.last, began) >= patience,
                )
        for name, gap in self.scores.items():
            # A criterion that no longer applies to anything could never show that it has recovered.
            apart = (gap.latest_chance - rollout.started) / max(gap.chances, 1)
            lapse = np.clip(_OVERDUE * apart, *_LAPSE_SECONDS) + max(plan.waits)
            applies = self.arms[CANARY].latest_chance - gap.latest_chance < lapse
            if gap.overdue >= _OVERDUE_SCORES and applies:
                sentence = f"{name} has no score for the last {gap.since:,} events"
                advice = "Check its scorer, judge or evaluator"
                yield Objection(Cause(Kind.UNSCORED, name), f"{sentence}. {advice}", stops=False)


def absent_fields(
    plan: Plan, arms: tuple[str, str], counts: ArmCounts, with_unit: Floats | None = None
) -> Iterator[Objection]:
    """Objects to each field that one arm reports and the other never does."""
    events = counts.reported[0, :, ERRORS]
    # A criterion that waits has been counted over fewer events than the rest.
    due = np.where(np.array(plan.column_waits) > 0, counts.applies[0], events[:, None])
    fields = [
        (name, counts.reported[0, :, column], due[:, column])
        for column, name in plan.subjects.items()
        if column in plan.always_scored
        and not (counts.mostly_lacks(column) and counts.reported[0, BASELINE, column])
    ]
    # A rule, such as input_chars>2000, may well hold in one arm alone.
    fields += [
        (name, counts.sliced[:, index], events)
        for index, name in enumerate(plan.dimensions)
        if not (is_rule(name) or plan.is_set_by_variant(name))
    ]
    # One arm's conversations would be compared with the other's single requests.
    if with_unit is not None and (with_unit[:, 1] > with_unit[:, 0]).any():
        fields.append(("unit", with_unit[:, 1], with_unit.sum(axis=1)))
    for name, reported, among in fields:
        shares, arm = reported / np.maximum(among, 1), int(reported.argmin())
        if not reported[arm] and shares.max() * min(*counts.units[0], events.min()) >= _OVERDUE:
            cause = Cause(Kind.UNREPORTED, name, arm=arm)
            yield Objection(cause, unreported(cause, 0, shares.max(), arms))


def ungated(plan: Plan, counts: ArmCounts, gates: Mapping[str, GateRecord]) -> Iterator[Objection]:
    """What a judge has yet to read, or a tool call that went unseen, may break a gate.

    That the baseline has as many such answers says nothing of the canary's.
    """
    for column in plan.gates:
        scale = plan.scales[column]
        ours = gates[scale.name].counts[CANARY]
        if scale.wait:
            due, advice = counts.answers(column)[CANARY], _KEEP_UP
        elif scale.reads_tool_calls:
            due, advice = ours[SCORED] + ours[UNREAD] - ours[READ_LATE], _RECORD
        else:
            continue
        unscored = due - ours[SCORED]
        if unscored > max(plan.tolerance_of("missing", column, LOST_SHARE) * due, 0):
            yield Objection(
                Cause(Kind.UNSCORED, scale.name),
                f"the hard gate {scale.name} has no score for {unscored:,.0f} of the canary's "
                f"{due:,.0f} answers. {advice}",
                stops=False,
            )


def unseen_tools(plan: Plan, due: Floats, lists_tools: bool) -> Iterator[Objection]:
    """Text alone does not show that no tool was called. `due` is the canary's, by column."""
    for column, scale in enumerate(plan.scales):
        if scale.reads_tool_calls and due[column] and not lists_tools:
            yield Objection(
                Cause(Kind.TOOLS_UNSEEN, scale.name),
                f"{scale.name} has never seen which tools the canary calls. Pass each model reply "
                "through `call.record(reply)`, or report `tool_calls`, as `[]` if there were none",
                stops=False,
            )


def out_of_range(plan: Plan, ranged: Floats) -> Iterator[Objection]:
    """Under a wrong `range`, only the few scores that happen to fit it would be compared."""
    for scale, (given, outside) in zip(plan.scales, ranged.tolist(), strict=True):
        if outside > _OUTSIDE_SHARE * given:
            yield Objection(
                Cause(Kind.OUT_OF_RANGE, scale.name),
                f"{outside / given:.0%} of the scores for {scale.name} are outside its range of "
                f"{scale.low:g} to {scale.high:g}. Correct its `range`",
                stops=outside >= _OVERDUE,
            )
