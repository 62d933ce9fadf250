"""Seeded traffic for the guard, made as columns so that thousands of runs are affordable."""

from dataclasses import dataclass, field, fields

import msgspec
import numpy as np

from antimode.rubric.batch import Batch, Tags
from antimode.rubric.scored import Scored

ARMS = ["baseline", "canary"]
QUIET, BUSY = 2.0, 20.0
"""Events a second. The guard looks every ten seconds."""


@dataclass
class Traffic:
    """One row an event. `pair`, `unit` and `id` number from 1, and 0 is none."""

    time: np.ndarray
    canary: np.ndarray
    score: np.ndarray
    pair: np.ndarray
    unit: np.ndarray
    segment: np.ndarray
    latency_ms: np.ndarray
    cost: np.ndarray
    escalated: np.ndarray
    error: np.ndarray
    safe: np.ndarray
    request: np.ndarray
    """The same for both arms' answers to one request."""
    id: np.ndarray
    others: np.ndarray
    """Scores on further criteria, by column."""
    trait: np.ndarray
    """The value of a second attribute."""
    trait_name: str = "has_image"
    declared: dict = field(default_factory=dict)
    """What the rollout is told: its weight or its mirror share."""

    def columns(self):
        return [getattr(self, column.name) for column in fields(self)[:-2]]

    def take(self, rows):
        return Traffic(*[c[rows] for c in self.columns()], self.trait_name, self.declared)

    def __add__(self, other):
        joined = map(np.concatenate, zip(self.columns(), other.columns(), strict=True))
        return Traffic(*joined, self.trait_name, self.declared)

    def batches(self, config):
        """What scoring would make of these events, in the order in which they would arrive."""
        traffic = self.take(np.argsort(self.time + self.latency_ms / 1000, kind="stable"))
        count = len(traffic.time)
        own = np.where(traffic.id, traffic.id, np.arange(count) + (traffic.time * 1e7).astype(int))
        unit = np.where(
            traffic.unit, traffic.unit, np.where(traffic.pair, traffic.pair, own + 2**40)
        )
        answered = np.where(traffic.error, np.nan, 1)
        values = (
            traffic.score * answered,
            *traffic.others.T * answered,
            *[traffic.safe] * len(config.plan.gates),
            traffic.latency_ms * answered,
            traffic.cost,
        )
        attributes = {"segment": traffic.segment, self.trait_name: traffic.trait}
        sliced = [attributes[name] for name in config.slices]
        source, records = _records(attributes, traffic.time, len(config.rubric))
        batch = Batch(
            time=traffic.time,
            identity=_scattered(traffic.id * 2 + traffic.canary) * (traffic.id > 0),
            pair=_scattered(traffic.pair),
            unit=_scattered(unit),
            has_unit=traffic.unit > 0,
            variant=traffic.canary.astype(np.int64),
            variant_names=ARMS,
            slices=np.array(sliced, int).reshape(-1, count).T,
            slice_names=[
                [f"{name}={n}" for n in range(attributes[name].max() + 1)] for name in config.slices
            ],
            values=np.column_stack([*values, traffic.escalated, traffic.error]),
            duration=traffic.latency_ms / 1000,
            delay=np.zeros(count),
            refused=np.zeros(count, bool),
            shadow=np.zeros(count, bool),
            sampled=np.ones(count, bool),
            tag=np.zeros(count, np.int64),
            tags=[Tags()],
            source=source,
            records=records,
        )
        return (batch.take(slice(start, start + 4096)) for start in range(0, count, 4096))

    def events(self):
        """The same traffic as a user would log it."""
        for row in range(len(self.time)):
            yield {
                "time": 1.7e9 + self.time[row],
                "variant": ARMS[int(self.canary[row])],
                "good": None if self.error[row] else self.score[row],
                "pair": int(self.pair[row]) or None,
                "unit": int(self.unit[row]) or None,
                "safe": self.safe[row],
                "segment": int(self.segment[row]),
                self.trait_name: int(self.trait[row]),
                "id": int(self.id[row]) or None,
                **{
                    f"other_{n}": None if self.error[row] else s
                    for n, s in enumerate(self.others[row])
                },
                "latency_ms": self.latency_ms[row],
                "cost_usd": self.cost[row],
                "escalated": bool(self.escalated[row]),
                "error": bool(self.error[row]),
            }


