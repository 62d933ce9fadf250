"""How often the guard is wrong, and how soon it is right, beside two usual rules.

    python -m benchmarks.guard [--runs N] [--only GROUP]

The groups are identical, beyond, speed, faults, pass, harmful, ramp, harmless, bot and compare.

Traffic enters just after scoring, and takes the path of `antimode replay` from there.
"""

import argparse
import zlib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.stats import norm

from antimode import Config, compare
from antimode.guard.spec import RolloutSpec
from antimode.offline.simulation import simulate
from benchmarks import guard_bot
from benchmarks.guard_messy import HARMFUL, HARMLESS, LIVE_RAMP, SHADOW_RAMP
from benchmarks.guard_traffic import ARMS, BUSY, Traffic, conversations, paired, pairs_of, split

ALPHA = 0.05
OTHER_CHECKS = ("good.low", "good.missing", "latency_p95", "cost", "escalation", "errors")
NO_PROMOTION = {"min_units": 10**9}
ONE_STRICT_CHECK = {"tolerances": {"good": 0} | dict.fromkeys(OTHER_CHECKS), "slice_tolerance": 0}
# Whatever halts a canary under wider tolerances also halts it under these.
NO_TOLERANCE = {"tolerances": dict.fromkeys(["good", *OTHER_CHECKS], 0), "slice_tolerance": 0}
HALT = ("stop", "revert")


@dataclass(frozen=True)
class Scenario:
    name: str
    traffic: Callable[[np.random.Generator], Traffic]
    counts: tuple[str, ...]
    """The actions that this scenario counts."""
    guard: dict = field(default_factory=dict)
    sliced: bool = False
    within: float = np.inf
    after: int = 0
    """Canary units that are served before the canary breaks."""
    naming: str = ""
    target: float | None = None
    rivals_on: str | None = None
    """The column that the other rules test."""

    @property
    def config(self):
        rubric, slices = {"good": {"type": "provided"}}, ["segment"] * self.sliced
        return Config.parse({"rubric": rubric, "slices": slices, "guard": self.guard})

    def traffic_of(self, run):
        return self.traffic(np.random.default_rng([zlib.crc32(self.name.encode()), run]))

    def traffics(self, runs):
        return map(self.traffic_of, range(runs))

    def units_until(self, run):
        """The canary units in evidence at the first counted action, or infinity."""
        config, traffic = self.config, self.traffic_of(run)
        spec = RolloutSpec(name="run", baseline=ARMS[0], canary=ARMS[1], **traffic.declared)
        rollout = simulate(traffic.batches(config), config, spec, "stop" in self.counts)
        counted = [t for t in rollout.trail if t.action in self.counts][:1]
        units = [t.canary_units - self.after for t in counted if self.naming in t.reason]
        return units[0] if units and 0 < units[0] <= self.within else np.inf

    def run(self, runs):
        return np.array([*map(self.units_until, range(runs))])


def pooled_rules(traffic, column):
    """Canary events until a z-test, and until a pooled sequential interval, first shows harm.

    Both pool each arm's events as independent, and look every 20 events. The interval is the
    one-sided asymptotic confidence sequence of Waudby-Smith and others (2021), tuned to 5,000.
    """
    traffic = traffic.take(np.argsort(traffic.time, kind="stable"))
    harm = -traffic.score if column == "score" else getattr(traffic, column)
    arms = np.array([~traffic.canary, traffic.canary])
    n, total, squares = (np.cumsum(arms * harm**k, axis=1)[:, 19::20] for k in range(3))
    n, total, squares = (sums[:, n.min(axis=0) >= 30] for sums in (n, total, squares))
    mean, events = total / n, n.sum(axis=0)
    error = np.sqrt((np.maximum(squares / n - mean**2, 0) / (n - 1)).sum(axis=0))
    level = -2 * np.log(2 * ALPHA)
    scaled = events * (level + np.log1p(level)) / 5000
    sequential = np.sqrt(2 * (1 + 1 / scaled) * np.log1p(np.sqrt(1 + scaled) / (2 * ALPHA)))
    shown = (mean[1] - mean[0] > z * error for z in (norm.isf(ALPHA), sequential))
    return [n[1, fired.argmax()] if fired.any() else np.inf for fired in shown]


def ramp(rng):
    weight = np.repeat([0.05, 0.25, 0.5], 6000)
    return split(rng, len(weight), weight, np.linspace(0.85, 0.75, len(weight)), rate=BUSY)


def heavy_tails(rng):
    traffic = split(rng, 10_000, 0.2, rate=BUSY)
    traffic.latency_ms = rng.lognormal(np.log(900), 1.3, len(traffic.time))
    traffic.cost = 0.001 * (1 + rng.pareto(1.3, len(traffic.time)))
    return traffic


def declared(traffic, **spec):
    traffic.declared = spec
    return traffic


