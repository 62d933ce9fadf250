import itertools
from pathlib import Path

from ruamel.yaml import YAML

from tests.servers.server import wait_until

ROOT = Path(__file__).parents[2]
TOKENS = {
    "ANTIMODE_TOKEN": "full-token",
    "ANTIMODE_INGEST_TOKEN": "ingest-token",
    "ANTIMODE_CONTROLLER_TOKEN": "controller-token",
    "ANTIMODE_METRICS_TOKEN": "metrics-token",
}
_CHECKS = "good", "good.low", "good.missing", "errors", "escalation"
CONFIG = {
    "rubric": {"good": {"type": "provided"}},
    "guard": {
        "interval": "100ms",
        "min_duration": 0,
        "warmup": 0,
        "lateness": "200ms",
        "unit_window": "200ms",
        "silence": "1s",
        "min_units": 40,
        "tolerances": dict.fromkeys(_CHECKS, 0.2),
    },
}
_numbers = itertools.count()


def documents(path):
    return list(YAML(typ="safe").load_all(ROOT / path))


def bearer(name):
    return {"Authorization": f"Bearer {TOKENS[f'ANTIMODE_{name}_TOKEN']}"}


def heard(service, receiver, cluster):
    def delivered():
        states = {delivery["state"] for delivery in service.get("/v1/deliveries")["deliveries"]}
        return not states & {"pending", "sending"}

    wait_until(delivered)
    ours = [r.json for r in receiver.requests if r.json["labels"].get("rollout") == cluster.rollout]
    return [message["type"].removeprefix("rollout.") for message in ours]


class Cluster:
    """A controller, and a router that splits traffic by its weight.

    Subclasses give `tick()`, which is one run of the controller's loop. `canary_score` is None for
    a canary that reports nothing.
    """

    def __init__(self, service):
        self.service, self.name = service, f"app{next(_numbers)}"
        self.rollout = f"shop.{self.name}"
        self.weight, self.weights, self.canary_score = 0, [], 1
        self.phase = "Progressing"

    def route(self, weight):
        self.weight = weight
        self.weights.append(weight)

    def serve(self):
        events = []
        for request in range(100):
            if request * self.weight % 100 >= self.weight:
                events.append({"variant": self.baseline, "good": 1})
            elif self.canary_score is not None:
                events.append({"variant": self.canary, "good": self.canary_score})
        self.service.post("/v1/events", events)

    def run_until(self, condition):
        def done():
            self.serve()
            self.tick()
            return condition()

        wait_until(done)

    def status(self, **params):
        return self.service.get(f"/v1/rollouts/{self.rollout}", **params)

    def override(self, action):
        self.service.post(f"/v1/rollouts/{self.rollout}/{action}", {"reason": "a test"})

    def serve_until_passed(self):
        """Evidence comes in while the controller is not asking."""

        def has_passed():
            self.serve()
            status = self.status()
            return status["verdict"] == "wait" and status["progress"]["passed"]

        wait_until(has_passed)
