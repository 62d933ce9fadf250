"""The stops for "the guard cannot see". They are rules, outside alpha, set to be rarely wrong."""

import math
from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from antimode.events.rules import is_rule
from antimode.guard.concern import Concern
from antimode.guard.health.routing import describes_answer
from antimode.guard.inference.counts import ArmCounts
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.intake.matching import Units
from antimode.guard.plan import Plan, subject_of
from antimode.guard.rollout import Rollout
from antimode.rubric.scored import COST, ERRORS, LATENCY
from antimode.schema import format_duration
from antimode.stats import betting
from antimode.stats.arrays import Floats
from antimode.stats.bounds import share_lower_bound, share_upper_bound

LOST_SHARE = 0.02
"""How many more of the canary's requests than of the baseline's may go unanswered or come late."""
_UNANSWERED, _SHORT, _EXCESS, _CROSSED = range(4)
_LEAST_ODDS, _MOST_ODDS = 0.97, 1.25
_CROSSING_SHARE = 0.1
_OUTSIDE_SHARE = 0.1
_SHOWN, _SUSPECTED = 1e-3, 0.4
"""The chance of a false stop by a bet, and of a passing delay to a promotion."""
_SHOWN_BY_COUNT, _SUSPECTED_BY_COUNT = 1e-4, 0.2
_OVERDUE_UNITS = 15
"""Units that should have come from an arm before none at all is more than chance."""
_UNITLESS = 50
_UNKNOWN_SHARE = 0.03
_LEAST_SILENCE = 5.0
_LOST = {
    "late": (
        "came too late to be evidence",
        "Look for slow requests, slow logging or a slow clock, or raise `guard.lateness`",
    ),
    "misdated": ("are dated before the start", "Check the clock and zone of their `time`"),
    "refused": ("were refused", "The reply to each request, or `/v1/status`, says why"),
    "id_reused": ("reuse an `id` with other content", "Give each request an id of its own"),
}


