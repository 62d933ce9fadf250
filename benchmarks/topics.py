"""Topics on CLINC150's questions (Larson et al., 2019), with failures planted and labels hidden.

python -m benchmarks.topics [CASE...] [--runs N] [--embeddings MODEL]
"""

import argparse
import json
import os
import time
from functools import cache
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

import antimode
from antimode import Config
from antimode.topics.topic import members

RUBRIC = {"rubric": {"good": {"type": "provided"}}}


@cache
def questions():
    """The texts, their domains and their intents."""
    path = Path(os.environ["ANTIMODE_DATASETS"], "clinc", "questions.jsonl")
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    return tuple(np.array([row[key] for row in rows]) for key in ("input", "domain", "intent"))


def events_of(texts, broken, seed):
    low = np.random.default_rng(seed).random(len(texts)) < np.where(broken, 0.85, 0.03)
    events = [
        {"id": f"{seed}-{row}", "input": str(text), "good": int(not bad)}
        for row, (text, bad) in enumerate(zip(texts, low, strict=True))
    ]
    return events, low


def trial(texts, broken, seed, config):
    """The result, and the first three topics' precision and recall on the held-out half."""
    events, low = events_of(texts, broken, seed)
    result = antimode.discover(events, config)
    topics = [found.topic for found in result.slices if found.topic][:3]
    if not topics:
        return result, 0.0, 0.0
    held_out = np.array([xxh3_64_intdigest(e["id"].encode()) >> 17 & 1 for e in events], bool)
    assert held_out.sum() == result.held_out
    inside = members(topics, texts[held_out].tolist(), config.encoder).any(axis=0)
    return result, broken[held_out][inside].mean(), inside[(broken & low)[held_out]].mean()


def report(cases, runs, config):
    figures, seed = [], 0
    for name, texts, broken in cases:
        for _ in range(runs):
            result, precision, recall = trial(texts, broken, seed := seed + 1, config)
            rules = [found.rule for found in result.slices]
            print(f"  {name:32} precision {precision:.2f} recall {recall:.2f} {rules}", flush=True)
            if precision:
                figures.append((precision, recall))
    print(f"a topic in {len(figures)} of {seed} runs, and in those:")
    for name, column in zip(("precision", "recall"), np.array(figures).T, strict=True):
        print(f"{name}: least {column.min():.2f}, median {np.median(column):.2f}")


def domains(runs, config):
    texts, domain, _ = questions()
    report([(name, texts, domain == name) for name in np.unique(domain)], runs, config)


def two_domains(runs, config):
    texts, domain, _ = questions()
    pairs = np.unique(domain).reshape(2, -1).T
    report([(" + ".join(pair), texts, np.isin(domain, pair)) for pair in pairs], runs, config)


def intents(runs, config):
    texts, _, intent = questions()
    report([(name, texts, intent == name) for name in np.unique(intent)[::15]], runs, config)


def unspaced(runs, config):
    texts, domain, _ = questions()
    texts = np.char.replace(texts, " ", "")
    report([(name, texts, domain == name) for name in np.unique(domain)], runs, config)


def nothing(runs, config):
    """A tenth of the questions fail, whatever they ask."""
    texts, alarms = questions()[0], 0
    for seed in range(200 * runs):
        rng = np.random.default_rng([seed, 1])
        events, _ = events_of(rng.choice(texts, 2000, False), rng.random(2000) < 0.1, seed)
        alarms += any(found.topic for found in antimode.discover(events, config).slices)
    print(f"a topic in {alarms} of {200 * runs} runs")


def speed(runs, config):
    texts, domain, _ = questions()
    rows = np.random.default_rng(0).integers(len(texts), size=(10_000, 50))
    long = np.array([" ".join(texts[row]) for row in rows])
    for name, asked in (("short", texts[rows[:, 0]]), ("2,000-character", long)):
        events, _ = events_of(asked, domain[rows[:, 0]] == "travel", 0)
        start = time.process_time()
        antimode.profile(events, config)
        middle = time.process_time()
        antimode.discover(events, config)
        spent = time.process_time() - middle
        print(f"10,000 {name} requests: {spent:.1f} CPU s, {spent / (middle - start):.0f} profiles")


if __name__ == "__main__":
    cases = {f.__name__: f for f in (domains, two_domains, intents, unspaced, nothing, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--embeddings")
    given = parser.parse_args()
    for case in given.cases or cases:
        print(case)
        cases[case](
            given.runs, Config.parse(RUBRIC | {"discovery": {"embeddings": given.embeddings}})
        )