def dearer(rng, column, factor):
    traffic = paired(rng, 6000, rate=BUSY)
    getattr(traffic, column)[traffic.canary] *= factor
    return traffic


def hidden_slice(rng):
    """One of ten slices falls from 0.8 to 0.4, and the others rise to keep the average level."""
    segment = rng.integers(10, size=3000)
    lost, won = np.where(segment == 3, 0.42, 0.043), np.where(segment == 3, 0.02, 0.0874)
    return paired(rng, len(segment), lost, won, segment)


def two_modes(rng):
    """Both arms average 0.75."""
    high = rng.random(500) < (0.75 - 1 / 11) / (9 / 11)
    canary = np.where(high, rng.beta(12, 1.2, 500), rng.beta(1.2, 12, 500))
    return pairs_of(rng, rng.beta(15, 5, 500), canary)


def drops(traffic, every):
    """One in `every` of the requests that the canary would have failed goes unreported."""
    hard = traffic.canary & (traffic.score == 0)
    return traffic.take(~(hard & (np.cumsum(hard) % every == 0)))


def tenth_split(rng):
    return declared(split(rng, 100_000, 0.1, rate=BUSY), weight=0.1)


def hangs(rng, traffic):
    traffic.latency_ms[traffic.canary & (rng.random(len(traffic.time)) < 0.1)] = 120_000
    return traffic


def breaks_late(rng):
    late = np.arange(5400) >= 5000
    return paired(rng, len(late), np.where(late, 0.48, 0.065), np.where(late, 0.08, 0.065))


def daily_cycle(rng):
    minute = np.arange(2880)
    return split(rng, len(minute), 0.1, 0.8 + 0.1 * np.sin(minute * np.pi / 720), rate=1 / 60)


def identical(name, traffic, guard=NO_TOLERANCE, rivals_on="score", sliced=False):
    return Scenario(name, traffic, HALT, NO_PROMOTION | guard, sliced, rivals_on=rivals_on)


IDENTICAL = [
    identical("paired", lambda rng: paired(rng, 5000, rate=BUSY)),
    identical("paired, one check", lambda rng: paired(rng, 5000, rate=BUSY), ONE_STRICT_CHECK),
    identical(
        "5% split, 99% pass",
        lambda rng: declared(split(rng, 20_000, 0.05, 0.99, rate=BUSY), weight=0.05),
    ),
    identical("ramp, both arms drift", ramp),
    identical("ten correlated turns a unit", lambda rng: conversations(rng, 2000, 10, 0.2)),
    identical(
        "50 slices",
        lambda rng: paired(rng, 5000, segment=rng.integers(50, size=5000), rate=2 * BUSY),
        sliced=True,
    ),
    identical("heavy-tailed latency and cost", heavy_tails, rivals_on="cost"),
    identical("a request a minute", daily_cycle, NO_TOLERANCE | {"interval": "1h"}),
]
_ONE_CHECK = {"tolerances": dict.fromkeys(OTHER_CHECKS)}
JUST_BEYOND = [
    Scenario(name, traffic, ("promote",), guard)
    for name, traffic, guard in (
        ("paired, 0.031 worse", lambda rng: paired(rng, 6000, 0.081, 0.05, rate=BUSY), _ONE_CHECK),
        (
            "20% split, 0.031 worse",
            lambda rng: split(rng, 20_000, 0.2, drop=0.031, rate=BUSY),
            _ONE_CHECK,
        ),
        ("21% slower", lambda rng: dearer(rng, "latency_ms", 1.21), {}),
        ("21% dearer", lambda rng: dearer(rng, "cost", 1.21), {}),
    )
]
SPEED = [
    Scenario(name, traffic, ("revert",), ONE_STRICT_CHECK, target=target, rivals_on="score")
    for name, traffic, target in (
        ("paired, 8% lost and 5% won", lambda rng: paired(rng, 12_000, 0.08, 0.05), 1300),
        ("paired, 12% lost and 2% won", lambda rng: paired(rng, 2000, 0.12, 0.02), 130),
        ("10% split, 0.80 to 0.70", lambda rng: split(rng, 12_000, 0.1, drop=0.1), 190),
        ("10% split, 0.80 to 0.40", lambda rng: split(rng, 2000, 0.1, drop=0.4), 30),
    )
]
ONE_PASS = Scenario(
    "an equal canary, 50% split at 0.80",
    lambda rng: declared(split(rng, 5200, 0.5), weight=0.5),
    ("promote",),
    _ONE_CHECK | {"min_duration": 0},
    target=2000,
)
"""Its traffic ends soon after the target, so that the many runs that a median needs are cheap."""
fault = partial(Scenario, target=0.9)
FAULTS = [
    fault("hidden slice", hidden_slice, ("revert",), sliced=True, naming="in segment=3"),
    fault("two modes at the same mean", two_modes, ("revert",)),
    fault("drops a tenth, all hard", lambda rng: drops(paired(rng, 6000), 2), HALT),
    fault("hangs on a tenth", lambda rng: hangs(rng, paired(rng, 6000)), HALT),
    fault("drops a fifth, all hard, 10% split", lambda rng: drops(tenth_split(rng), 1), HALT),
    Scenario("drops a tenth, all hard, 10% split", lambda rng: drops(tenth_split(rng), 2), HALT),
    fault("hangs on a tenth, 10% split", lambda r: hangs(r, split(r, 20_000, 0.1)), HALT),
    fault(
        "equal canary, ten slices",
        lambda rng: paired(rng, 6000, segment=rng.integers(10, size=6000)),
        ("promote",),
        sliced=True,
    ),
    fault("breaks after 5,000 pairs", breaks_late, HALT, NO_PROMOTION, within=250, after=5000),
]


