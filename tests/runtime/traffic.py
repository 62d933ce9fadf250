import random

QUICK = {"interval": "100ms", "min_duration": 0, "warmup": 0, "lateness": "1s"}
CONFIG = {"rubric": {"good": {"type": "provided"}}, "slices": ["language"], "guard": QUICK}
ARMS = {"name": "v2", "baseline": "v1", "canary": "v2"}


def pairs(count, baseline=1.0, canary=1.0, start=0, **fields):
    """Paired events whose `good` passes at these rates. Equal rates give equal scores."""
    draw = random.Random(start).random
    events = []
    for number in range(start, start + count):
        ease = draw()
        for variant, rate in (("v1", baseline), ("v2", canary)):
            event = {"id": number, "pair": number, "variant": variant, "good": int(ease < rate)}
            events.append(event | {"language": "en"} | fields)
    return events


def row(service, variant, metric, slice="all", window="1h"):
    found = service.get("/v1/profile", variant=variant, metric=metric, slice=slice, window=window)
    return found["rows"][0] if found["rows"] else {}
