"""Alerts through an application's deploys, on seeded counts.

python -m benchmarks.deploys [falls] [shares] [others] [early] [tripled] [creep] [quiet] [limits]
"""

import math
import sys

import numpy as np
from scipy.signal import lfilter

from antimode.config import Config
from antimode.monitor.drift.history import DAY, HOUR
from antimode.schema import format_duration
from benchmarks.drift import table
from benchmarks.drift_traffic import (
    ERRORS,
    SCORE,
    Source,
    Stream,
    failures,
    is_night,
    passes,
    swing,
)

EVENTS, USUAL, BROKEN = 600, 0.03, 0.4
BESIDE = {("batch", "all"): Source(passes(0.7), 300)}
"""A weaker variant that serves other traffic all along."""


def serving(variant, fails=USUAL, events=EVENTS):
    return {(variant, "all"): Source(passes(1 - fails), events)}


def play(stream, sources, minutes):
    """By the minute around a change, and by the step in between, to save time."""
    while minutes > 0:
        by_step = minutes >= 30 and stream.now % stream.config.step == 0
        stream.run(sources, 0.25) if by_step else stream.run_minutes(sources, 1)
        minutes -= 15 if by_step else 1
    return stream


def deploy(stream, old, new, minutes, fails=USUAL, overlap=0, beside=None, events=EVENTS):
    """The traffic moves over evenly within `overlap` minutes."""
    for minute in range(overlap):
        share = (minute + 0.5) / overlap
        both = serving(old, events=events * (1 - share)) | serving(new, fails, events * share)
        stream.run_minutes(both | (beside or {}), 1)
    sources = serving(new, fails, events) | (beside or {})
    stream.run_minutes(sources, min(10, minutes - overlap))
    return play(stream, sources, minutes - overlap - 10)


def caught(stream, since, variant, previous):
    """Whether there is one alert within 15 minutes, naming the variant and its deploy; its wait."""
    alerts = stream.changes
    wait = alerts[0].time.timestamp() - since if alerts else math.inf
    named = [(alert.variant, alert.previous_variant) for alert in alerts] == [(variant, previous)]
    return named and 0 < wait <= 900, wait


def fall(lives, seed, last=None, **how):
    """Variants serve for so many minutes each, and then a bad one is deployed."""
    stream, names = Stream(seed), [f"v{n + 1}" for n in range(len(lives) + 1)]
    names[-1] = last or names[-1]
    play(stream, serving("v1") | how.get("beside", {}), lives[0] + seed % 60)
    for old, new, minutes in zip(names, names[1:], lives[1:], strict=False):
        deploy(stream, old, new, minutes, **how)
    since = stream.now
    deploy(stream, *names[-2:], 10, BROKEN, **how)
    stream.run_minutes(serving(names[-1], BROKEN) | how.get("beside", {}), 20)
    return caught(stream, since, names[-1], names[-2] if names[-1] != names[-2] else None)


def half_of_the_traffic(seed):
    stream = play(Stream(seed), serving("v1"), 600 + seed % 60)
    since = stream.now
    stream.run_minutes(serving("v1", events=300) | serving("v2", BROKEN, 300), 45)
    return caught(stream, since, "v2", "v1")


def after_a_gap(seed, minutes=90):
    stream = play(play(Stream(seed), serving("v1"), 600 + seed % 60), {}, minutes)
    since = stream.now
    stream.changes = [a for a in stream.run_minutes(serving("v2", BROKEN), 30).changes if a.metric]
    return caught(stream, since, "v2", "v1")


FALLS = {
    "One name": lambda seed: fall([720], seed, last="v1"),
    "A deploy every 6 hours": lambda seed: fall([360] * 3, seed),
    "Every 3 hours": lambda seed: fall([180] * 5, seed),
    "20 a day": lambda seed: fall([72] * 12, seed),
    "v1 for 10 hours, a good v2 for 2, then a bad v3": lambda seed: fall([600, 120], seed),
    "20 a day, each rolled out over 10 minutes": lambda seed: fall([72] * 12, seed, overlap=10),
    "20 a day, beside a weaker variant": lambda seed: fall([72] * 12, seed, beside=BESIDE),
    "Back to an earlier variant, which is now bad": lambda seed: fall([600, 120], seed, last="v1"),
    "After 90 minutes without traffic": after_a_gap,
    "A bad variant takes half of the traffic": half_of_the_traffic,
}


