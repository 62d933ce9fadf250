import random
import uuid
from contextlib import contextmanager

from tests.team import support

CONFIG = {
    "rubric": {"faithful": {"type": "provided"}},
    "review": {"per_day": 50},
    "guard": {"min_units": 100_000, "silence": "30d"},
}


@contextmanager
def staged(config=None, **review):
    config = CONFIG | (config or {})
    with support.staged(config | {"review": config["review"] | review}) as stage:
        stage.draw = random.Random(0)
        yield stage


def answers(draw, count, variant="old", wrong=0.1, agrees=0.9, **more):
    """Each output says whether it is right, so that a simulated reviewer can tell."""
    events = []
    for _ in range(count):
        is_right, name = draw.random() >= wrong, uuid.UUID(int=draw.getrandbits(128)).hex
        said = {"input": "A question", "output": f"{'right' if is_right else 'wrong'} {name[:8]}"}
        score = float(is_right == (draw.random() < agrees))
        events.append({"id": name, "variant": variant, "faithful": score} | said | more)
    return events


def play(stage, events, seconds=60):
    """The requests are spread over that time."""
    stage.draw.shuffle(events)
    start, stage.now = stage.now, stage.now + seconds
    stage.send({"time": start + stage.draw.random() * seconds} | event for event in events)
    stage.wait(1)
    stage.wait(11)


def ask(api, headers=None, **query):
    reply = api.get("/v1/review/next", params={"criterion": "faithful"} | query, headers=headers)
    return reply.raise_for_status().json() if reply.status_code != 204 else None


def label(api, most=10**6, headers=None):
    """Simulated labels, until nothing is left. Gives the answers' texts."""
    seen = []
    while len(seen) < most and (task := ask(api, headers)):
        given = {"label": float(task["output"].startswith("right"))}
        api.post(f"/v1/review/{task['ticket']}", json=given, headers=headers).raise_for_status()
        seen.append(task["output"])
    return seen


def rows(api):
    found = api.get("/v1/calibration?criterion=faithful").raise_for_status().json()
    return {row["slice"].removeprefix("variant="): row for row in found["rows"]}
