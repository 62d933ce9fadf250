"""How long each view takes to load in Chromium with 200 slices, against the same view with 2.

python -m benchmarks.page [--runs 5]

Wall times mean little on a busy machine. The CPU times of the service and of the browser's main
thread, which run one after the other, add up to about the wall time on an idle one.
"""

import argparse
import os
import random
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from tests.servers.browser import chromium
from tests.servers.server import wait_until
from tests.web.page.support import running

VIEWS = ["/", "/rollouts/r1", "/distributions"]
CRITERIA = ["helpful", "faithful", "polite"]
PAIRS = 6000
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def fill(site, slices):
    """An hour of traffic before a rollout, and as much again within it."""
    draw, now = random.Random(1), time.time()

    def event(number, variant):
        event = {"id": number, "pair": number, "variant": variant, "tenant": number % slices}
        event |= {"latency_ms": draw.lognormvariate(3, 0.3), "cost_usd": draw.uniform(1e-3, 2e-3)}
        past = {"time": now - 3500 * number / PAIRS - 5} if number < PAIRS else {}
        return event | past | {name: draw.betavariate(14, 4) for name in CRITERIA}

    site.send([event(n, arm) for n in range(PAIRS) for arm in ("old", "new")])
    site.start()
    site.send([event(n, arm) for n in range(PAIRS, 2 * PAIRS) for arm in ("old", "new")])
    wait_until(lambda: site.rollout().canary_units >= PAIRS / 2, seconds=600)
    site.post("/v1/rollouts/r1/revert", {"reason": "so that the guard rests during the runs"})


def load(page, url):
    """Wall seconds until it has loaded and is painted, then CPU seconds on each side."""
    page.goto("about:blank")
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def browser_cpu():
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    wall, cpu = time.perf_counter(), time.process_time()
    page.goto(url, wait_until="domcontentloaded")
    text_wall, service_cpu = time.perf_counter() - wall, time.process_time() - cpu
    page.evaluate(PAINTED)
    figures = text_wall, time.perf_counter() - wall, service_cpu, browser_cpu()
    tools.detach()
    return figures


def measure(browser, slices, runs):
    config = {
        "rubric": {name: {"type": "provided"} for name in CRITERIA},
        "slices": ["tenant"],
        "limits": {"slice_values": 200},
    }
    with (
        TemporaryDirectory() as folder,
        running(Path(folder), config) as site,
        browser.new_context() as context,
    ):
        fill(site, slices)
        context.set_default_timeout(300_000)
        page = context.new_page()
        results = {"first visit": load(page, site.url + VIEWS[1])}
        for view in VIEWS:
            loads = [load(page, site.url + view) for _ in range(runs)]
            results[view] = [median(column) for column in zip(*loads, strict=True)]
        return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    with chromium() as browser:
        few, many = (measure(browser, slices, runs) for slices in (2, 200))
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}. Seconds with 200 slices:")
    header = "wall: loaded", "wall: painted", "CPU: service", "CPU: browser", "CPU / 2 slices"
    print(f"{'':16}" + "".join(f"{name:>16}" for name in header))
    for view, figures in many.items():
        ratio = sum(figures[2:]) / sum(few[view][2:])
        print(f"{view:16}" + "".join(f"{figure:16.2f}" for figure in (*figures, ratio)))


if __name__ == "__main__":
    main()
