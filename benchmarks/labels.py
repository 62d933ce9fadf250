"""What people's labels catch, and how often they raise a false alarm. All labels are simulated."""

import argparse

import numpy as np

from antimode import Config
from antimode.guard.inference.labels import ArmLabel, label_evidence
from antimode.monitor.agreement import MOST_LABELS, labels_since_fall
from tests.review.support import answers, label, play, rows, staged

CRITERIA = {name: {"type": "provided"} for name in ("faithful", "helpful", "polite")}
PLAN = Config.parse({"rubric": CRITERIA, "examples": {}, "review": {}}).plan
A_MONTH = 30 * 50


def labels_to_halt(rng, wrong, most, every=10):
    """Each arm's answers are `wrong` so often. Labels come in any order. Infinite if it runs on."""
    labels = [
        ArmLabel("faithful", str(match), arm, float(rng.random() >= wrong[arm]))
        for match in range(most // 2)
        for arm in (0, 1)
    ]
    labels = [labels[at] for at in np.argsort(np.arange(most) + rng.exponential(10, most))]
    rule = PLAN.label_rules[0]
    for count in range(every, most + 1, every):
        if label_evidence(PLAN, labels[:count])[rule.metric].check(PLAN, rule, False).halts:
            return count
    return np.inf


def labels_to_alert(rng, before, after, rates):
    """How many labels after the change raise the alert. Infinite if none does."""
    agrees = (rng.random(before + after) < np.repeat(rates, [before, after])) * 1.0
    # Agreement can only have fallen with a label that disagrees.
    for count in np.flatnonzero(agrees[before:] == 0) + 1:
        if labels_since_fall(agrees[: before + count][-MOST_LABELS:]):
            return count
    return np.inf


def live_rate_covers(seed):
    """Through the service: quality and traffic swing, and labels come in uneven sittings."""
    with staged(per_day=200) as stage:
        draw, right = stage.draw, []
        draw.seed(seed)
        for _ in range(6):
            events = answers(draw, draw.randint(50, 500), wrong=draw.uniform(0.05, 0.6), agrees=0.8)
            right += [event["output"].startswith("right") for event in events]
            play(stage, events, 300)
            label(stage.api, draw.choice([0, 5, 30]))
        label(stage.api, 20)
        low, high = rows(stage.api)["all"]["corrected_pass_rate"]["interval"]
        return low <= np.mean(right) <= high


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs, rng = parser.parse_args().runs, np.random.default_rng(0)

    def report(name, run):
        counts = np.array([run() for _ in range(runs)])
        print(f"{name}: {np.isfinite(counts).mean():.1%}, median {np.median(counts):g}", flush=True)

    report("45% wrong against 10%, halted in 300", lambda: labels_to_halt(rng, (0.1, 0.45), 300))
    for wrong in (0.1, 0.5):
        report(
            f"both {wrong:.0%} wrong, halted in 1,500",
            lambda wrong=wrong: labels_to_halt(rng, (wrong, wrong), A_MONTH, 50),
        )
    for before in (100, 200, 1000):
        report(
            f"90% to 65% after {before} labels, alert in 150",
            lambda before=before: labels_to_alert(rng, before, 150, (0.9, 0.65)),
        )
    for rate in (0.9, 0.75):
        report(
            f"steady at {rate:.0%}, alert in a month",
            lambda rate=rate: labels_to_alert(rng, 0, A_MONTH, (rate, rate)),
        )
    covered = [live_rate_covers(seed) for seed in range(runs // 10)]
    print(f"the live corrected rate covers in {sum(covered)} of {len(covered)}")


if __name__ == "__main__":
    main()