class TrafficHealth(msgspec.Struct):
    bets: betting.RestartingBets = msgspec.field(
        default_factory=lambda: betting.RestartingBets.opened(1, 4)
    )
    totals: Floats = msgspec.field(default_factory=lambda: np.zeros(4))
    """For each bet, the sum of the shares that its sentence quotes."""
    heard: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    last_heard: Floats = msgspec.field(default_factory=lambda: np.full(2, -np.inf))
    unheard: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    """By arm: the units since its last one, and in `overdue` how many should have been its."""
    overdue: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    expected: float = 0.0
    """The canary units that the declared weights promise, and in `variance` their variance."""
    variance: float = 0.0
    unanswered: int = 0
    """Pairs that the canary has no answer to."""
    units: int = 0
    paired_units: int = 0
    serves_returning: bool = False
    mirrored: Floats = msgspec.field(default_factory=lambda: np.zeros((1, 2)))
    """By slice: the paired units, and how many of them the canary left unanswered."""

    def watch(self, rollout: Rollout, members: Units, returning: bool) -> None:
        """A router may keep `returning` units on the baseline, so the weight promises none."""
        self.serves_returning |= returning and bool(members.answered[:, CANARY].any())
        if returning and self.heard[CANARY] and not (self.serves_returning or members.paired.any()):
            return
        weight = _declared_weights(rollout, members.began)
        mirror = rollout.spec.mirror or 1.0
        canary = members.answered[:, CANARY]
        # A canary that is still starting up has dropped nothing: until it speaks, it is silent.
        live = np.logical_or.accumulate(canary > 0) | (self.heard[CANARY] > 0)
        split = live & ~members.paired & ~np.isnan(weight) & (not returning)
        unanswered = (members.answered[:, BASELINE] - canary)[live & members.paired]
        crossed = members.crossed[~members.paired & (canary > 0) & (members.requests > 1)] * 1.0
        series = [
            unanswered,
            (_with_odds(weight, _LEAST_ODDS) - canary)[split],
            (canary - _with_odds(weight, _MOST_ODDS))[split],
            crossed,
        ]
        counts = np.array([len(values) for values in series])
        harms = betting.histogram(np.repeat(np.arange(4), counts), np.concatenate(series), 1, 4)
        margins = np.array([1 - mirror * (1 - LOST_SHARE), 0, 0, _CROSSING_SHARE])
        self.bets.settle(betting.winnings(harms, betting.log_returns(margins)), counts[None] * 1.0)
        self.totals += [unanswered.sum(), canary[split].sum(), canary[split].sum(), crossed.sum()]
        self.expected += float(weight[split].sum())
        self.variance += float(weight[split] @ (1 - weight[split]))

        for arm, declared in ((BASELINE, 1 - weight), (CANARY, weight)):
            unpaired_share = np.where(np.isnan(declared), self._usual_share(arm), declared)
            share = np.where(members.paired, mirror if arm == CANARY else 1.0, unpaired_share)
            spoke = np.flatnonzero(members.answered[:, arm])
            if len(spoke):
                self.last_heard[arm] = max(self.last_heard[arm], members.began[spoke[-1]])
                self.unheard[arm] = self.overdue[arm] = 0
                share = share[spoke[-1] + 1 :]
            self.heard[arm] += len(spoke)
            self.unheard[arm] += len(share)
            self.overdue[arm] += share.sum()
        self.unanswered += int(members.unanswered()[CANARY])
        self.units += len(members.began)
        self.paired_units += int(members.paired.sum())

    def watch_later_pairs(self, members: Units) -> None:
        """Only where the canary is asked them all: a `mirror` that is drawn by unit is no loss."""
        unanswered = -np.diff(members.answered[members.paired]).ravel()
        harms = betting.histogram(np.zeros(len(unanswered), np.int64), unanswered, 1, 4)
        won = betting.winnings(harms, betting.log_returns(np.full(4, LOST_SHARE)))
        self.bets.settle(won, harms.sum(axis=-1))
        self.totals[_UNANSWERED] += unanswered.sum()

    def _usual_share(self, arm: int) -> float:
        if not self.heard[arm]:
            return _UNKNOWN_SHARE
        return share_lower_bound(self.heard[arm], self.units - self.unheard[arm], 0.01)

    def concerns(self, rollout: Rollout, frontier: float) -> Iterator[Concern]:
        spec, settings = rollout.spec, rollout.plan.settings
        names = spec.baseline, spec.canary
        patience = settings.silence or max(5 * settings.lateness, _LEAST_SILENCE)
        for arm in (CANARY, BASELINE):
            if self.overdue[arm] >= _OVERDUE_UNITS:
                since = max(
                    self.last_heard[arm],
                    rollout.step_started if rollout.spec.has_shadow else rollout.started,
                )
                yield Concern(
                    f"silent:{arm}:{self.heard[arm]:.0f}",
                    f"{names[arm]} is silent: {names[1 - arm]} has served {self.unheard[arm]:,.0f} "
                    f"units since it last sent an event. Check that {names[arm]} is up, gets "
                    "traffic and reports under that variant name",
                    shown=frontier - since >= patience,
                    waivable=False,
                )
        wealth = self.bets.total()[0]
        suspected = wealth >= -math.log(_SUSPECTED)
        # Dropping hard requests makes a canary pass sooner than any bet can show the shortfall.
        shortfall = self.expected - self.totals[_SHORT]
        suspected[_SHORT] |= shortfall > max((1 - _LEAST_ODDS) * self.variance, self.variance**0.5)
        for bet in np.flatnonzero(suspected).tolist():
            out_of = self.expected if bet in (_SHORT, _EXCESS) else self.bets.seen[0, bet]
            cause, sentence = _describe(rollout, bet, self.totals[bet] / max(out_of, 1))
            yield Concern(cause, sentence, shown=bool(wealth[bet] >= -math.log(_SHOWN)))


