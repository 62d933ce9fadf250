"""Shapes, alerts and discovery on seeded data, beside the textbook tests.

ANTIMODE_DATASETS=... python -m benchmarks.drift [shape] [steady] [drifts] [days] [discovery]
"""

import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

import diptest
import numpy as np

import antimode
from antimode.config import Config
from antimode.monitor.drift.history import DAY
from antimode.schema import format_duration
from antimode.stats.shape import describe_shape
from benchmarks.drift_days import CASES
from benchmarks.drift_traffic import (
    CONFIG,
    SCORE,
    Source,
    Stream,
    hump,
    mix,
    steady_sources,
)

PLAIN = ("dip test", "KS test", "mean threshold")


def mixed(rng, low):
    return np.where(low, rng.beta(1.2, 12, len(low)), rng.beta(12, 1.2, len(low)))


SHAPES = {
    "Beta(12, 1.2)": ("unimodal", lambda rng, n: rng.beta(12, 1.2, n)),
    "Five-point scale, one hump": ("unimodal", lambda rng, n: rng.binomial(4, 0.65, n) / 4),
    "One hump, rounded to 0.1": (
        "unimodal",
        lambda rng, n: rng.normal(0.7, 0.12, n).clip(0, 1).round(1),
    ),
    "Flat": ("unimodal", lambda rng, n: rng.random(n)),
    "60/40 mix": ("bimodal", lambda rng, n: mixed(rng, rng.random(n) < 0.4)),
    "97/3 mix": ("bimodal", lambda rng, n: mixed(rng, rng.random(n) < 0.03)),
    "Pass/fail": ("binary", lambda rng, n: (rng.random(n) < 0.8).astype(float)),
}

DRIFTS = {
    "5% collapse, within two windows": (mix(0), mix(0.05), 2),
    "Split at the same mean, within one": (
        hump(0.75, 0.06),
        mix(0.5, hump(0.92, 0.04), hump(0.58, 0.04)),
        1,
    ),
    "Low mode from 25% to 35%, within two": (mix(0.25), mix(0.35), 2),
}


def shape_of(scores):
    counts = np.bincount(SCORE.grid.cells(scores), minlength=SCORE.grid.size)
    return describe_shape(SCORE.grid.values(), counts.astype(float))


def shape_accuracy(name, runs):
    """The share of runs that are right: ours, and the plain dip test's on one mode or more."""
    expected, draw = SHAPES[name]
    samples = [draw(np.random.default_rng(seed), 1000) for seed in range(runs)]
    ours = [shape_of(sample).kind == expected for sample in samples]
    dip = [(diptest.diptest(s)[1] < 0.05) == (expected != "unimodal") for s in samples]
    return np.mean(ours), np.mean(dip)


def plain_flags(now, before, rng):
    """Dip and KS tests at 5%, and a mean worse by 3% of the range, or by 20% for an amount."""
    counts = now.counts.astype(int)
    counts = rng.binomial(counts, min(2000 / now.n, 1))
    sample = np.repeat(np.arange(len(counts), dtype=float), counts)
    if np.count_nonzero(before.counts) > 21:
        sample += rng.random(len(sample))  # the grid's ties are not the scores' own
    gap = np.abs(np.cumsum(now.counts / now.n - before.counts / before.n)).max()
    worse = (now.mean - before.mean) * (1 if now.metric.lower_is_better else -1)
    return (
        len(sample) > 3 and diptest.diptest(sample)[1] < 0.05,
        gap * (1 / now.n + 1 / before.n) ** -0.5 > 1.358,
        worse > (0.2 * before.mean if now.metric.kind == "amount" else 0.03),
    )


def plain_alerts(stream, sources, windows):
    """Run the stream, and note the window in which each plain test's flag goes up."""
    rng, raised, onsets = np.random.default_rng(0), set(), {name: [] for name in PLAIN}
    for _ in range(windows):
        stream.run(sources, 1)
        window, reference = stream.read(stream.now - CONFIG.window, stream.now), stream.trailing()
        for series in sorted(window.keys() & reference.keys()):
            if series.metric != sources[series[:2]].metric.name:
                continue
            flags = plain_flags(window[series], reference[series], rng)
            for name, flag in zip(PLAIN, flags, strict=True):
                if flag and (name, series) not in raised:
                    onsets[name].append((series.variant, stream.now))
                (raised.add if flag else raised.discard)((name, series))
    return onsets


def caught_once(name, runs):
    """The share of runs with exactly one alert, in time, over 2 steady windows and 6 bad ones."""
    before, after, limit = DRIFTS[name]
    right = Counter()
    for seed in range(runs):
        steady, drifted = ({("v", "all"): Source(chances)} for chances in (before, after))
        stream = Stream(seed).fill(steady)
        early = plain_alerts(stream, steady, 2)
        start, deadline = stream.now, stream.now + limit * CONFIG.window
        late = plain_alerts(stream, drifted, 6)
        right["Antimode"] += [
            (alert.kind, start < alert.time.timestamp() <= deadline) for alert in stream.changes
        ] == [("bimodal_drift", True)]
        for plain in PLAIN:
            in_time = [at <= deadline for _, at in late[plain]]
            right[plain] += not early[plain] and in_time == [True]
    return [right[method] / runs for method in ("Antimode", *PLAIN)]


