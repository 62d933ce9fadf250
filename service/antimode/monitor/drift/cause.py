"""Which declared slice best explains a change, and whether it got worse or only got bigger."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri, ndtri_exp

from antimode.events.slices import ALL
from antimode.monitor.distribution import Distribution
from antimode.monitor.drift.detector import Proportion, tally, worst_first
from antimode.stats.arrays import Floats
from antimode.stats.shape import MIN_EVENTS

Cause = Literal["slice_worse", "traffic_moved", "unlocated"]
CLEAR_Z = 3.0
_GENERAL_Z = 2.0
"""Naming the wrong slice misleads more than naming none, so a general fall needs less evidence."""
_ALPHA = 0.005
"""The chance of blaming any one slice for a fall in all of them."""
_MAX_NAMED = 5


class Explanation(NamedTuple):
    slice: str
    cause: Cause
    sentence: str


NOWHERE = Explanation(ALL, "unlocated", "No declared slice is clearly worse hit.")
NOT_YET = Explanation(ALL, "unlocated", "No declared slice is clearly worse hit so far.")
"""One slice holds the change, but the rest has too few events to be cleared."""


def explain(
    window: Mapping[str, Distribution], reference: Mapping[str, Distribution], cut: int
) -> Explanation:
    """From one line's metric, by slice."""
    now, before = (
        {n: tally(seen, cut) for n, seen in side.items()} for side in (window, reference)
    )
    slices = [name for name in now if name != ALL and now[name].total]
    suspects = {
        name: z
        for name in slices
        if name in before
        and now[name].z_over(before[name]) >= CLEAR_Z
        and (z := _apart_z(name, now, before)) > 0
        and not is_general(name, window, reference, cut)
    }
    apart = {name: z for name, z in suspects.items() if z >= -ndtri(_ALPHA / len(slices))}
    moved = now[ALL].z_over(before[ALL]) >= CLEAR_Z and _traffic_moved(slices, now, before)
    # A move of one attribute makes the values of another look worse, but never its own.
    if moved:
        apart = {name: z for name, z in apart.items() if family(name) == family(moved.slice)}
    if apart:
        best = max(apart, key=apart.__getitem__)
        return Explanation(best, "slice_worse", "That slice itself got worse.")
    if moved:
        return moved
    if several := _apart_together(slices, now, before):
        more = len(several) - _MAX_NAMED
        names = ", ".join(several[:_MAX_NAMED]) + f" and {more} more" * (more > 0)
        return Explanation(ALL, "unlocated", f"These slices were hit hardest: {names}.")
    is_close = any(now[name].z_over(before[name]) >= CLEAR_Z + 1 for name in suspects)
    return NOT_YET if is_close else NOWHERE


def _apart_together(
    slices: list[str], now: Mapping[str, Proportion], before: Mapping[str, Proportion]
) -> list[str]:
    """Values of one attribute that fell together, and so hide each other among the rest."""
    for values in families(name for name in slices if name in before).values():
        hit = sorted(name for name in values if now[name].z_over(before[name]) >= CLEAR_Z)
        if 1 < len(hit) < len(values):
            # The group was picked from the data, so correct for every group of its size.
            log_alpha = math.log(_ALPHA / len(slices)) - math.log(math.comb(len(values), len(hit)))
            if _apart_z(hit[0], _joined(hit, now), _joined(hit, before)) >= -ndtri_exp(log_alpha):
                return hit
    return []


def _joined(names: list[str], tallies: Mapping[str, Proportion]) -> dict[str, Proportion]:
    """With those slices as one, under the first one's name."""
    others = {name: seen for name, seen in tallies.items() if name not in names}
    return others | {names[0]: reduce(Proportion.plus, (tallies[name] for name in names))}


def is_general(
    name: str, window: Mapping[str, Distribution], reference: Mapping[str, Distribution], cut: int
) -> bool:
    """Whether the attribute's other values fell too: by the same factor, or at least half as far.

    When all fall alike, the one nearest to a cut crosses it most. So a fall is also measured
    without a cut, as Agresti's generalized odds ratio: pairs of events that got worse, to those
    that got better. The worst of several others cannot decide, as it may have a fault of its own.
    """
    names = families(n for n in window if n in reference)[family(name)]
    sides = [(window[n], reference[n]) for n in names if n != name]
    sides.append((without(window, names), without(reference, names)))
    sides, own = [s for s in sides if s[0].n and s[1].n], (window[name], reference[name])
    factor = max(tally(own[0], cut).share / max(tally(own[1], cut).share, 1e-9), 1)
    shares = [(tally(now, cut), tally(before, cut).share) for now, before in sides]
    alike = sorted(seen.log_ratio(factor * usual, usual) for seen, usual in shares)
    is_ample = sum(seen.total for seen, _ in shares) >= MIN_EVENTS
    if is_ample and sum(alike) > _GENERAL_Z**2 / 2 and sum(alike[:-1]) >= 0:
        return True
    others = sorted((_pairs(*side) for side in sides), key=_log_odds)
    rest = sum(others[:-1] or others, np.zeros(2))
    return _z(rest) > _GENERAL_Z and 2 * _log_odds(rest) > _log_odds(_pairs(*own))


