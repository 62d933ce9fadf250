"""What applications and scoring processes cost and gain, in the embedded service.

python -m benchmarks.processes [quiet] [workers] [gate] [--seconds 60]

`workers` and `gate` go by the wall clock, so they need a quiet machine. It reads /proc, on Linux.
"""

import argparse
import json
import threading
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speed import LIVE, cpu_seconds, megabytes, stream
from tests.distributed.traffic import ARMS, BREACH
from tests.servers.antimode import Antimode
from tests.servers.receiver import HookReceiver
from tests.servers.server import wait_until

SCORER = """
import time

def millisecond(event):
    until = time.thread_time() + 0.001
    while time.thread_time() < until:
        pass
    return 1.0
"""
BATCH = 500


def send(service, lines, count, prefix=""):
    for start in range(0, count, BATCH):
        body = b"\n".join(line for _, line in islice(lines, min(BATCH, count - start)))
        service.api.post(f"{prefix}/v1/events", content=body).raise_for_status()


def counted(service, prefix=""):
    time.sleep(0.1)
    return service.get(f"{prefix}/v1/status")["counted"]


def measure_quiet(folder, seconds):
    """Each has had some traffic, has a hook, and runs no rollout."""
    found = {}
    for count in (1, 20):
        with HookReceiver() as receiver:
            config = LIVE | {"hooks": [{"type": "webhook", "url": receiver.url}]}
            names = [f"app-{number}" for number in range(count)]
            files = {f"{name}.yaml": json.dumps(config | {"name": name}) for name in names[1:]}
            given = {"config": config | {"name": names[0]}, "files": files, "options": ["-c", "."]}
            with Antimode(folder / f"quiet-{count}", **given) as service:
                for prefix in (f"/apps/{name}" for name in names):
                    send(service, stream(), 100, prefix)
                    wait_until(lambda prefix=prefix: counted(service, prefix) == 100)
                time.sleep(10)
                before = cpu_seconds([service.process])
                time.sleep(seconds)
                share = (cpu_seconds([service.process]) - before) / seconds
                found[count] = np.array([share, megabytes(service.process, "VmRSS")])
        print(f"{count:2} quiet: {found[count][0]:.2%} of a core, {found[count][1]:.0f} MB")
    cpu, memory = found[20] / found[1]
    print(f"twenty to one: {cpu:.2f} times the idle CPU, {memory:.2f} times the memory")


def drain_rate(service, lines, events):
    """From the first commit of a backlog until its last."""
    before = counted(service)
    send(service, lines, events)
    queued = counted(service)
    first = wait_until(lambda: (now := counted(service)) > queued and now, 600)
    began = time.perf_counter()
    wait_until(lambda: counted(service) == before + events, 3600)
    return (before + events - first) / (time.perf_counter() - began)


def measure_workers(folder, seconds):
    own = {"own": {"type": "python", "function": "scorers:millisecond"}}
    given = {"config": LIVE | {"rubric": LIVE["rubric"] | own}, "files": {"scorers.py": SCORER}}
    rates = {}
    for workers in (1, 2):
        options = ["--workers", str(workers)]
        with Antimode(folder / f"workers-{workers}", options=options, **given) as service:
            service.post("/v1/rollouts", ARMS | {"name": "v2"})
            send(service, lines := stream(), 200)
            service.wait_for_count(200)
            rates[workers] = drain_rate(service, lines, round(500 * seconds))
        print(f"--workers {workers}: {rates[workers]:,.0f} events a second")
    print(f"two workers to one: {rates[2] / rates[1]:.2f}")


def measure_gate(folder, seconds):
    for layout in (
        ["--workers 0"],
        ["--workers 1"],
        ["--role api", "--role worker", "--role jobs"],
    ):
        with HookReceiver() as receiver, ExitStack() as running:
            config = LIVE | {"hooks": [{"type": "webhook", "url": receiver.url}]}
            service, *_ = [
                running.enter_context(
                    Antimode(folder / layout[0], config=config, options=each.split())
                )
                for each in layout
            ]
            rate, delays = gate_delays(service, receiver, seconds)
        median, p99 = np.percentile(delays, [50, 99])
        print(
            f"gate to webhook, {' and '.join(layout)}, at {rate:,.0f} events a second: "
            f"p50 {median:.2f} s, p99 {p99:.2f} s of {len(delays)}"
        )


def gate_delays(service, receiver, seconds):
    """At half of the rate that it can take in and count. Each trial has a rollout of its own."""
    service.post("/v1/rollouts", ARMS | {"name": "v2"})
    send(service, lines := stream(), BATCH)
    service.wait_for_count(BATCH)
    began, events = time.time(), round(1000 * seconds)
    send(service, lines, events)
    wait_until(lambda: counted(service) == BATCH + events, 3600)
    rate, done, delays = events / (time.time() - began) / 2, threading.Event(), []

    def load():
        due = time.time()
        while not done.wait((due := due + BATCH / rate) - time.time()):
            send(service, lines, BATCH)

    def heard(rollout):
        return next((r.time for r in receiver.requests if r.json["data"]["id"] == rollout), None)

    (loader := threading.Thread(target=load)).start()
    try:
        for name in (f"gate-{trial}" for trial in range(round(2 * seconds))):
            started = service.post("/v1/rollouts", {"name": name, "baseline": "a", "canary": name})
            time.sleep(0.3)
            sent = time.time()
            service.post("/v1/events", BREACH | {"variant": name})
            delays.append(wait_until(lambda started=started: heard(started["id"])) - sent)
    finally:
        done.set()
        loader.join()
    return rate, delays


def main():
    measures = {"quiet": measure_quiet, "workers": measure_workers, "gate": measure_gate}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(measures))
    parser.add_argument("--seconds", type=float, default=60)
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        for part in given.parts or measures:
            measures[part](Path(folder), given.seconds)


if __name__ == "__main__":
    main()
