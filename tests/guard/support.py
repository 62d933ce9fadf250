import random

import antimode

GOOD = {"good": {"type": "provided"}}
OTHER_CHECKS_OFF = dict.fromkeys(
    ["good.low", "good.missing", "latency_p95", "cost", "escalation", "errors"]
)
AT_ONCE = {"min_duration": 0, "warmup": 0}


def config(rubric=GOOD, slices=(), limits=None, **guard):
    return antimode.Config.parse(
        {"rubric": rubric, "slices": list(slices), "guard": AT_ONCE | guard, "limits": limits}
    )


def replay(events, settings=None, **declared):
    return antimode.replay(events, settings or config(), "old", "new", **declared)


def compare(events, settings=None):
    return antimode.compare(events, settings or config(), baseline="old", canary="new")


def pairs(count, old=None, new=None, both=None):
    """A pair a second, equal and mostly good. Each function gives fields for pair number n."""
    draw = random.Random(count).random
    events = []
    for n in range(count):
        shared = {"pair": n, "time": 1.7e9 + n, "good": int(draw() < 0.9)}
        shared |= both(n) if both else {}
        for variant, own in (("old", old), ("new", new)):
            if (fields := own(n) if own else {}) is not None:
                events.append(shared | {"variant": variant} | fields)
    return events


def split(count, weight, seconds_apart=1):
    draw = random.Random(count).random
    return [
        {
            "time": 1.7e9 + n * seconds_apart,
            "variant": "new" if draw() < weight else "old",
            "good": int(draw() < 0.95),
        }
        for n in range(count)
    ]


def check(decision, metric, slice="all"):
    (found,) = [c for c in decision.checks if (c.metric, c.slice) == (metric, slice)]
    return found