def _describe(rollout: Rollout, bet: int, share: float) -> tuple[str, str]:
    spec = rollout.spec
    if bet == _UNANSWERED:
        return "unanswered", (
            f"{spec.canary} leaves pairs unanswered ({share:.1%} of those that {spec.baseline} "
            f"answered so far, where the declared mirror allows {1 - (spec.mirror or 1):.0%}). "
            "Look for dropped or hanging requests, or declare the true `mirror`"
        )
    if bet == _CROSSED:
        return "not_sticky", (
            f"routing is not sticky: {share:.0%} of the units that began on {spec.canary} and "
            f"went on were also served by {spec.baseline}. Keep each unit on one arm"
        )
    return f"split:{len(rollout.weights)}", (
        f"{spec.canary} reports {'fewer' if bet == _SHORT else 'more'} units than the declared "
        f"weight promises ({share:.0%} of them, since the start). Check the router and look for "
        "dropped requests, or declare the true weight"
    )


def _declared_weights(rollout: Rollout, began: Floats) -> Floats:
    """Each unit's declared weight. NaN where none is, or while the router may be catching up."""
    since, weight = np.array(rollout.weights, dtype=float).T
    current = np.maximum(np.searchsorted(since, began, side="right") - 1, 0)
    caught_up = began >= since[current] + rollout.plan.settings.lateness * (current > 0)
    return np.where(caught_up, weight[current], np.nan)


def _with_odds(share: Floats, factor: float) -> Floats:
    return share * factor / (share * factor + 1 - share)


def lost_concerns(
    names: tuple[str, str], lost: Mapping[str, Floats], events: Floats, counts: ArmCounts
) -> Iterator[Concern]:
    """Events that one arm loses leave its survivors to be judged. `lost` is by cause and arm."""
    trials = _independent(events, counts)
    for cause, (what, advice) in _LOST.items():
        if cause not in lost or not lost[cause].any() or not events.all():
            continue
        shares = lost[cause] / events
        # A backfill of the baseline's past is dated before the start, and hides nothing.
        for arm in (CANARY,) if cause == "misdated" else (CANARY, BASELINE):
            if _exceeds(shares, trials, arm, LOST_SHARE, _SUSPECTED_BY_COUNT):
                yield Concern(
                    f"{cause}:{arm}",
                    f"{shares[arm]:.1%} of the events of {names[arm]} {what}, against "
                    f"{shares[1 - arm]:.1%} for {names[1 - arm]}. {advice}",
                    shown=_exceeds(shares, trials, arm, LOST_SHARE, _SHOWN_BY_COUNT),
                )


def field_concerns(plan: Plan, names: tuple[str, str], counts: ArmCounts) -> Iterator[Concern]:
    """Fields that one arm reports and the other does not, or for latency and cost, much less."""
    events = counts.reported[0, :, ERRORS]
    if not events.all():
        return
    trials = _independent(events, counts)
    answered = np.maximum(trials * (1 - counts.errors / events), 1)
    checked = {rule.column: subject_of(rule.metric) for rule in plan.rules}
    checked |= {column: plan.scales[column].name for column in plan.gates}
    # A criterion that waits has been counted over fewer events than the rest.
    due = {s.name: counts.applies[0, :, c] for c, s in enumerate(plan.scales) if s.wait}
    fields = [
        (name, counts.reported[0, :, c], c in (LATENCY, COST))
        for c, name in checked.items()
        if c < 0
        or not (c in plan.feedback or (counts.mostly_lacks(c) and counts.reported[0, BASELINE, c]))
    ]
    # A rule, such as output_chars>2000, may well hold in one arm alone.
    # So may what the baseline says of only some answers, such as the type of an error.
    some = (counts.sliced[BASELINE] > 0) & (2 * counts.sliced[BASELINE] < events[BASELINE])
    attributes = [
        (d, name)
        for d, name in enumerate(plan.dimensions)
        if not (is_rule(name) or (some[d] and describes_answer(name)))
    ]
    fields += [(name, counts.sliced[:, d], False) for d, name in attributes]
    for name, reported, partly in fields:
        # A request that failed need not have a latency or a cost.
        shares = np.minimum(
            reported / (np.maximum(events - counts.errors, 1) if partly else events), 1
        )
        full = int(shares.argmax())
        expected = shares[full] * (answered if partly else trials).min()
        absent = reported[1 - full] == 0 and expected >= _OVERDUE_UNITS
        if absent or (partly and _exceeds(shares, answered, full, LOST_SHARE, _SUSPECTED_BY_COUNT)):
            hint = ", and give each model a price" * (name == "cost")
            quoted = reported / np.maximum(due[name], 1) if name in due else shares
            yield Concern(
                f"one_arm:{name}",
                f"{name} is reported for {quoted[full]:.0%} of the events of {names[full]} but "
                f"{quoted[1 - full]:.0%} of those of {names[1 - full]}, so the two cannot be "
                f"compared. Make both arms report it{hint}",
                shown=bool(absent or _exceeds(shares, answered, full, LOST_SHARE, _SHOWN_BY_COUNT)),
            )


