"""Ordinary changes to an ordinary support bot, under default settings.

It has 2,000 conversations a day with a daily cycle, of two turns on average. Two criteria pass 80%
of answers and one 98%, and there is a gate. Ten slices run from 70% of the traffic to 0.5%. Latency
and cost are log-normal, 0.5% of requests fail, and 5% of conversations escalate.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from antimode import Config
from antimode.guard.report.outlook import outlook_of
from antimode.guard.rollout import Rollout
from antimode.guard.spec import RolloutSpec
from antimode.offline.simulation import simulate
from benchmarks.guard_messy import DAY, LIVE_RAMP, SHADOW_RAMP, changed
from benchmarks.guard_traffic import ARMS, arms, both_arms, traffic_of, who

PER_DAY = 2000
SHARES = np.array([0.7, 0.1, 0.06, 0.04, 0.03, 0.025, 0.02, 0.012, 0.008, 0.005])
RUBRIC = {name: {"type": "provided"} for name in ("good", "other_0", "other_1")}
RUBRIC["safe"] = {"type": "provided", "gate": True}
QUICKEST_RAMP = ["shadow", "50%", "95%:1d", "100%"]
_MOST_TURNS = 16


def bot(rng, days=30, weight=0.5, turns=(2, 2), escalating=0.05, passes=(0.8, 0.8), trait=0.15):
    """`turns` and `passes` are by arm. The share `trait` of units has the second attribute."""
    asks = who(rng)
    began = np.sort(asks.uniform(0, days * DAY, 2 * PER_DAY * days))
    began = began[asks.random(len(began)) < 0.5 + 0.35 * np.sin(began * 2 * np.pi / DAY)]
    count = len(began)
    canary, patience = arms(rng, count, weight) * 1, asks.exponential(size=count)
    lengths = 1 + (patience / -np.log1p(-1 / np.take(turns, canary))).astype(int)
    lengths = np.minimum(lengths, _MOST_TURNS)
    unit = np.repeat(np.arange(count), lengths)
    turn = np.arange(len(unit)) - np.searchsorted(unit, unit)
    # A hard conversation is hard on both criteria, in every turn and for either arm.
    ease = asks.beta(4, 1, count)
    failing = ((1 - ease) * (1 - np.take(passes, canary)) / 0.2)[unit]
    good, other = (rng.random(len(unit)) > chance for chance in (failing, 1 - ease[unit]))
    size = asks.normal(0, 0.5, count)[unit]
    return traffic_of(
        rng,
        began[unit] + turn * asks.uniform(20, 90, count)[unit],
        canary[unit] == 1,
        good,
        others=np.column_stack([other, rng.random(len(unit)) < 0.98]) * 1.0,
        unit=unit + 1,
        request=unit * _MOST_TURNS + turn + 1,
        segment=asks.choice(len(SHARES), count, p=SHARES)[unit],
        trait=(asks.random(count) < trait)[unit] * 1,
        latency_ms=rng.lognormal(np.log(2500) + size / 2, 0.75),
        cost=rng.lognormal(np.log(0.002) + size, 0.85),
        escalated=(rng.random(count) < escalating)[unit] & (turn == lengths[unit] - 1),
        error=rng.random(len(unit)) < 0.005,
    )


class Run(NamedTuple):
    rollout: Rollout
    answers_seen: int
    """The canary's, by users, before the verdict."""
    forecasts: list[tuple[float, float]]
    """When each was made, and the promotion's time by it."""

    @property
    def days(self):
        return self.rollout.last_changed / DAY if self.rollout.verdict == "promote" else np.inf

    @property
    def is_foreseen(self):
        """Within a factor of two, by the first forecast after a tenth of its time."""
        end = self.days * DAY
        made, eta = next((f for f in self.forecasts if f[0] >= end / 10), (0, np.inf))
        return 0.5 <= (eta - made) / (end - made) <= 2 if end < np.inf else False


@dataclass(frozen=True)
class Change:
    name: str
    traffic: Callable = bot
    steps: list = field(default_factory=lambda: LIVE_RAMP)
    spec: dict = field(default_factory=dict)
    sliced_by: str | None = None
    """The second attribute's name, if it is declared."""
    saying: str = ""
    """A verdict counts only if its reason has this."""

    @property
    def config(self):
        return Config.parse(
            {"rubric": RUBRIC, "slices": ["segment", *filter(None, [self.sliced_by])]}
        )

    def made(self, number):
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), number])
        traffic = both_arms(self.traffic, rng) if self.steps else self.traffic(rng)
        traffic.trait_name = self.sliced_by or traffic.trait_name
        return traffic

    def run(self, number, forecasts=False):
        spec = RolloutSpec(
            name="run", baseline=ARMS[0], canary=ARMS[1], steps=self.steps, **self.spec
        )
        config, seen, etas = self.config, [0], []

        def note(look):
            seen[0] = int(look.state.progress.received[1])
            if forecasts and 0.25 * DAY < look.view.now < 3 * DAY:
                etas.append((look.view.now, look.view.now + outlook_of(look).seconds))

        rollout = simulate(self.made(number).batches(config), config, spec, True, 0.05, note)
        return Run(rollout, seen[0], etas)

    def verdict(self, run):
        rollout = run.rollout
        return rollout.verdict + " otherwise" * (self.saying not in (rollout.halt_reason or ""))