LANGUAGES = "language=en", "language=de"


def shape_of(name, seed):
    """Traffic at each time, as a multiple of its usual rate."""
    noise = np.random.default_rng([seed, 1]).normal(size=1000)
    drift = lfilter([0.08], [1, -0.9], noise)
    return {
        "even": lambda _: 1,
        "swings": lambda time: 1 + 0.5 * swing(time),
        "two peaks": lambda time: 1 + 0.5 * swing(time) + 0.3 * swing(time + 5000, DAY / 2),
        "bursts": lambda time: math.exp(0.25 * noise[int(time // 900)]),
        "wanders": lambda time: math.exp(drift[int(time // 900)]) * (1 + 0.5 * swing(time)),
        "quiet nights": lambda time: 0.2 if is_night(time) else 1,
    }[name]


def sharing(variant, events, fails=USUAL, slices=("all",), shape=lambda _: 1):
    def rate(time):
        return events * shape(time) / len(slices)

    return {(variant, name): Source(passes(1 - fails), rate) for name in slices}


def small_share(
    seed, share, fails=BROKEN, is_added=False, hours=4, events=EVENTS, traffic="even", **slices
):
    """Seconds until a new variant beside the old one is named. It takes its share, or adds it."""
    how = {"shape": shape_of(traffic, seed), **slices}
    alone, stream = sharing("v1", events, **how), Stream(seed)
    for _ in range(4 * (24 + seed % 24)):
        stream.advance(alone, np.array([HOUR / 4]))
    since = stream.run(alone, 1 + seed // 24 % 4 / 4).now
    both = alone if is_added else sharing("v1", events * (1 - share), **how)
    # Another service may keep the same hours, or none.
    both = both | sharing("v2", events * share, fails, **(slices if is_added and seed % 2 else how))
    while stream.now < since + hours * HOUR:
        if stream.run(both, 0.25).changes:
            return stream.now - since if stream.changes[0].variant == "v2" else math.nan
    return math.inf


SLICED = {"slices": LANGUAGES, "traffic": "swings"}
SHARES = {
    "Takes 20%; slices": {"share": 0.2, **SLICED},
    "Takes 5%; slices": {"share": 0.05, **SLICED},
    "Takes 20%; no slices": {"share": 0.2},
    "Takes 5%; no slices": {"share": 0.05},
    "Takes 5% of ten times the traffic; no slices": {"share": 0.05, "events": 10 * EVENTS},
    "Takes 20%; no slices, swinging traffic": {"share": 0.2, "traffic": "swings"},
    "Takes 20%, and is as good": {"share": 0.2, "fails": USUAL, **SLICED},
    "Adds 20%; the same slices": {"share": 0.2, "is_added": True, **SLICED},
}
SHAPES = "even", "swings", "two peaks", "bursts", "wanders", "quiet nights"
OTHERS = (0.2, EVENTS), (0.05, EVENTS), (0.7, EVENTS), (0.05, 20_000), (0.5, 60)
"""What another service adds, and to how many events an hour."""


def other_service_alerts(seed, traffic, share, events):
    return small_share(seed, share, is_added=True, events=events, traffic=traffic) != math.inf


def filed_under(seed, weakest, is_general=True):
    """The slices of the alerts that fire 100 minutes after failures triple."""

    def tenants(factor):
        fails = [weakest * factor if n == 1 else USUAL * factor**is_general for n in range(4)]
        return {("v", f"tenant={n}"): Source(passes(1 - fails[n]), 300 - 80 * n) for n in range(4)}

    stream = Stream(seed).fill(tenants(1), 10).run(tenants(1), 1).run_minutes(tenants(3), 100)
    return [alert.slice for alert in stream.alerting.state.firing]


def early_fault(seed, minutes):
    """The variant and the predecessor that are named when 10% fail from before a deploy on."""
    stream = Stream(seed).fill(serving("v1"), 10).run(serving("v1"), 1)
    stream.run_minutes(serving("v1"), seed % 15).run_minutes(serving("v1", 0.1), minutes)
    while not stream.changes and stream.now < DAY:
        stream.run_minutes(serving("v2", 0.1), 1)
    return [(alert.variant, alert.previous_variant) for alert in stream.changes[:1]]


def creep(seed, deploys):
    """Seconds until an alert, when each 72 minutes fail a little more: a point a day in all."""
    stream = Stream(seed)
    while not stream.changes and stream.now < 7 * DAY:
        number = int(stream.now // (72 * 60))
        play(stream, serving(f"v{number * deploys}", USUAL + 0.01 * number / 20), 72)
    return stream.changes[0].time.timestamp() if stream.changes else math.inf


def harmless(seed, days, events=EVENTS, beside=None):
    """The messages that 20 deploys a day cause, under traffic that swings by half each day."""
    stream = Stream(seed)
    for number in range(20 * days):
        rate = events * (1 + 0.5 * swing(stream.now))
        old, new, overlap = f"v{max(number - 1, 0)}", f"v{number}", 5 * (number % 2)
        deploy(stream, old, new, 72, overlap=overlap, beside=beside, events=rate)
    return stream.changes


def limited(seed, errors, events, hours):
    """The alerts on a limit of 2% errors, from the first request on."""
    config = {"rubric": {SCORE.name: {"type": "provided"}}}
    limits = Config.parse(config | {"alerts": {"limits": {"errors": {"max": "2%"}}}}).alert_limits
    stream, sources = Stream(seed, limits=limits), {}
    sources["v", "all"] = Source(failures(errors), events, ERRORS)
    stream.run_minutes(sources, 30).run(sources, hours - 0.5)
    return [alert for alert in stream.changes if alert.kind == "limit"]


def _wait(waits, share=0.5):
    return format_duration(np.quantile(waits, share, method="higher"))


def main(parts):
    if "falls" in parts:
        rows = []
        for name, case in FALLS.items():
            right, waits = zip(*map(case, range(100)), strict=True)
            rows.append((name, f"{np.mean(right):.0%}", _wait(waits), _wait(waits, 0.95)))
        table(("", "Right", "Median wait", "95th percentile"), *rows)
    if "shares" in parts:
        rows = []
        for name, case in SHARES.items():
            waits = [w for seed in range(100) if math.isfinite(w := small_share(seed, **case))]
            rows.append((name, len(waits), _wait(waits) if waits else ""))
        table(("A new variant", "Runs that alert", "Median wait"), *rows)
    if "others" in parts:
        rows = [
            (shape, *(sum(other_service_alerts(s, shape, *o) for s in range(100)) for o in OTHERS))
            for shape in SHAPES
        ]
        table(("Runs that alert", *(f"{share:.0%} of {events}" for share, events in OTHERS)), *rows)
    if "tripled" in parts:
        rows = [
            (is_general, sum(filed_under(s, 0.25, is_general) == ["tenant=1"] for s in range(100)))
            for is_general in (True, False)
        ]
        table(("Everywhere", "Runs that end under the weakest slice"), *rows)
    if "early" in parts:
        named = {m: [early_fault(seed, m) for seed in range(100)] for m in (0, 20)}
        rows = [(minutes, own.count([("v2", "v1")])) for minutes, own in named.items()]
        table(("Minutes before the deploy", "Runs that blame it"), *rows)
    if "creep" in parts:
        waits = {n: [creep(seed, n) for seed in range(24)] for n in (False, True)}
        rows = [(("One name", "20 a day")[n], _wait(w), _wait(w, 0.95)) for n, w in waits.items()]
        table(("", "Median wait", "95th percentile"), *rows)
    if "quiet" in parts:
        kinds = [(600, None), (600, BESIDE), (20, None), (20_000, None)]
        rows = [
            (events, bool(beside), sum(len(harmless(s, 30, events, beside)) for s in range(2)))
            for events, beside in kinds
        ]
        table(("Events an hour", "Beside another", "Messages in two months"), *rows)
    if "limits" in parts:
        rows = []
        for errors, events, hours in ((0.02, 600, 168), (0.04, 600, 24), (0.1, 600, 2), (1, 1, 24)):
            runs = [limited(seed, errors, events, hours) for seed in range(40)]
            waits = [alerts[0].time.timestamp() for alerts in runs if alerts]
            told = sum(map(len, runs)), _wait(waits) if waits else ""
            rows.append((f"{errors:.0%}", events, format_duration(hours * HOUR), len(waits), *told))
        table(("Errors", "An hour", "For", "Runs that alert", "Messages", "Median wait"), *rows)


if __name__ == "__main__":
    main(
        sys.argv[1:]
        or ["falls", "shares", "others", "early", "tripled", "creep", "quiet", "limits"]
    )
