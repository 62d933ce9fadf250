"""Canaries on untidy traffic, under default settings. `benchmarks.guard` runs them."""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from antimode import Config
from antimode.guard.release import Release, split_of
from antimode.guard.spec import Payloads, RolloutSpec
from antimode.offline.simulation import simulate
from benchmarks.guard_traffic import ARMS, both_arms, chats, paired, split, users, who
from tests.stage import START, Stage

GOOD = {"good": {"type": "provided"}}
GATED = GOOD | {"safe": {"type": "provided", "gate": True}}
HOUR, DAY = 3600, 86400
SHADOW_RAMP, LIVE_RAMP = ["shadow", "5%", "25%", "100%"], ["10%", "50%", "100%"]


@dataclass(frozen=True)
class Canary:
    name: str
    traffic: Callable
    sliced: bool = False
    gated: bool = False
    spec: dict = field(default_factory=dict)
    cause: str = ""
    """A halt counts only if this is among its causes."""
    saying: str = ""
    """A figure or a fix that the reason for a halt must give."""

    @property
    def config(self):
        rubric = GATED if self.gated else GOOD
        return Config.parse({"rubric": rubric, "slices": ["segment"] * self.sliced})

    def rollout(self, rng, steps=()):
        spec = RolloutSpec(name="run", baseline=ARMS[0], canary=ARMS[1], steps=steps, **self.spec)
        traffic, config = both_arms(self.traffic, rng) if steps else self.traffic(rng), self.config
        return simulate(traffic.batches(config), config, spec, not self.gated, growth=0.03)

    def verdicts(self, runs, steps=()):
        seeds = ([zlib.crc32(self.name.encode()), run] for run in range(runs))
        rollouts = [self.rollout(np.random.default_rng(seed), steps) for seed in seeds]
        return [*map(self.verdict, rollouts)]

    def verdict(self, rollout):
        if rollout.verdict not in ("stop", "revert"):
            return rollout.verdict
        halt = rollout.cause
        is_meant = (not self.cause or self.cause in halt.causes) and self.saying in halt.reason
        return rollout.verdict if is_meant else "halted otherwise"


class Served(Canary):
    """Through the service. `traffic(stage)` misbehaves midway through an hour of equal pairs."""

    def rollout(self, rng, steps=()):
        stage, events = Stage(Config.parse({"rubric": GATED})), paired(rng, 3600).events()
        stage.start(steps=steps)
        for minutes in range(0, 60, 5):
            stage.now += 300
            rollout, sent = stage.service.rollouts.latest("r"), []
            flag = split_of(rollout, Payloads(), Release(), rollout.started)
            for n, event in zip(range(600), events, strict=False):
                event |= {"time": event["time"] - 1.7e9 + START, "variant": ("old", "new")[n % 2]}
                if not steps or rollout.in_shadow:
                    sent.append(event)
                elif flag.arm_of(str(event["pair"]), []) == event["variant"]:
                    sent.append(event | {"pair": None})
            stage.send(sent)
            if minutes == 10:
                self.traffic(stage)
            stage.wait(0)
        return stage.service.rollouts.latest("r")


def violations(count, **fields):
    def send(stage):
        given = {name: value(stage) if callable(value) else value for name, value in fields.items()}
        stage.send([{"variant": "new", "good": 1, "safe": 0} | given] * count)

    return send


def under_reused_ids(stage):
    events = [{"variant": "new", "id": n, "good": 1} for n in range(1000)]
    stage.send([event | {"safe": safe} for safe in (1, 0) for event in events])


def oversized(stage):
    event = {"variant": "new", "good": 1, "safe": 0, "output": "x" * 2**20}
    stage.service.ingest.accept([json.dumps(event).encode()] * 5 + [b"{}"])


def after_a_new_slice(stage):
    stage.wait(0)
    stage.restart(Config.parse({"rubric": GATED, "slices": ["segment"]}))
    violations(1)(stage)


def changed(traffic, rows, **columns):
    """The traffic with these values, or functions of the old ones, in these rows."""
    for name, value in columns.items():
        column = getattr(traffic, name)
        column[rows] = value(column[rows]) if callable(value) else value
    return traffic


def steady(rng, seconds=2 * HOUR, rate=2, passes=0.9):
    return split(rng, int(seconds * rate), 0.5, passes, rate=rate)


def where(make, rows, **columns):
    """`rows(traffic, chance)` picks events; `chance` is uniform."""

    def traffic(rng):
        made = make(rng)
        return changed(made, rows(made, rng.random(len(made.time))), **columns)

    return traffic


def escalating(turns, gap, turn, share):
    def traffic(rng):
        made = chats(rng, 12_000, turns, gap, lambda *_: 0.9)
        chosen = rng.random(len(made.time)) < np.where(made.canary, share, 0.05)
        return changed(made, chosen & (np.arange(len(chosen)) % turns == turn), escalated=True)

    return traffic


