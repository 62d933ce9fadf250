"""What format 2's capture adds to the shared scenario. Each rollout has variants of its own."""

import random

from tests.state import scenario

RUNNING = ["shadow", "live", "worse", "split", "gate", "shop.argo"]
FINISHED = ["promoted", "reverted"]
READS = [
    *scenario.READS,
    *(f"/v1/rollouts/{name}{part}" for name in RUNNING + FINISHED for part in ("", "/audit")),
    "/v1/rollouts/old/audit?attempt=1",
    "/v1/rollouts/old/audit?attempt=2",
    "/v1/examples?variant=rated",
]
USUAL = {"safe": 1}
ERROR = {"id": "failed", "variant": "erring", "time": scenario.CAPTURED - 25, "error": "timeout"}
TOLERANCES = {"errors": 0.2, "escalation": 0.3, "latency_p95": "100%", "cost": "100%"}
SETTLED = 700
"""Seconds after which an event is evidence, even for the criterion with the longest wait."""


def settings(hook_url, judge_url):
    shared = scenario.settings(hook_url, judge_url)
    shared["rubric"] |= {
        "safe": {"type": "provided", "gate": True},
        "thumbs": {"type": "feedback", "wait": "4m"},
    }
    shared["guard"] |= {"min_units": 100, "min_duration": "10m"}
    shared["guard"]["tolerances"] |= dict.fromkeys(["safe", "safe.missing", "safe.low"], 0.2)
    # Short memories keep the archives small.
    return shared | {"examples": {"keep": "30m"}, "limits": {"late_window": "1h"}}


def arms(name):
    return {"baseline": f"{name}-a", "canary": f"{name}-b"}


def argo(stage):
    deploy = {"namespace": "shop", "name": "argo", "revision": "7", "step": 1, "weight": 50}
    return deploy | arms("shop.argo") | {"stage": stage}


def traffic(name, numbers, now, paired=False, turns=1, is_bad=lambda event: False):
    """Each number is a unit, which both arms answer if `paired`. `is_bad` harms the canary."""
    events = []
    for n in numbers:
        draw = random.Random(f"{name}{n}").random
        language = "de" if draw() < 0.3 else "en"
        for arm in (0, 1) if paired else (n % 2,):
            for turn in range(turns):
                event = USUAL | {
                    "id": f"{n}-{turn}",
                    "time": now - turns + turn,
                    "variant": f"{name}-{'ab'[arm]}",
                    "language": language,
                    "helpful": 4 + (draw() < 0.02),
                    "latency_ms": 800 + 100 * int(4 * draw()),
                    "cost_usd": 0.002 + 0.001 * (draw() < 0.5),
                    "escalated": draw() < 0.02,
                    "error": draw() < 0.02,
                    "good": int(draw() < 0.97),
                }
                if turns > 1:
                    event["unit"] = f"{name}-{n}"
                if paired:
                    event |= {"pair": f"{name}-{n}-{turn}", "shadow": bool(arm)}
                if draw() < 0.1:
                    event["thumbs"] = int(draw() < 0.9)
                events.append(event | {"good": 0} if arm and is_bad(event) else event)
    return events
