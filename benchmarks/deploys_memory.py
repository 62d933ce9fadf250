"""The service's memory, state and /metrics under 20 deploys a day, on a simulated clock.

python -m benchmarks.deploys_memory [DAYS]
"""

import json
import random
import resource
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from antimode.config import Config
from antimode.runtime.service import Service
from antimode.state.tables import LABELS, WATCH
from antimode.web.metrics.families import exposition
from benchmarks.drift import table
from tests.metrics import registry_of

CONFIG = {"rubric": {"good": {"type": "provided"}}, "slices": ["language", "tenant"]}
DEPLOYS, EVENTS, STEPS = 20, 6000, 80
"""Each a day."""


def run(folder, days):
    now, draw, seconds = 1_800_000_000.0, random.Random(0), 86400 / STEPS
    with closing(Service.embedded(Config.parse(CONFIG), folder, clock=lambda: now)) as service:
        for step in range(days * STEPS):
            now, variant = now + seconds, f"v{step * DEPLOYS // STEPS}"
            events = (
                {"id": f"{step}-{n}", "time": now - seconds * draw.random(), "variant": variant}
                | {"language": draw.choice("abcde"), "tenant": f"t{draw.randrange(20)}"}
                | {"latency_ms": draw.lognormvariate(6.5, 0.5), "cost_usd": draw.random() / 100}
                | {"good": int(draw.random() > 0.03)}
                for n in range(EVENTS // STEPS)
            )
            service.ingest.accept(json.dumps(event).encode() for event in events)
            service.run_once()
            day, rest = divmod(step + 1, STEPS)
            if not rest and (day in (1, 5) or day % 10 == 0):
                known = LABELS.read(service.store).variants().values()
                yield (
                    day,
                    resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
                    len(exposition(registry_of(service).collect())) // 1000,
                    len(WATCH.table.encode(WATCH.read(service.store))) // 1000,
                    len(known),
                    variant in known,
                    len(service.alerts.all()),
                )


if __name__ == "__main__":
    names = "Day", "Peak MB", "/metrics kB", "Alert state kB", "Variants", "Live is named", "Alerts"
    with tempfile.TemporaryDirectory() as folder:
        table(names, *run(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 90))