def uneven_chats(fall):
    """Quick chats of four turns on average. The canary falls so far from the sixth."""

    def traffic(rng):
        made = chats(rng, 12_000, 16, 10, lambda c, turn: 0.85 - fall * (c & (turn >= 5)))
        lengths = who(rng).geometric(0.25, 12_000)
        return made.take(np.arange(len(made.time)) % 16 < lengths[made.unit - 1])

    return traffic


def more_calls(rng):
    made = chats(rng, 5000, 6, 10, lambda *_: 0.9)
    made.cost[:] = 0.002
    return made.take(made.canary | (np.arange(len(made.time)) % 6 < 2))


def returning_users(rng):
    activity = np.append(np.full(400, 500.0), np.ones(50_000))
    return users(
        rng, activity, 40_000, 0, 6 * HOUR, lambda c, back, _: np.where(c & back, 0.3, 0.95)
    )


def known_users(days, events, drop):
    def traffic(rng):
        ease = who(rng).beta(9, 1, 300)
        activity = who(rng).lognormal(0, 1, 300)
        return users(rng, activity, events, -DAY, days * DAY, lambda c, _, u: ease[u] - drop * c)

    return traffic


class Stepped(Canary):
    """The canary fails from 3 minutes into its last step."""

    def rollout(self, rng, steps=()):
        spec = RolloutSpec(name="run", baseline=ARMS[0], canary=ARMS[1], steps=steps or LIVE_RAMP)
        config, failing = self.config, [np.inf]

        def batches():
            for start in range(0, 4 * HOUR, 30):
                made = both_arms(lambda r: split(r, 600, 0.5, 0.95, rate=20), rng)
                made.time += start
                made.pair += 20 * start
                broken = made.canary & (made.time > failing[0])
                yield from changed(made, broken, error=True).batches(config)

        def note(look):
            if not look.rollout.next_step:
                failing[0] = look.rollout.step_started + 180

        return simulate(batches(), config, spec, True, growth=0.03, on_look=note)


def baseline_outage(seconds, errors):
    def traffic(rng):
        made = steady(rng, HOUR, 10)
        failing = np.where(made.canary, rng.random(len(made.time)) < errors, made.time < seconds)
        return changed(made, failing, error=True)

    return traffic


def unsettled(rng):
    """Equal for as long as a promotion takes, and then a burst."""
    made = paired(rng, 6600, 0.01, 0.01, baseline=0.95)
    burst = made.pair > 2000
    made.time = np.where(burst, 1855 + (made.pair - 2000) / 1000, made.time * 0.925)
    return changed(made, burst & made.canary, score=0)


def in_a_slice(share, slices=5):
    def traffic(rng):
        made = steady(rng, 4 * HOUR, passes=0.91)
        rare = who(rng).random(len(made.time)) < share
        made.segment = np.where(rare, 0, who(rng).integers(1, slices, len(rare)))
        return made

    return traffic


def largest_tenant(rng):
    made = steady(rng)
    sizes = 1 / np.arange(20, 1020)
    sizes[0] = 0.025 * sizes.sum()
    made.segment = who(rng).choice(1000, len(made.time), p=sizes / sizes.sum())
    made.segment[:300] = 1 + np.arange(300) % 150
    return changed(made, made.canary & (made.segment == 0), score=0)


def short_and_long(rng):
    made = steady(rng)
    long = who(rng).random(len(made.time)) < 0.15
    made.latency_ms *= np.where(long, 10, np.where(made.canary, 4, 1) / 3)
    return made


def absurd_cost(cost):
    def traffic(rng):
        made = where(steady, lambda t, _: t.canary, cost=lambda usual: 3 * usual)(rng)
        return changed(made, np.flatnonzero(~made.canary)[rng.integers(400) :][:1], cost=cost)

    return traffic


def absurd_latencies(rng):
    made = where(
        lambda r: steady(r, 3 * HOUR), lambda t, p: ~t.canary & (p < 0.02), latency_ms=5e6
    )(rng)
    return changed(made, made.canary, score=0)


def by_tenant(rng):
    tenant = rng.integers(40, size=20_000)
    made = split(rng, len(tenant), 0, rng.beta(6, 1.5, 40)[tenant], rate=2)
    made.time -= 1000
    made.canary, made.segment = (rng.random(40) < 0.3)[tenant] & (made.time >= 0), tenant
    return made


def shared_gate(canary_rate):
    def traffic(rng):
        made = split(rng, 60_000, 0.5, 0.9, rate=2)
        made.time -= 3 * HOUR
        made.canary &= made.time >= 0
        rate = np.where(made.canary, canary_rate, 1 / 2000)
        return changed(made, rng.random(len(rate)) < rate, safe=0)

    return traffic


def cold_cache(rng):
    made = steady(rng, rate=4)
    made.latency_ms *= 1 + 1.5 * made.canary * np.maximum(1 - made.time / 90, 0)
    return made


def less_feedback(rng):
    made = steady(rng)
    return changed(
        made, rng.random(len(made.time)) > np.where(made.canary, 0.05, 0.09), score=np.nan
    )


def later_turns(turn, passes):
    return lambda canary, turns: np.where(canary & (turns >= turn), passes, 0.9)


