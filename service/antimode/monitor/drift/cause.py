"""Which declared slice best explains a change, and whether it got worse or only got bigger."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from scipy.special import ndtri, ndtri_exp

from antimode.events.slices import ALL
from antimode.monitor.distribution import Distribution
from antimode.monitor.drift.detector import Tally, tally

Cause = Literal["slice_worse", "traffic_moved", "unlocated"]
_NOTHING = Tally(0.0, 0.0)
CLEAR_Z = 3.0
_ALPHA = 0.005  # of blaming any one slice for what befell them all
_MAX_NAMED = 5


class Explanation(NamedTuple):
    slice: str
    cause: Cause
    sentence: str


NOWHERE = Explanation(ALL, "unlocated", "No declared slice is clearly worse hit.")


def explain(
    window: Mapping[str, Distribution], reference: Mapping[str, Distribution], cut: int
) -> Explanation:
    """From one line's metric, by slice."""
    now, before = (
        {n: tally(seen, cut) for n, seen in side.items()} for side in (window, reference)
    )
    slices = [name for name in now if name != ALL and now[name].total]
    apart = {
        name: z
        for name in slices
        if name in before
        and now[name].z_over(before[name]) >= CLEAR_Z
        and (z := _apart_z(name, now, before)) >= -ndtri(_ALPHA / len(slices))
    }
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
    return NOWHERE


def _apart_together(
    slices: list[str], now: Mapping[str, Tally], before: Mapping[str, Tally]
) -> list[str]:
    """Values of one attribute that fell together, and so hide each other among the rest."""
    families: dict[str, list[str]] = defaultdict(list)
    for name in slices:
        if name in before:
            families[family(name)].append(name)
    for values in families.values():
        hit = sorted(name for name in values if now[name].z_over(before[name]) >= CLEAR_Z)
        if 1 < len(hit) < len(values):
            # The data chose this group, so every other one of its size counts as tried.
            log_alpha = math.log(_ALPHA / len(slices)) - math.log(math.comb(len(values), len(hit)))
            if _apart_z(hit[0], _joined(hit, now), _joined(hit, before)) >= -ndtri_exp(log_alpha):
                return hit
    return []


def _joined(names: list[str], tallies: Mapping[str, Tally]) -> dict[str, Tally]:
    """With those slices as one, under the first one's name."""
    bad, total, effects = zip(*(tallies[name] for name in names), strict=True)
    others = {name: seen for name, seen in tallies.items() if name not in names}
    return others | {names[0]: Tally(sum(bad), sum(total), max(effects))}


def has_suspect(
    window: Mapping[str, Distribution], reference: Mapping[str, Distribution], cut: int
) -> bool:
    """Whether one slice holds the change so far, while the rest has too few events to clear it."""
    whole, whole_before = tally(window[ALL], cut), tally(reference[ALL], cut)
    for name in window.keys() & reference.keys() - {ALL}:
        now, before = tally(window[name], cut), tally(reference[name], cut)
        rest, rest_before = whole.without(now), whole_before.without(before)
        growth, rest_growth = now.share - before.share, rest.share - rest_before.share
        if rest.total and growth > 3 * rest_growth and now.z_over(before) >= CLEAR_Z + 1:
            return True
    return False


def _apart_z(name: str, now: Mapping[str, Tally], before: Mapping[str, Tally]) -> float:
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
    # The rest is a mixture, and noisy. Its largest part is a cleaner witness to a common cause.
    siblings = [n for n in now if n != name and n in before and family(n) == family(name)]
    if largest := max(siblings, key=lambda n: now[n].total, default=None):
        shown = now[largest].z_over(before[largest]) >= CLEAR_Z
        growths += [now[largest].share - before[largest].share] * shown
    if growths[0] <= 2 * max(growths[1:]):
        return 0.0
    continuity = now[name].design_effect / now[name].total
    return (growths[0] - growths[1] - continuity) / math.sqrt(variance)


def family(name: str) -> str:
    """The same for the values of one attribute, which do not overlap. A rule may overlap any."""
    attribute = name.partition("=")[0]
    return name if " & " in name or attribute.endswith(("<", ">", "!")) else attribute


def _traffic_moved(
    slices: list[str], now: Mapping[str, Tally], before: Mapping[str, Tally]
) -> Explanation | None:
    """Would today's mix, at the reference's own rates, give most of the growth?"""
    attributes: dict[str, list[str]] = defaultdict(list)
    for name in slices:
        attributes[family(name)].append(name)
    whole, whole_before = now[ALL], before[ALL]

    def rate(name: str) -> float:
        return (before[name] if before.get(name, _NOTHING).total else now[name]).share

    def weights(name: str) -> tuple[float, float]:
        return before.get(name, _NOTHING).total / whole_before.total, now[name].total / whole.total

    def expected(names: list[str]) -> float:
        rest, rest_before = whole, whole_before
        for name in names:
            rest, rest_before = (
                rest.without(now[name]),
                rest_before.without(before.get(name, _NOTHING)),
            )
        bad = sum(now[name].total * rate(name) for name in names) + rest.total * rest_before.share
        return bad / whole.total

    names = max(attributes.values(), key=expected, default=[])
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