SMALL_SETS = {"50 pairs, 22% lost and 2% won": (0.22, 0.02), "50 equal pairs": (0.08, 0.08)}


def small_sets_halted(lost, won, runs):
    """With latency, cost, errors and escalation, which all want their share of alpha."""
    config = Config.parse({"rubric": {"good": {"type": "provided"}}})
    sets = (paired(np.random.default_rng(run), 50, lost, won, baseline=0.85) for run in range(runs))
    decisions = (compare(s.events(), config, baseline=ARMS[0], canary=ARMS[1]) for s in sets)
    return np.mean([decision.verdict in HALT for decision in decisions])


def scenario_line(scenario, runs):
    results = [scenario.run(runs)]
    if column := scenario.rivals_on:
        results += list(np.array([pooled_rules(t, column) for t in scenario.traffics(runs)]).T)
    return "".join(f"{np.isfinite(r).mean():8.1%}{np.median(r):8,.0f}" for r in results)


def shares(verdicts):
    return ", ".join(f"{v} {n / len(verdicts):.0%}" for v, n in Counter(verdicts).most_common())


def ramp_line(canary, runs):
    """Half of the runs begin with a shadow step."""
    return shares([v for s in (SHADOW_RAMP, LIVE_RAMP) for v in canary.verdicts(runs // 2, s)])


def bot_line(change, runs):
    found = [change.run(number, forecasts=change in guard_bot.EQUAL) for number in range(runs)]
    line = shares([change.verdict(run) for run in found])
    median, p90 = np.quantile([run.days for run in found], [0.5, 0.9], method="higher")
    if change in guard_bot.EQUAL:
        line += f"; foreseen {np.mean([run.is_foreseen for run in found]):.0%}"
    if median < np.inf:
        return f"{line}; {median:.1f} days, and {p90:.1f} in nine of ten"
    return f"{line}; users saw {np.median([run.answers_seen for run in found]):,.0f} answers"


def lines():
    """By name: what measures it, and its usual number of runs."""
    groups = {"identical": IDENTICAL, "beyond": JUST_BEYOND, "speed": SPEED, "faults": FAULTS}
    for group, scenarios in groups.items():
        for scenario in scenarios:
            runs = 200 if group == "speed" else 100
            yield f"{group}: {scenario.name}", partial(scenario_line, scenario), runs
    yield f"pass: {ONE_PASS.name}", partial(scenario_line, ONE_PASS), 1000
    for group, canaries in (("harmful", HARMFUL), ("harmless", [c for c, _ in HARMLESS])):
        for canary in canaries:
            yield f"{group}: {canary.name}", lambda runs, c=canary: shares(c.verdicts(runs)), 100
    for canary in HARMFUL:
        yield f"ramp: {canary.name}", partial(ramp_line, canary), 100
    for change in (*guard_bot.EQUAL, *guard_bot.GOOD, guard_bot.SLOWER, *guard_bot.BAD):
        runs = 100 if change in guard_bot.EQUAL else 50
        yield f"bot: {change.name}", partial(bot_line, change), runs
    for name, rates in SMALL_SETS.items():
        yield f"compare: {name}", lambda runs, r=rates: f"{small_sets_halted(*r, runs):8.1%}", 400


def measured(wanted, runs):
    measure, usual = next(line[1:] for line in lines() if line[0] == wanted)
    return f"{wanted:58}{measure(runs or usual)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, help="default: 50 to 1,000, by group")
    parser.add_argument("--only", default="", help="the start of a line's name")
    options = parser.parse_args()
    names = [name for name, *_ in lines() if name.startswith(options.only)]
    print("Share of runs with the counted verdict, and median canary units until it.")
    print(f"{'':58}{'guard':>16}{'repeated z':>16}{'pooled sequence':>16}")
    with ProcessPoolExecutor() as pool:
        for line in pool.map(partial(measured, runs=options.runs), names):
            print(line, flush=True)


if __name__ == "__main__":
    main()
