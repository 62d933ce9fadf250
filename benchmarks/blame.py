"""Whether alerts point at the traffic that changed, over random mixes of slices.

python -m benchmarks.blame [RUNS]
"""

import sys
from typing import NamedTuple

import numpy as np

import antimode
from antimode.config import Config

START = 1_700_000_000 // 3600 * 3600
LANGUAGES = ["en", "de", "es", "fr", "it", "ja"]
EVENTS_AN_HOUR = 1200


class Mix(NamedTuple):
    shares: np.ndarray
    usual: dict[str, float]
    """By language, the share that fails. Some were always weak."""
    breaks: dict[str, float]
    """By language, the hour from which nine in ten fail."""
    declared: bool


def mix_of(seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(LANGUAGES).tolist()
    declared, weak = seed % 4 > 0, order[: rng.integers(3)]
    usual = {name: rng.uniform(0.3, 0.7) if name in weak else 0.03 for name in LANGUAGES}
    # A second fall is an alert of its own only where the slices are declared.
    hours = 4 + rng.random() + np.array([0, rng.uniform(0.1, 1.5)])[: 1 + declared * (seed % 2)]
    shares = 0.06 + 0.64 * rng.dirichlet(np.ones(len(LANGUAGES)))
    return Mix(shares, usual, dict(zip(order[::-1], hours, strict=False)), declared)


def events_of(mix, seed):
    rng, hours = np.random.default_rng([seed, 1]), max(mix.breaks.values()) + 1.3
    for number, hour in enumerate(np.sort(rng.uniform(0, hours, int(hours * EVENTS_AN_HOUR)))):
        language = LANGUAGES[mix.shares.cumsum()[:-1].searchsorted(rng.random())]
        fails = 0.9 if hour >= mix.breaks.get(language, np.inf) else mix.usual[language]
        yield {
            "id": f"{language}/{number}",
            "time": START + 3600 * hour,
            "variant": "v1",
            "good": int(rng.random() >= fails),
            "language": language,
            "tenant": "abc"[rng.integers(3)],
        }


def faults(seed):
    """What is wrong with the alerts of one mix, and the longest wait for one, in minutes."""
    mix, found, waits, named = mix_of(seed), [], [], []
    config = {"rubric": {"good": {"type": "provided"}}, "slices": ["tenant"]}
    config["slices"] += ["language"] * mix.declared
    alerts = antimode.replay(events_of(mix, seed), Config.parse(config)).alerts
    for alert in {alert.id: alert for alert in alerts}.values():
        rules = [part.rule for part in alert.discovery.causes] if alert.discovery else []
        whom = {part.removeprefix("language=") for part in alert.whom.split(" or ")}
        if not whom <= mix.breaks.keys() or not alert.title.endswith(alert.whom):
            found.append(f"'{alert.title}' names other traffic")
        if alert.slice != "all" and alert.slice != alert.whom:
            found.append(f"'{alert.title}' is filed under {alert.slice}")
        if rules and " or ".join(rules) != alert.whom:
            found.append(f"'{alert.title}' has the rules {rules}")
        if not alert.examples or not {name.split("/")[0] for name in alert.examples} <= whom:
            found.append(f"'{alert.title}' has the examples {alert.examples}")
        first = min(other.time for other in alerts if other.id == alert.id).timestamp()
        waits += [(first - START) / 60 - 60 * mix.breaks[name] for name in whom & {*mix.breaks}]
        named += whom
    if sorted(named) != sorted(mix.breaks):
        found.append(f"{sorted(mix.breaks)} broke, and the alerts name {sorted(named)}")
    return found, max(waits, default=np.inf)


if __name__ == "__main__":
    results = [faults(seed) for seed in range(int(sys.argv[1]) if sys.argv[1:] else 200)]
    for seed, (found, _) in enumerate(results):
        print(*(f"{seed}: {fault}\n" for fault in found), sep="", end="")
    waits = np.quantile([wait for _, wait in results], [0.5, 0.95, 1], method="higher")
    print(f"{np.mean([not found for found, _ in results]):.1%} of {len(results)} mixes are right")
    print("Minutes to the last alert: median {:.0f}, 95% {:.0f}, most {:.0f}".format(*waits))