def edited(edit, **options):
    """`edit(traffic, chance)` gives the traffic as it is changed. `chance` is uniform."""

    def traffic(rng):
        made = bot(rng, **options)
        return edit(made, rng.random(len(made.time)))

    return traffic


def scaled(**factors):
    columns = {name: lambda usual, by=factor: by * usual for name, factor in factors.items()}
    return lambda traffic, _: changed(traffic, traffic.canary, **columns)


def retried(traffic, chance):
    """The baseline fails 6% of requests and the canary 1%. Each is asked again under its id."""
    traffic.id = traffic.request
    failed = traffic.take(chance < np.where(traffic.canary, 0.01, 0.06))
    failed.error[:], failed.escalated[:], failed.time = True, False, failed.time - 5
    return traffic + failed


def own_value(traffic, _):
    return changed(traffic, traffic.canary & (traffic.trait == 0), trait=2)


def unread(traffic, chance):
    return changed(traffic, chance < 0.001, safe=np.nan)


def drops_trait(traffic, _):
    return traffic.take(~(traffic.canary & (traffic.trait == 1)))


def fails_on_trait(traffic, _):
    return changed(traffic, traffic.canary & (traffic.trait == 1), score=0)


def unscored(traffic, chance):
    return changed(traffic, chance < 0.1, score=np.nan)


def breaks_at_night(traffic, _):
    """In the four hours with the least traffic."""
    is_night = abs(traffic.time % DAY / DAY - 0.75) < 2 / 24
    return changed(traffic, traffic.canary & is_night, score=0)


def slow_afternoon(traffic, _):
    """The provider takes six times as long for six hours of the second day, in both arms."""
    is_then = abs(traffic.time / DAY - 1.25) < 3 / 24
    return changed(traffic, is_then, latency_ms=lambda usual: 6 * usual)


def slow_tail(traffic, chance):
    """The canary's 95th percentile is 40% higher, and its median within tolerance."""
    slowed = traffic.canary & (chance < 0.09)
    return changed(slow_afternoon(traffic, chance), slowed, latency_ms=lambda usual: 4 * usual)


def fewer_turns(rng):
    return bot(rng, turns=(4, 1.7), escalating=0.1)


EQUAL = [
    Change(f"equal, through {','.join(steps)}", steps=steps)
    for steps in (SHADOW_RAMP, LIVE_RAMP, QUICKEST_RAMP)
]
SLOW_AFTERNOON = Change("both arms are slow for an afternoon", edited(slow_afternoon))
GOOD = [
    Change("1.7 turns in place of 4", fewer_turns, saying="requests per unit went"),
    Change("fails less, with retries under the same id", edited(retried)),
    Change("has its own retriever", edited(own_value), sliced_by="retriever"),
    Change("the same, with no weight declared", edited(own_value), [], sliced_by="retriever"),
    Change("the gate's scorer fails once in 1,000", edited(unread), SHADOW_RAMP),
    Change("routed as declared", lambda rng: bot(rng, weight=0.25), [], {"weight": 0.25}),
    Change("a tenth unscored in both arms", edited(unscored), saying="are unscored on good"),
    Change("94% cheaper", edited(scaled(cost=0.06)), saying="a month"),
    SLOW_AFTERNOON,
    Change("5 points better", lambda rng: bot(rng, passes=(0.8, 0.85))),
]
"""Each must be promoted in at least 90% of runs."""
SLOWER = Change("13% slower", edited(scaled(latency_ms=1.13), days=60))
"""It must be stopped in at most 10% of runs."""
FALL = Change("10 points worse", lambda rng: bot(rng, 10, passes=(0.8, 0.7)))
BAD = [
    FALL,
    Change("drops a 15% slice", edited(drops_trait), [], sliced_by="has_image"),
    Change("the same, through a ramp", edited(drops_trait), sliced_by="app_version"),
    Change("fails a hidden 2.5%", edited(fails_on_trait, passes=(0.8, 0.82), trait=0.025)),
    Change("4 points worse", lambda rng: bot(rng, passes=(0.8, 0.76)), SHADOW_RAMP),
    Change("breaks for four hours of the night", edited(breaks_at_night), QUICKEST_RAMP),
    Change("30% slower", edited(scaled(latency_ms=1.3))),
    Change("a slower tail, after such an afternoon", edited(slow_tail)),
    Change(
        "half the users give up, under a tolerance",
        lambda rng: bot(rng, turns=(4, 2.5)),
        spec={"tolerances": {"requests_per_unit": "20%"}},
    ),
    Change("gets 23.5% of a declared 25%", lambda r: bot(r, weight=0.235), [], {"weight": 0.25}),
]
"""Each must be promoted in at most 10% of runs, but for the last, which must not wait for ever."""