def false_alerts(stream, learning):
    """Every message but an ending, once the variant's cycle has had its days to be learnt."""
    return [
        alert
        for alert in stream.changes
        if alert.state == "firing"
        and (alert.worsened_at or alert.time).timestamp() > learning[alert.variant] * DAY
    ]


def runs_of(case):
    """Fewer where each run is a week long."""
    return 24 if "each day" in case or "third day" in case else 60


def on_real_days(name, runs):
    right, waits = zip(*map(CASES[name], range(runs)), strict=True)
    return f"{np.mean(right):.0%}", "" if None in waits else format_duration(np.median(waits))


def attribute_events(seed, n, attributes, planted):
    """Scores with a 3% low mode, and 80% more of it in one slice or in as many events at random."""
    rng = np.random.default_rng(seed)
    columns = {
        "tenant": rng.choice(["acme", "globex", "initech", "umbrella"], n),
        "language": rng.choice(["en", "de", "fr", "ja"], n, p=[0.5, 0.25, 0.15, 0.1]),
    }
    for index in range(attributes - 2):
        levels = [f"v{level}" for level in range(2 + index)]
        columns[f"a{index}"] = rng.choice(levels, n) if index % 3 else rng.lognormal(5, 1, n)
    inside = (columns["tenant"] == "acme") & (columns["language"] == "de")
    low = rng.random(n) < np.where(inside if planted else rng.permutation(inside), 0.83, 0.03)
    table = {"faithful": mixed(rng, low), **columns}
    rows = zip(*(column.tolist() for column in table.values()), strict=True)
    return [dict(zip(table, row, strict=True)) for row in rows]


def discover(events, metric="faithful", **sections):
    config = Config.parse({"rubric": {metric: {"type": "provided"}}, **sections})
    return antimode.discover(events, config, metric=metric)


def discovery_rates(runs):
    """How often the planted rule comes first, and how often anything is found in noise."""
    named = [discover(attribute_events(seed, 4000, 20, True)).slices for seed in range(runs)]
    wanted = [{"tenant=acme", "language=de"}]
    right = [[set(s.rule.split(" & ")) for s in found[:1]] == wanted for found in named]
    false = [discover(attribute_events(seed, 4000, 20, False)).found for seed in range(runs)]
    return np.mean(right), np.mean(false)


def bbh_rules(datasets):
    with (datasets / "bbh" / "results.jsonl").open() as lines:
        direct = [row for row in map(json.loads, lines) if row["model"] == "direct"]
    return [found.rule for found in discover(direct, "correct", fields={"id": "item_id"}).slices]


def table(*rows):
    print(*(f"| {' | '.join(map(str, row))} |" for row in rows), "", sep="\n")


def percents(shares):
    return [f"{share:.1%}" for share in shares]


def main(parts):
    datasets = Path(os.environ["ANTIMODE_DATASETS"])
    if "shape" in parts:
        rows = [(n, kind, *percents(shape_accuracy(n, 1000))) for n, (kind, _) in SHAPES.items()]
        table(("Scores", "Right answer", "Antimode", "dip test"), *rows)
    if "steady" in parts:
        stream, (sources, learning) = Stream(seed=0), steady_sources(datasets, 200)
        onsets = plain_alerts(stream, sources, 30 * 24)
        false = false_alerts(stream, learning)
        counts = [
            len(false),
            *(sum(at > learning[v] * DAY for v, at in o) for o in onsets.values()),
        ]
        table(("", "Antimode", *PLAIN), ("False alerts", *counts))
        print(*(f"{alert.time} {alert.title}. {alert.summary}" for alert in false), sep="\n")
    if "drifts" in parts:
        table(("", "Antimode", *PLAIN), *[(n, *percents(caught_once(n, 400))) for n in DRIFTS])
    if "days" in parts:
        table(
            ("", "Right", "Median wait"),
            *[(name, *on_real_days(name, runs_of(name))) for name in CASES],
        )
    if "discovery" in parts:
        table(("Planted rule named", "Slice found in noise"), percents(discovery_rates(200)))
        print("BIG-Bench Hard:", *bbh_rules(datasets), sep="\n  ")
        events = attribute_events(0, 100_000, 30, True)
        lines = [json.dumps(event) for event in events]
        seconds = []
        for work in (lambda: discover(events), lambda: [json.loads(line) for line in lines]):
            start = time.process_time()
            work()
            seconds.append(time.process_time() - start)
        ratio = seconds[0] / seconds[1]
        print(f"100,000 events: {seconds[0]:.1f} s of CPU, {ratio:.1f} times decoding their JSON")


if __name__ == "__main__":
    main(sys.argv[1:] or ["shape", "steady", "drifts", "days", "discovery"])
