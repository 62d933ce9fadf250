"""How often the 95% intervals of `calibrate` hold the truth, in simulation."""

import argparse
from collections import Counter
from itertools import product

import numpy as np

from antimode.stats.agreement import corrected_rate, kappa_estimate, share_estimate

LABELLED = 5, 10, 20, 50, 100, 300
UNLABELLED = 0, 100, 5000
RATES = 0.005, 0.02, 0.1, 0.3, 0.5, 0.8, 0.95, 0.99
JUDGES = (0.5, 0.5), (0.8, 0.7), (0.95, 0.95), (1.0, 0.3), (0.9, 1.0), (1.0, 1.0)
"""The share that each gets right, of true passes and of true failures."""
UNSCORED = 0.0, 0.1
"""Of true failures, so that what is missing is not missing at random."""
TARGET = 0.93


def chances(rate, judge, unscored=0.0):
    """By the truth (fail, pass), then by what the judge says (fail, pass, nothing)."""
    on_pass, on_fail = judge
    failures = [on_fail * (1 - unscored), (1 - on_fail) * (1 - unscored), unscored]
    return np.array([failures, [1 - on_pass, on_pass, 0]]) * [[1 - rate], [rate]]


def pass_rate_study(rng, runs, labelled, unlabelled, rate, judge, unscored=0.0):
    """The coverage and the mean width."""
    cells = chances(rate, judge, unscored)
    tables = rng.multinomial(labelled, cells.ravel(), runs).reshape(runs, 2, 3) * 1.0
    others = rng.multinomial(unlabelled, cells.sum(axis=0), runs)
    _, low, high = np.transpose(
        [
            corrected_rate(table[1], table.sum(axis=0), table.sum(axis=0) + rest)
            for table, rest in zip(tables, others, strict=True)
        ]
    )
    return float(np.mean((low <= rate) & (rate <= high))), float(np.mean(high - low))


def kappa_study(rng, runs, labelled, rate, judge):
    """The coverage, over the runs in which kappa is defined."""
    cells = chances(rate, judge)[:, :2]
    chance = cells.sum(axis=0) @ cells.sum(axis=1)
    truth = (cells.trace() - chance) / (1 - chance)
    held = Counter()
    for table, times in Counter(map(tuple, rng.multinomial(labelled, cells.ravel(), runs))).items():
        if estimate := kappa_estimate(np.reshape(table, (2, 2)) * 1.0):
            held[bool(estimate.low - 1e-9 <= truth <= estimate.high + 1e-9)] += times
    return held[True] / held.total()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs, rng = parser.parse_args().runs, np.random.default_rng(0)
    settings = list(product(LABELLED, UNLABELLED, RATES, JUDGES, UNSCORED))
    held = [pass_rate_study(rng, runs, *setting)[0] for setting in settings]
    print(f"pass rate, {len(held)} settings: least {min(held):.1%}, mean {np.mean(held):.1%}")
    alone = np.mean([np.ptp(share_estimate(k, 100)[1:]) for k in rng.binomial(100, 0.5, runs)])
    for judge in JUDGES:
        width = pass_rate_study(rng, runs, 100, 5000, 0.5, judge)[1]
        print(f"  judge {judge}, 100 labels of 5,100: {width / alone:.2f} of the labels' own width")
    kappas = [
        kappa_study(rng, runs, *setting) for setting in product(LABELLED[2:], RATES[2:7], JUDGES)
    ]
    print(f"kappa, {len(kappas)} settings: least {min(kappas):.1%}, mean {np.mean(kappas):.1%}")
    if min(held) < TARGET:
        raise SystemExit(f"the pass rate's coverage is under {TARGET:.0%}")


if __name__ == "__main__":
    main()
