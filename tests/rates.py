"""Checks on how often something happens, with as many runs as it takes to tell."""

import math

_ODDS = 20
_MOST_RUNS = 2000


def is_at_most(rate, happens):
    """Wald's sequential test of `rate` against three times as much. `happens(run)` is seeded.

    It is true at three times the rate, and false at the rate itself, in under 1 test in 20.
    """
    worse, evidence = 3 * rate, 0.0
    for run in range(_MOST_RUNS):
        evidence += math.log(worse / rate if happens(run) else (1 - worse) / (1 - rate))
        if abs(evidence) >= math.log(_ODDS):
            break
    return evidence < 0
