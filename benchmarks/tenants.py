"""What /metrics and /v1/profile cost with 20 variants and 1,000 tenants, as the history grows.

python -m benchmarks.tenants [--hours 1 168] [--events 40000] [--shards 6]

Each hour has `--events` events with three criteria, so there are 140,000 series. Times are
CPU seconds. The baseline is `json.loads` on 100,000 events of 1 KB, in the same run.
"""

import argparse
import json
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from fastapi.testclient import TestClient

from antimode.backends.store import Change
from antimode.config import Config
from antimode.ingest.scoring import Scorer
from antimode.rubric.batch import columns_of
from antimode.runtime.service import Service
from antimode.state.counts.counters import CounterRuns
from antimode.state.counts.windows import WindowWriter
from antimode.web.app import create_app
from antimode.web.settings import ServerSettings
from tests.distributed.traffic import CONFIG, Traffic

VARIANTS, TENANTS = 20, 1000
SETTINGS = CONFIG | {"slices": ["tenant"], "limits": {"slice_values": TENANTS}}
PATHS = {
    "a later scrape": "/metrics",
    "a page of 1,000 rows": "/v1/profile?limit=1000",
    "one row": "/v1/profile?variant=v7&slice=tenant=t7&metric=helpful",
}


def one_hour(config, events):
    scorer, traffic = Scorer(config), Traffic()
    made = (
        traffic.event(
            variant=f"v{number % VARIANTS}",
            attributes={"tenant": f"t{number // VARIANTS % TENANTS}"},
            time=1.0,
        )
        for number in range(events)
    )
    batch = columns_of([scorer.score(scorer.parse(event)) for event in made])
    return replace(batch, time=np.random.default_rng(0).uniform(0, 3600, events))


def add_hour(service, writers, hour, start):
    """Past the minutes that are kept, when in its hour an event came makes no difference."""
    recent = start > service.store.now() - 4 * 3600
    hour = replace(hour, values=np.random.default_rng(int(start)).permutation(hour.values))
    for shard, (windows, counters) in enumerate(writers):
        part = hour.take(hour.identity % len(writers) == shard)
        part = replace(part, time=start + part.time * recent)
        windows.count(change := Change(), labelled := windows.label(part))
        counters.count(change, labelled)
        assert service.store.commit(change)


def cost(client, path):
    began = time.process_time()
    response = client.get(path)
    assert response.status_code == 200, response.text
    return time.process_time() - began, len(response.content)


def measure(service, baseline):
    def report(name, seconds, size):
        of = seconds / baseline
        print(f"  {name:24} {seconds:6.3f} s, {of:5.2f} of the baseline, {size / 1000:6,.0f} kB")

    def client():
        return TestClient(create_app(service, ServerSettings()), base_url="http://localhost")

    first = [cost(client(), "/metrics") for _ in range(3)]
    report("a first scrape", *np.median(first, axis=0))
    cost(warm := client(), "/metrics")
    for name, path in PATHS.items():
        report(name, *np.median([cost(warm, path) for _ in range(3)], axis=0))
    tracemalloc.start()
    cost(client(), "/metrics")
    print(f"  a scrape's peak memory: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, nargs="+", default=[1, 168])
    parser.add_argument("--events", type=int, default=40_000)
    parser.add_argument("--shards", type=int, default=6)
    options = parser.parse_args()
    lines, began = Traffic().lines(1000) * 100, time.process_time()
    for line in lines:
        json.loads(line)
    print(f"baseline: {(baseline := time.process_time() - began):.3f} s")

    config, now = Config.parse(SETTINGS), time.time() // 3600 * 3600 - 3000
    hour, filled = one_hour(config, options.events), 0
    with TemporaryDirectory() as folder:
        service = Service.embedded(config, Path(folder), clock=lambda: now)
        service.reports_counts = True
        writers = [
            (WindowWriter(service.store, config, shard), CounterRuns(service.store, shard))
            for shard in range(options.shards)
        ]
        for hours in sorted(options.hours):
            for age in range(filled, hours):
                add_hour(service, writers, hour, now - (age + 1) * 3600)
            print(f"{(filled := hours)} hours of history", flush=True)
            measure(service, baseline)
        service.close()


if __name__ == "__main__":
    main()