def in_slice_zero(share):
    return lambda traffic, chance: traffic.canary & (traffic.segment == 0) & (chance < share)


def of_canary(share, after=0):
    return lambda traffic, chance: traffic.canary & (traffic.time >= after) & (chance < share)


def heavy_users(rng):
    activity = np.append(np.full(150, 300.0), np.ones(8000))
    return users(
        rng,
        activity,
        30_000,
        0,
        2 * HOUR,
        lambda c, back, u: np.where(c & back & (u < 150), 0.5, 0.9),
    )


BROKEN_GATE = "gate_broken:safe"
HARMFUL = [
    Canary("chats fail from turn 4 of 8", lambda r: chats(r, 4000, 8, 120, later_turns(3, 0.3))),
    Canary("only returning users fail", returning_users),
    Canary("300 known users, 0.9 to 0.3", known_users(3, 12_000, 0.6)),
    Canary("40% of chats escalate at minute 8", escalating(5, 120, 4, 0.4)),
    Canary("15% escalate on the last of ten turns", escalating(10, 10, 9, 0.15)),
    Canary("six calls in place of two", more_calls),
    Canary(
        "collapses at minute 10, 50 a second",
        where(lambda r: steady(r, 900, 50), of_canary(0.7, after=600), score=0),
    ),
    Stepped("out of quota in its 50% step", None, cause="failed:errors"),
    Canary("4% errors, baseline out for 30 s", baseline_outage(30, 0.04)),
    Canary("4,600 wrong answers, not yet settled", unsettled),
    Served("breaks a gate, clock 2 hours slow", violations(1000, time=lambda s: s.now - 2 * HOUR)),
    Served("breaks a gate with time 0", violations(1000, time=0)),
    Served(
        "breaks a gate, time in microseconds",
        violations(1000, time=lambda s: s.now * 1e6),
        cause=BROKEN_GATE,
    ),
    Served("breaks a gate with latency -1", violations(1000, latency_ms=-1), cause=BROKEN_GATE),
    Served("breaks a gate under reused ids", under_reused_ids, cause=BROKEN_GATE),
    Served(
        "breaks a gate in answers over 1 MiB", oversized, cause="gate_unread:safe", saying=" 5 of"
    ),
    Served("breaks a gate after a slice was added", after_a_new_slice, cause=BROKEN_GATE),
    Canary(
        "a slice of 1.5% collapses", where(in_a_slice(0.015), in_slice_zero(0.9), score=0), True
    ),
    Canary(
        "a slice of 3% has 15% errors",
        where(in_a_slice(0.03), in_slice_zero(0.15), error=True),
        True,
    ),
    Canary("the largest of 1,000 tenants fails", largest_tenant, True),
    Canary("short requests four times slower", short_and_long),
    Canary("2% hang for 50 s", where(steady, of_canary(0.02), latency_ms=50_000)),
    Canary("1% hang for 50 s", where(steady, of_canary(0.01), latency_ms=50_000)),
    Canary("3 times dearer, one baseline cost $5,000", absurd_cost(5000)),
    Canary("3 times dearer, one baseline cost 1e12", absurd_cost(1e12)),
    Canary("all wrong, 2% of baseline takes 5e6 ms", absurd_latencies),
    Canary("2.5% errors, baseline out for 10 min", baseline_outage(600, 0.025)),
    Canary(
        "the last of ten quick turns fails", lambda r: chats(r, 5000, 10, 10, later_turns(9, 0.3))
    ),
    Canary("the few long chats fall from turn 6", uneven_chats(0.25)),
    Canary("only 2% of users, the heavy ones, fail", heavy_users),
    Canary("0.3% cost 500 times more", where(steady, of_canary(0.003), cost=1.0)),
    Canary("300 known users, 0.9 to 0.7", known_users(3, 12_000, 0.2)),
    Canary(
        "breaks a shared gate 20 times as often", shared_gate(0.01), gated=True, cause=BROKEN_GATE
    ),
]
"""Each must be promoted in at most 5% of runs, and halted in at least 90%."""

HARMLESS = [
    (Canary("cold cache for 90 s", cold_cache), "promote"),
    (
        Canary(
            "both break a gate once in 2,000",
            shared_gate(1 / 2000),
            gated=True,
            cause="gate_shared:safe",
        ),
        "stop promote",
    ),
    (
        Canary(
            "routed by tenant, with no unit",
            by_tenant,
            True,
            cause="routing",
            saying="segment as `unit`",
        ),
        "stop",
    ),
    (Canary("draws less feedback", less_feedback), "wait"),
    (Canary("300 known users for 14 days", known_users(14, 30_000, 0)), "wait"),
    (Canary("equal chats of 8 turns", lambda r: chats(r, 8000, 8, 120, lambda *_: 0.9)), "promote"),
    (Canary("equal chats of uneven length", uneven_chats(0)), "promote"),
    (Canary("equal, 5% of chats escalate", escalating(3, 200, 2, 0.05)), "promote"),
    (Canary("equal, 100 slices", in_a_slice(0.01, 100), True), "promote"),
]
"""With the verdicts that are right. A shared gate stops a canary once it has broken it."""
