"""People's labels as evidence: the same bet as on a score, over matched answers of the two arms."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
import numpy as np

from antimode.events.slices import ALL
from antimode.guard.decision import Check, State
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.plan import WORSE_FROM, Plan, Rule
from antimode.stats import betting
from antimode.stats.arrays import Floats

SHARE_OF_ALPHA = 0.1
"""Where people label, their checks together get this share of the chance of a false halt."""


class ArmLabel(msgspec.Struct):
    """What people have said of one answer of a match."""

    criterion: str
    match: str
    """The same for two answers that were drawn together, one from each arm."""
    arm: int
    value: float | None
    """As a share of the range. None if it has only been skipped."""
    counts: bool = True
    """Neither of the match's units was in an earlier one."""


class LabelEvidence(msgspec.Struct):
    """For one criterion. Each array but the first is by arm."""

    differences: Floats
    """The histogram of canary minus baseline, over the matches that have both labels."""
    sums: Floats
    labelled: Floats
    skipped: Floats

    def check(self, plan: Plan, rule: Rule, is_awaited: bool) -> Check:
        """`is_awaited` says that this step must show a pass on what is required."""
        alpha = plan.settings.alpha * SHARE_OF_ALPHA / len(plan.label_rules)
        harms = self.differences[:: int(rule.worst_case)]
        count, margin = harms.sum(), rule.tolerance
        # Answers that people could not label must not count in the canary's favour.
        doubted = harms.copy()
        doubted[-1] += max(self.skipped[CANARY] - self.skipped[BASELINE], 0)
        harmful, safe = betting.Bets(harms[None]), betting.Bets(doubted[None, ::-1])
        fails, is_worse, passes = (
            float(np.exp(min(bets.log_e_values(bound)[0], 700)))
            for bets, bound in ((harmful, margin), (harmful, WORSE_FROM * margin), (safe, -margin))
        )
        state: State = "pass" if passes * plan.settings.alpha >= 1 else "open"
        if is_worse * alpha >= 1 and harms @ betting.POINTS > margin * count:
            state = "fail" if fails * alpha >= 1 else "worse"
        ends = (
            rule.worst_case * float(harmful.lower_bound(-np.log(alpha))[0]),
            -rule.worst_case * float(safe.lower_bound(-np.log(plan.settings.alpha))[0]),
        )
        baseline, canary = (self.sums / count).tolist() if count else (None, None)
        return Check(
            metric=rule.metric,
            slice=ALL,
            state=state,
            baseline=baseline,
            canary=canary,
            difference=float(np.diff(self.sums)[0] / count) if count else None,
            interval=(min(ends), max(ends)) if count else None,
            n_baseline=round(count),
            n_canary=round(count),
            tolerance=margin * rule.worst_case,
            ruled_out=margin * rule.worst_case if state == "pass" else None,
            lower_is_better=rule.worst_case > 0,
            blocking=rule.required and is_awaited and state != "pass",
            alpha=alpha,
            e_value=is_worse if state == "worse" else fails,
            threshold=1 / alpha,
            pass_e_value=passes,
        )


def label_evidence(plan: Plan, labels: Iterable[ArmLabel]) -> dict[str, LabelEvidence]:
    """By the name of each check on labels."""
    by_criterion: dict[str, list[ArmLabel]] = defaultdict(list)
    for label in labels:
        by_criterion[label.criterion].append(label)
    return {r.metric: _of(by_criterion[plan.scales[r.column].name]) for r in plan.label_rules}


def _of(labels: list[ArmLabel]) -> LabelEvidence:
    matches: dict[str, Floats] = defaultdict(lambda: np.full(2, np.nan))
    labelled, skipped = np.zeros((2, 2))
    for label in labels:
        labelled[label.arm] += label.value is not None
        if label.counts and label.value is None:
            skipped[label.arm] += 1
        elif label.counts:
            matches[label.match][label.arm] = label.value
    values = np.reshape([*matches.values()], (-1, 2))
    whole = values[~np.isnan(values).any(axis=1)]
    differences = betting.histogram(np.zeros(len(whole), int), np.diff(whole).ravel(), 1)[0]
    return LabelEvidence(differences, whole.sum(axis=0), labelled, skipped)
