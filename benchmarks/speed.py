"""Speed and memory on 1 KB events, with three criteria, three slice attributes and a rollout.

python -m benchmarks.speed [replay] [kafka] [gate] [gate-unkeyed] [growth] [look] [--events N]

Rates are given by the wall clock and by CPU time. Only the second means much on a busy machine.
Other processes are measured through /proc, so it needs Linux.
"""

import argparse
import json
import multiprocessing
import os
import re
import threading
import time
from collections import deque
from contextlib import closing, contextmanager
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import redis
from kafka import KafkaConsumer, KafkaProducer

import antimode
from antimode.backends.log import Cursor
from antimode.backends.redis import RedisStore
from antimode.config import Config
from antimode.guard.spec import RolloutSpec
from antimode.hooks.outbox import Outbox
from antimode.ingest.scoring import Scorer
from antimode.offline.files import FileEvents
from antimode.rollouts.guard_loop import Guard
from antimode.rollouts.starts import Starts
from antimode.rollouts.store import Rollouts
from antimode.state.positions import total_counts
from antimode.state.watermark import read_positions
from antimode.worker.shard import Intake, Shard
from tests.distributed.traffic import ARMS, BREACH, CONFIG, Traffic
from tests.servers.deployment import Deployment
from tests.servers.kafka import Kafka
from tests.servers.receiver import HookReceiver
from tests.servers.redis import Redis
from tests.servers.server import wait_until

# Short waits, so that the guard does all its work on the events within the run.
LIVE = CONFIG | {
    "guard": CONFIG["guard"]
    | {"min_duration": 0, "warmup": 0, "lateness": "5s", "unit_window": "2s"},
    # A backlog must not stop the rollout, or the guard would have no work.
    "limits": {"max_lag": "1d"},
}