def _records(attributes, time, criteria):
    """One for each combination of attributes and hour: all that the guard reads of them."""
    segment, trait = attributes.values()
    kinds, source = np.unique((segment * 100 + trait) * 24 + time // 3600 % 24, return_inverse=True)
    records = []
    for kind in kinds.astype(int).tolist():
        values = zip(attributes, map(str, divmod(kind // 24, 100)), strict=True)
        features = msgspec.msgpack.encode(dict(values, hour=kind % 24))
        records.append(Scored(None, 0, "", None, None, [], [], [""] * criteria, 0, features))
    return source, records


class OneArm(np.random.Generator):
    """Traffic that is made with this goes to one arm. Who asks, and when, is the same for both."""

    def __init__(self, seed, canary):
        super().__init__(np.random.PCG64([seed, canary + 1]))
        self.who, self.canary = np.random.default_rng(seed), canary


def who(rng):
    """What draws the requests, as against their outcomes."""
    return getattr(rng, "who", rng)


def arms(rng, count, weight):
    return np.full(count, rng.canary) if isinstance(rng, OneArm) else rng.random(count) < weight


def both_arms(make, rng):
    """Each request with both arms' answers, so that a ramp can serve either."""
    seed = rng.integers(2**32)
    baseline, canary = (make(OneArm(seed, arm)) for arm in (False, True))
    both = baseline.take(~baseline.canary) + canary.take(canary.canary)
    both.pair = both.request
    return both


def _scattered(numbers):
    return numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def traffic_of(rng, time, canary, score, **given):
    count = len(time)
    usual = {
        "pair": np.zeros(count, int),
        "unit": np.zeros(count, int),
        "segment": np.zeros(count, int),
        "latency_ms": rng.lognormal(np.log(900), 0.4, count),
        "cost": rng.lognormal(np.log(0.002), 0.4, count),
        "escalated": rng.random(count) < 0.01,
        "error": rng.random(count) < 0.002,
        "safe": np.ones(count),
        "request": np.arange(count) + 1,
        "id": np.zeros(count, int),
        "others": np.zeros((count, 0)),
        "trait": np.zeros(count, int),
    }
    return Traffic(time, canary, score.astype(float), **usual | given)


def pairs_of(rng, baseline, canary, segment=None, rate=QUIET):
    """Mirrored traffic with these scores."""
    count = len(baseline)
    return traffic_of(
        rng,
        np.repeat(np.arange(count) * 2 / rate, 2),
        np.tile([False, True], count),
        np.column_stack([baseline, canary]).ravel(),
        pair=np.repeat(np.arange(count) + 1, 2),
        request=np.repeat(np.arange(count) + 1, 2),
        segment=np.repeat(np.zeros(count, int) if segment is None else segment, 2),
    )


def paired(rng, count, lost=0.065, won=0.065, segment=None, baseline=0.8, rate=QUIET):
    """Pass/fail pairs. `lost` and `won` are shares of all pairs, and may differ by pair."""
    passed, draw = who(rng).random(count) < baseline, who(rng).random(count)
    flipped = np.where(passed, draw < lost / baseline, draw < won / (1 - baseline))
    return pairs_of(rng, passed, passed ^ flipped, segment, rate)


def split(rng, count, weight, baseline=0.8, drop=0.0, rate=QUIET):
    canary = arms(rng, count, weight)
    passed = rng.random(count) < baseline - drop * canary
    return traffic_of(rng, np.arange(count) / rate, canary, passed)


def conversations(rng, count, turns, weight):
    """Each has an ease of its own, and a turn every 20 seconds."""
    time = (np.arange(count)[:, None] * turns / BUSY + 20 * np.arange(turns)).ravel()
    ease, canary = (np.repeat(x, turns) for x in (rng.beta(2, 0.5, count), rng.random(count)))
    unit = np.repeat(np.arange(count) + 1, turns)
    return traffic_of(rng, time, canary < weight, rng.random(len(ease)) < ease, unit=unit)


def chats(rng, count, turns, gap, passes, rate=1.0, weight=0.5):
    """`rate` chats begin each second. `passes(canary, turn)` is each answer's chance to pass."""
    unit, turn = np.divmod(np.arange(count * turns), turns)
    canary = arms(rng, count, weight)[unit]
    passed = rng.random(len(unit)) < passes(canary, turn)
    escalated = np.zeros(len(unit), bool)
    return traffic_of(
        rng, unit / rate + turn * gap, canary, passed, unit=unit + 1, escalated=escalated
    )


def users(rng, activity, count, start, end, passes, weight=0.5):
    """Users who come at random, each at its `activity`. All are on the baseline before time 0.

    `passes(canary, returning, user)` is each answer's chance to pass.
    """
    time = np.sort(who(rng).uniform(start, end, count))
    user = who(rng).choice(len(activity), count, p=activity / activity.sum())
    canary = arms(rng, len(activity), weight)[user] & (time >= 0)
    first = np.full(len(activity), np.inf)
    np.minimum.at(first, user, time)
    passed = rng.random(count) < passes(canary, time > first[user] + 600, user)
    return traffic_of(rng, time, canary, passed, unit=user + 1)