def unit_concerns(names: tuple[str, str], with_unit: Floats) -> Iterator[Concern]:
    """One arm's conversations would be compared with the other's single requests."""
    for arm, (without, given) in enumerate(with_unit.tolist()):
        others_without, others_given = with_unit[1 - arm]
        if not given and min(without, others_given - others_without) >= _UNITLESS:
            yield Concern(
                "one_arm:unit",
                f"`unit` is reported by {names[1 - arm]} but not by {names[arm]}, so the two "
                "cannot be compared. Make both arms report it",
            )


def complaint_concerns(plan: Plan, counts: ArmCounts) -> Iterator[Concern]:
    """Where users speak up only to complain, the mean is level and the number of them is not."""
    events = counts.reported[0, :, ERRORS]
    for rule in plan.rules if events.all() else ():
        if rule.kind == "low" and rule.column in plan.feedback:
            low, given = counts.low[0, :, rule.column], counts.reported[0, :, rule.column]
            shares, trials = np.minimum(low / events, 1), _independent(events, counts)
            if 2 * low[CANARY] > given[CANARY] and _exceeds(
                shares, trials, CANARY, rule.tolerance, _SHOWN_BY_COUNT
            ):
                name = subject_of(rule.metric)
                yield Concern(
                    f"complaints:{name}",
                    f"{shares[CANARY]:.1%} of its answers drew bad feedback on {name}, against "
                    f"{shares[BASELINE]:.1%} of the baseline's",
                    blind=False,
                )


def range_concerns(plan: Plan, ranged: Floats) -> Iterator[Concern]:
    """Under a wrong `range`, only the few scores that happen to fit it would be compared."""
    for scale, (given, outside) in zip(plan.scales, ranged.tolist(), strict=True):
        if outside > _OUTSIDE_SHARE * given:
            yield Concern(
                f"range:{scale.name}",
                f"{outside / given:.0%} of the scores for {scale.name} are outside its range of "
                f"{scale.low:g} to {scale.high:g}. Correct its `range`",
                shown=outside >= _OVERDUE_UNITS,
            )


def deadline_concerns(rollout: Rollout, now: float) -> Iterator[Concern]:
    if rollout.deadline is not None and now >= rollout.deadline:
        allowed = format_duration(rollout.deadline - rollout.started)
        yield Concern(
            "deadline",
            f"the deadline of {allowed} has passed without a decision. "
            "Resume to keep gathering evidence",
        )


def _independent(events: Floats, counts: ArmCounts) -> Floats:
    """Events scaled down to units, since the events of one unit tend to go the same way."""
    counted = counts.reported[0, :, ERRORS]
    trials: Floats = events * (counts.units[0].sum() + 1) / (counted.sum() + 1)
    return trials


def _exceeds(shares: Floats, trials: Floats, arm: int, margin: float, alpha: float) -> bool:
    hits, other = shares * trials, 1 - arm
    return bool(
        shares[arm] - shares[other] > margin
        and share_lower_bound(hits[arm], trials[arm], alpha)
        > share_upper_bound(hits[other], trials[other], alpha) + margin
    )
