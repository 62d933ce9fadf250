"""Random faults under load, on real Kafka and Redis. It fails unless every count is exact.

python -m benchmarks.faults [--faults 50] [--events 1000000] [--seed 0]
"""

import argparse
import os
import random
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.distributed.faults import (
    FAULTS,
    PATIENCE,
    Load,
    assert_exact,
    come_through,
    eventually,
    hook_ids,
)
from tests.distributed.traffic import CONFIG, Traffic
from tests.servers.deployment import Deployment
from tests.servers.kafka import Kafka
from tests.servers.receiver import HookReceiver
from tests.servers.redis import Redis


def run(deployment, receiver, options):
    draw, traffic, began = random.Random(options.seed), Traffic(options.seed), time.monotonic()
    deployment.add_replicas(3)
    service = deployment.replicas[0]
    # It lasts through every fault, so a clock that ran ahead would cost it pairs.
    service.post("/v1/rollouts", {"name": "pairs", "baseline": "left", "canary": "right"})
    faults = [draw.choice(FAULTS) for _ in range(options.faults)]
    with Load(deployment, traffic, rate=1500) as load:
        for done, fault in enumerate(faults, 1):
            victim = draw.choice(deployment.replicas)
            come_through(fault, deployment, victim, load, receiver, f"fault-{done}")
            elapsed = time.monotonic() - began
            print(f"{elapsed:5.0f} s {traffic.events:9,} events  {done}: {fault.__name__}")
            # Spread the events over the faults, however fast this machine gets through those.
            left = elapsed / done * max(len(faults) - done, 1)
            load.rate = min(max(round((options.events - traffic.events) / left), 500), 6000)
        eventually(lambda: traffic.events >= options.events, 10 * PATIENCE)
    assert_exact(service, traffic)
    assert all(len(hook_ids(receiver, f"fault-{n + 1}")) == 1 for n in range(len(faults)))
    eventually(lambda: service.get("/v1/rollouts/pairs")["canary_units"] >= load.pairs)
    pairs = service.get("/v1/rollouts/pairs")
    assert (pairs["verdict"], pairs["canary_units"]) == ("wait", load.pairs), pairs["reason"]
    assert not any(pairs["left_out"].values()), pairs["left_out"]

    print(dict(Counter(fault.__name__ for fault in faults)))
    print(
        f"Exact: {traffic.events:,} events counted once, "
        f"{service.get('/v1/status')['resends']:,} resends dropped, "
        f"{load.pairs:,} pairs joined and none late, {len(faults)} reverts under one hook id each. "
        f"{time.monotonic() - began:.0f} s, load average {os.getloadavg()[2]:.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with (
        TemporaryDirectory() as folder,
        Kafka(Path(folder, "kafka")) as kafka,
        Redis(Path(folder, "redis"), aof=True) as redis,
        HookReceiver() as receiver,
    ):
        # A broker's restart can part the halves of a pair for as long as it lasts.
        guard = CONFIG["guard"] | {"lateness": "2m"}
        config = CONFIG | {"guard": guard, "hooks": [{"type": "webhook", "url": receiver.url}]}
        with Deployment(folder, kafka, redis, config, shards=6, partitions=8) as deployment:
            run(deployment, receiver, options)


if __name__ == "__main__":
    main()