def unlikeness(now: Distribution, before: Distribution) -> float:
    """How far apart the two lie, either way, as a squared number of standard deviations."""
    return _z(_pairs(now, before)) ** 2


def _pairs(now: Distribution, before: Distribution) -> Floats:
    """How many independent events are worse than a random earlier one, and how many better."""
    counts, chances = worst_first(now), worst_first(before) / max(before.n, 1)
    events = counts / max(now.design_effect, before.design_effect) / (1 + now.n / max(before.n, 1))
    return np.array([events @ (1 - chances.cumsum()), events @ (chances.cumsum() - chances)]).clip(
        0
    )


def _z(pairs: Floats) -> float:
    return float(pairs[0] - pairs[1]) / math.sqrt(max(pairs.mean(), 1e-9))


def _log_odds(pairs: Floats) -> float:
    return math.log((pairs[0] + 0.5) / (pairs[1] + 0.5))


def _apart_z(name: str, now: Mapping[str, Proportion], before: Mapping[str, Proportion]) -> float:
    """How surely the slice's bad share grew by more than twice that of the rest."""
    rest = (now[ALL].without(now[name]), before[ALL].without(before[name]))
    common = now[ALL].share - before[ALL].share
    growths, variance = [], 0.0
    for seen, usual in ((now[name], before[name]), rest):
        if not (seen.total and usual.total):
            return 0.0
        growths.append(seen.share - usual.share)
        # The variance as if every slice had changed alike.
        expected = min(max(usual.share + common, 1 / now[ALL].total), 0.5)
        effect = max(seen.design_effect, usual.design_effect)
        variance += effect * (
            expected * (1 - expected) / seen.total + usual.share * (1 - usual.share) / usual.total
        )
    if growths[0] <= 2 * growths[1]:
        return 0.0
    continuity = now[name].design_effect / now[name].total
    return (growths[0] - growths[1] - continuity) / math.sqrt(variance)


def family(name: str) -> str:
    """The same for the values of one attribute, which do not overlap. A rule may overlap any."""
    attribute = name.partition("=")[0]
    return name if " & " in name or attribute.endswith(("<", ">", "!")) else attribute


def families(names: Iterable[str]) -> dict[str, list[str]]:
    """Slices by their family, without that of all traffic."""
    grouped: dict[str, list[str]] = {}
    for name in names:
        if name != ALL:
            grouped.setdefault(family(name), []).append(name)
    return grouped


def without(slices: Mapping[str, Distribution], names: Iterable[str]) -> Distribution:
    """All traffic but these slices of one family."""
    rest = slices[ALL].counts - sum(slices[name].counts for name in names if name in slices)
    return slices[ALL].with_counts(rest.clip(0))


def _traffic_moved(
    slices: list[str], now: Mapping[str, Proportion], before: Mapping[str, Proportion]
) -> Explanation | None:
    """Would today's mix, at the reference's own rates, give most of the growth?"""
    whole, whole_before, before = now[ALL], before[ALL], defaultdict(Proportion, before)

    def rate(name: str) -> float:
        return (before[name] if before[name].total else now[name]).share

    def weights(name: str) -> tuple[float, float]:
        return before[name].total / whole_before.total, now[name].total / whole.total

    def expected(names: list[str]) -> float:
        rest, rest_before = whole, whole_before
        for name in names:
            rest, rest_before = rest.without(now[name]), rest_before.without(before[name])
        bad = sum(now[name].total * rate(name) for name in names) + rest.total * rest_before.share
        return bad / whole.total

    names = max(families(slices).values(), key=expected, default=[])
    if not names or expected(names) < (whole.share + whole_before.share) / 2:
        return None
    top = max(names, key=lambda n: (weights(n)[1] - weights(n)[0]) * (rate(n) - whole_before.share))
    was, has = weights(top)
    if was and has > was:
        move = f"Traffic moved toward {top}, which was always worse"
    elif was:
        move = f"Traffic moved away from {top}, which was always better"
    elif rate(top) > whole_before.share and now[top].z_over(whole.without(now[top])) >= CLEAR_Z:
        move = f"Traffic moved toward {top}, which is new and worse than the rest"
    else:
        return None
    return Explanation(top, "traffic_moved", f"{move}: from {was:.0%} to {has:.0%} of events.")
