"""How often the 95% intervals of `calibrate` hold the truth, in simulation."""

import argparse
import json
import os
import re
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import expit

from antimode.stats.agreement import (
    Answers,
    corrected_rate,
    effective_counts,
    kappa_estimate,
    share_estimate,
)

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


def overlap(row):
    """The share of an answer's words that its context has. It is no measure of faithfulness."""
    context, answer = (re.findall(r"\w+", row[field].lower()) for field in ("context", "output"))
    return np.isin(answer, context).mean() if answer else 0.0


def begin_wow(datasets):
    """The word overlap of each answer in BEGIN, and whether people found it faithful."""
    lines = (Path(datasets) / "begin_wow/responses.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    faithful = [row["human_label"] == "Fully attributable" for row in rows]
    return np.array([*map(overlap, rows)]), np.array(faithful, float)


def worth_study(rng, runs, labelled, scores, truth):
    """The coverage, and the labels alone that are as good: by interval, and by squared error."""
    everyone = Answers((scores >= 0.5).astype(int), scores, np.ones(len(scores)))
    corrected, alone = [], []
    for _ in range(runs):
        drawn = rng.choice(len(scores), labelled, replace=False)
        sample = Answers(*(column[drawn] for column in everyone))
        corrected.append(corrected_rate(*effective_counts(sample, truth[drawn], everyone, 2)))
        alone.append(np.ptp(share_estimate(truth[drawn].sum(), labelled)[1:]))
    (value, low, high), rate = np.transpose(corrected), truth.mean()
    by_width = labelled * (np.mean(alone) / np.mean(high - low)) ** 2
    by_error = truth.var() * (1 - labelled / len(scores)) / np.mean((value - rate) ** 2)
    return float(np.mean((low <= rate) & (rate <= high))), by_width, by_error


def graded_judge(rng, rate, separation, power):
    """Scores whose two classes lie `separation` deviations apart, on a scale bent by `power`."""
    truth = (np.arange(2000) < 2000 * rate) * 1.0
    return expit(rng.normal(separation * (truth - 0.5))) ** power, truth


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
    graded = [
        worth_study(rng, runs, labelled, *graded_judge(rng, *judge))[0]
        for labelled, *judge in product((30, 100, 300), (0.1, 0.5, 0.8), (0, 2, 4), (1, 8))
    ]
    print(f"graded, {len(graded)} settings: least {min(graded):.1%}, mean {np.mean(graded):.1%}")
    if datasets := os.environ.get("ANTIMODE_DATASETS"):
        covered, by_width, by_error = worth_study(rng, 4 * runs, 100, *begin_wow(datasets))
        print(
            f"BEGIN: covers {covered:.1%}, worth {by_width:.0f} by width, {by_error:.0f} by error"
        )
    kappas = [
        kappa_study(rng, runs, *setting) for setting in product(LABELLED[2:], RATES[2:7], JUDGES)
    ]
    print(f"kappa, {len(kappas)} settings: least {min(kappas):.1%}, mean {np.mean(kappas):.1%}")
    if min(*held, *graded) < TARGET:
        raise SystemExit(f"the pass rate's coverage is under {TARGET:.0%}")


if __name__ == "__main__":
    main()