def stream(turns=4):
    """Endless (unit, line), quick to make. Both arms get the same answers in other orders."""
    traffic = Traffic()
    bodies = [json.dumps(traffic.event(id=None, unit=None, variant="")) for _ in range(20_011)]
    tails = cycle([body.replace('"variant": "", ', "").encode()[1:] for body in bodies])
    for number in count():
        unit = b"conversation-%d" % (number // turns)
        head = b'{"id": "%024x", "unit": "%b", "variant": "v%d", '
        yield unit, head % (number, unit, 1 + number // turns % 2) + next(tails)


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return np.array([time.perf_counter() - wall, time.process_time() - cpu]), result


def report(name, rates, baseline=None):
    line = f"{name:34} {rates[0]:9,.0f} a second, {rates[1]:9,.0f} a CPU second"
    if baseline is not None:
        line += "; of the baseline {:.3f} and {:.3f}".format(*rates / baseline)
    print(line)


def measure_replay(bench):
    events, path = bench.events, bench.folder / "events.jsonl"
    lines = [
        b'{"time": %.3f, %b' % (1.8e9 + number / 1000, line[1:])
        for number, (_, line) in enumerate(islice(stream(), events))
    ]
    path.write_bytes(b"\n".join(lines))

    def parse_all():
        for line in lines:
            json.loads(line)

    def replay(source):
        seconds, result = timed(lambda: antimode.replay(source, Config.parse(LIVE), **ARMS))
        assert (result.events, result.verdict) == (events, "wait"), result.reason
        return events / seconds

    of_file, baseline = replay(FileEvents(str(path))), events / timed(parse_all)[0]
    report(f"json.loads, {path.stat().st_size // events} bytes", baseline)
    report("replay of a file", of_file, baseline)
    report("replay of dicts", replay([*map(json.loads, lines)]), baseline)


def cpu_seconds(processes):
    stats = [Path(f"/proc/{p.pid}/stat").read_text().rpartition(")")[2].split() for p in processes]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def megabytes(process, kind):
    return (
        int(re.search(rf"{kind}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        / 1024
    )


class Bench:
    def __init__(self, folder, kafka, redis, events):
        self.folder, self.kafka, self.redis, self.events = folder, kafka, redis, events

    @contextmanager
    def deployment(self, workers, config=LIVE):
        with Deployment(
            self.folder, self.kafka, self.redis, config, shards=6, partitions=6
        ) as made:
            made.env["ANTIMODE_KAFKA_SESSION_TIMEOUT"] = "10s"
            made.add_replicas(workers)
            made.replicas[0].post("/v1/rollouts", ARMS | {"name": "v2"})
            yield made
            made.admin.delete_topics([made.topic])

    def drain(self, made, events, keyed=True, producer=None, turns=4):
        """Fills the topic while the workers are down. Then (events, wall, CPU, MB) as they work."""
        for replica in made.replicas:
            replica.process.terminate()
            replica.process.wait()
        producer = producer or made.producer
        for number, (unit, line) in enumerate(islice(stream(turns), events)):
            producer.send(made.topic, line, key=unit if keyed else None)
            if number % 50_000 == 0:
                producer.flush()
        producer.flush()
        starts = [threading.Thread(target=replica.start) for replica in made.replicas]
        for start in starts:
            start.start()
        for start in starts:
            start.join()
        made.wait_for_members(len(starts))
        store = RedisStore(self.redis.url, f"antimode:{made.name}")
        processes, samples = [replica.process for replica in made.replicas], []
        while not samples or samples[-1][0] < events:
            counted = total_counts(read_positions(store))["counted"]
            if counted > (samples[-1][0] if samples else 0):
                size = max(megabytes(process, "VmRSS") for process in processes)
                samples.append([counted, time.perf_counter(), cpu_seconds(processes), size])
            time.sleep(0.05)
        # The guard weighs a backlog once it has been read, and that is part of the CPU time.
        wait_until(lambda: made.replicas[0].get("/v1/rollouts/v2")["canary_units"] or time.sleep(1))
        samples[-1][2] = cpu_seconds(processes)
        return np.array(samples)


def rates(samples):
    events, *seconds, _ = samples[-1] - samples[0]
    return events / np.array(seconds)


def bare_loop(bench, topic):
    with KafkaConsumer(
        topic, bootstrap_servers=bench.kafka.address, auto_offset_reset="earliest"
    ) as consumer:

        def read(events):
            done = 0
            while done < events:
                for records in consumer.poll(1000).values():
                    done += len([json.loads(record.value) for record in records])
            return done

        first = read(1)
        seconds, events = timed(lambda: read(bench.events - first))
    return events / seconds


def measure_kafka(bench):
    with bench.deployment(1) as made:
        keyed = rates(bench.drain(made, bench.events))
        baseline = bare_loop(bench, made.topic)
    report("bare kafka-python and json.loads", baseline)
    report("one worker, keyed by unit", keyed, baseline)
    with bench.deployment(1) as made:
        report("one worker, unkeyed", rates(bench.drain(made, bench.events, False)), baseline)
    with bench.deployment(2) as made:
        two = rates(bench.drain(made, bench.events))
    report("two workers, keyed by unit", two, baseline)
    print(f"CPU an event, two workers to one: {keyed[1] / two[1]:.2f}")


def measure_gate(bench, keyed=True):
    with bench.deployment(1) as made:
        rate = rates(bench.drain(made, bench.events, keyed))[0] / 2
    hooked = LIVE | {"hooks": [{"type": "webhook", "url": (receiver := HookReceiver()).url}]}
    with receiver, bench.deployment(1, hooked) as made:
        made.wait_for_members(1)
        with loaded(made, rate, keyed):
            processes = [replica.process for replica in made.replicas]
            began, used = time.perf_counter(), cpu_seconds(processes)
            beside, own = gate_delays(made, receiver, "unit" if keyed else None)
            share = (cpu_seconds(processes) - used) / (time.perf_counter() - began)
    # This is well over half, since live traffic is committed in much smaller rounds than a backlog.
    print(f"at half of the rate at which it drains a backlog, it used {share:.2f} of a core")
    median, p99 = np.percentile(beside + own, [50, 99])
    print(
        f"gate to webhook, {'keyed by unit' if keyed else 'unkeyed'}, {len(beside + own)} trials: "
        f"p50 {median:.2f} s, p99 {p99:.2f} s; "
        f"longest {max(beside):.2f} s beside the loaded rollout and {max(own):.2f} s in it"
    )


@contextmanager
def loaded(made, rate, keyed):
    """From another process, or the load would delay this one's sending and hearing of a gate."""
    context = multiprocessing.get_context("spawn")
    began, done = context.Event(), context.Event()
    arguments = made.kafka.address, made.topic, rate, keyed, began, done
    (loader := context.Process(target=offer, args=arguments)).start()
    try:
        assert began.wait(60)
        yield
    finally:
        done.set()
        loader.join()


def offer(address, topic, rate, keyed, began, done):
    options = {"batch_size": 256 << 10, "linger_ms": 20, "metrics_enabled": False}
    next(lines := stream())
    with closing(KafkaProducer(bootstrap_servers=address, **options)) as producer:
        began.set()
        start = time.time()
        for number, (unit, line) in enumerate(lines):
            producer.send(topic, line, key=unit if keyed else None)
            if number % 100 == 0 and done.wait(start + number / rate - time.time()):
                print(f"offered {number / (time.time() - start):,.0f} events a second")
                return


def gate_delays(made, receiver, key, lives=(20.3, 19.7, 20.8, 21.3, 10.2)):
    """The delays of gates that break in idle rollouts, four a second, and in the loaded one.

    A gate breaks once, so each trial has a rollout of its own. The loaded one's breaks after each
    of its `lives`, in seconds. They end around its looks, which are the worst moments.
    """
    # Started from here, or the service would spend much of its time on starts.
    store, config = RedisStore(made.redis.url, f"antimode:{made.name}"), Config.parse(made.config)
    rollouts, rng = (
        Rollouts(store, config, Outbox(store, ()), lambda: None),
        np.random.default_rng(0),
    )
    starts, sent = Starts(store, config, rollouts, Outbox(store, ()), lambda *_: []), {}

    def start(canary, baseline="idle"):
        return starts.start(RolloutSpec(name=canary, baseline=baseline, canary=canary), force=True)

    def break_gate(rollout):
        sent[rollout.id] = time.time()
        made.produce([BREACH | {"variant": rollout.canary, "unit": rollout.id}], key)

    def heard():
        return {r.json["data"]["id"]: r.time for r in reversed(receiver.requests)}

    names, own = (f"gate-{trial}" for trial in count()), []
    idle = deque(map(start, islice(names, 3)))
    made.replicas[0].post("/v1/rollouts/v2/revert", {"reason": "to time its looks"})
    for life in lives:
        busy, end = start("v2", "v1"), time.time() + life
        while (left := end - time.time()) > 0:
            break_gate(idle.popleft())
            idle.append(start(next(names)))
            time.sleep(min(rng.uniform(0.1, 0.35), left))
        break_gate(busy)
        own.append(busy.id)
        wait_until(lambda: sent.keys() <= heard().keys() or time.sleep(0.2))
    delays = {rollout: at - sent[rollout] for rollout, at in heard().items() if rollout in sent}
    return [delays[r] for r in delays.keys() - own], [delays[r] for r in own]


def measure_growth(bench):
    """Twenty times `--events`, each a unit. By default that passes every bound on memory."""
    events = 20 * bench.events
    client = redis.Redis.from_url(bench.redis.url)
    client.flushall()
    with bench.deployment(1) as made, client:
        producer = made.new_producer(compression_type="lz4")
        samples = bench.drain(made, events, producer=producer, turns=1)
        peak, used = megabytes(made.replicas[0].process, "VmHWM"), client.info("memory")
    tenths = [samples[samples[:, 0] <= events * tenth / 10] for tenth in range(1, 11)]
    report(f"the first {events // 10:,}", rates(tenths[0]))
    report(f"all {events:,}", rates(samples), rates(tenths[0]))
    print("worker MB at each tenth:", *[round(part[-1, 3]) for part in tenths], f"peak {peak:.0f}")
    print(f"Redis: {used['used_memory_human']}, peak {used['used_memory_peak_human']}")


def measure_look(bench, new_events=10_000):
    config = Config.parse(LIVE | {"guard": LIVE["guard"] | {"lateness": 0, "unit_window": 0}})
    store, scorer, traffic = RedisStore(bench.redis.url, "look"), Scorer(config), Traffic()
    rollouts = Rollouts(store, config, Outbox(store, ()), lambda: None)
    identity = (
        Starts(store, config, rollouts, Outbox(store, ()), lambda *_: [])
        .start(RolloutSpec(name="v2", **ARMS))
        .id
    )
    shard, guard, looks = Shard(store, config, 0, 1), Guard(store, rollouts, lambda: None), []
    values = np.random.default_rng(0).integers(26, size=(20, new_events, 3)).tolist()
    for rows in values:
        slices = [dict(zip(config.slices, row, strict=True)) for row in rows]
        events = [traffic.event(attributes=row, time=time.time()) for row in slices]
        records, now = [scorer.score(scorer.parse(event)) for event in events], time.time()
        intake = Intake(records, cursors={"log": Cursor(0, now)}, latest=now)
        assert shard.commit(intake, rollouts.running())
        looks.append(timed(lambda: guard.look(identity))[0] * 1000)
        time.sleep(1)
    checks, (wall, cpu) = len(rollouts.get("v2").checks), np.median(looks[5:], axis=0)
    print(
        f"a look over {checks:,} checks and {new_events:,} new events, with its commit: "
        f"{wall:.0f} ms, {cpu:.0f} ms of CPU"
    )


PARTS = {
    "replay": measure_replay,
    "kafka": measure_kafka,
    "gate": measure_gate,
    "gate-unkeyed": partial(measure_gate, keyed=False),
    "growth": measure_growth,
    "look": measure_look,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--events", type=int, default=300_000)
    options = parser.parse_args()
    with (
        TemporaryDirectory() as folder,
        Kafka(Path(folder, "kafka")) as kafka,
        Redis(Path(folder, "redis")) as store,
    ):
        bench = Bench(Path(folder), kafka, store, options.events)
        for name in options.parts:
            PARTS[name](bench)
            print(f"  ({name}: load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)")


if __name__ == "__main__":
    main()
