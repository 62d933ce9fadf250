"""Random faults under load, on real Kafka and Redis.

It fails unless every count is exact, every verdict is sent once, every blind spell is announced,
and no user changes variant in a fault. Each round starts on the last release, and its first fault
is the rolling upgrade.

python -m benchmarks.faults [--faults 200] [--rounds 2] [--rate 100] [--seed 0]
"""

import argparse
import os
import random
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.distributed import faults
from tests.distributed.faults import Load, assert_exact, come_through, eventually, hook_ids
from tests.distributed.traffic import Traffic
from tests.distributed.users import Users
from tests.servers.deployment import Deployment
from tests.servers.kafka import Kafka
from tests.servers.receiver import HookReceiver
from tests.servers.redis import Redis

LAST_RELEASE = "5433c08"
MAX_LAG = 10
DRIFTING = [f"drifting-{number}" for number in range(5)]


def alerts_sent(receiver, event, since=0, **labels):
    """The hook ids of alerts with these labels."""
    return {
        request.headers["webhook-id"]
        for request in receiver.requests[since:]
        if request.json["type"] == f"alert.{event}"
        and labels.items() <= request.json["labels"].items()
    }


class Round:
    def __init__(self, deployment, receiver, draw, totals):
        self.deployment, self.receiver, self.draw, self.totals = deployment, receiver, draw, totals
        self.traffic, self.names = Traffic(draw.random()), []
        self.weights = {
            faults.freeze_worker: 22,
            faults.poison_events: 22,
            faults.fail_over_redis: 14,
            faults.restart_redis: 14,
            faults.kill_worker: 11,
            faults.rebalance: 9,
            faults.restart_everything: 2,
            self.stall_scoring: 1,
            self.lose_redis: 1,
            self.lose_broker: 0.5,
        }

    def upgrade(self, deployment, victim, meanwhile):
        config = self.config(timeout="3s") | {"limits": {"max_lag": MAX_LAG}}
        breach_at = self.draw.choice(deployment.replicas)
        for replica in deployment.replicas:
            replica.process.terminate()
            if replica is breach_at:
                meanwhile()
            replica.process.wait(faults.PATIENCE)
            replica.configure(config | {"name": deployment.name})
            replica.set_env(PYTHONPATH=os.environ.get("PYTHONPATH", ""))
            replica.start()

    def config(self, **timeout):
        config = faults.config_for(self.receiver, **timeout)
        # A broker's restart can part the halves of a pair for as long as it lasts.
        return config | {"guard": config["guard"] | {"lateness": "60s"}}

    def stall_scoring(self, deployment, victim, meanwhile):
        self._blind("backlog", self._stall, deployment, victim, meanwhile)

    def _stall(self, deployment, victim, meanwhile):
        # Each holds a replica up for three seconds, and the load spreads them over all three.
        for _ in range(2 * MAX_LAG):
            deployment.load.add(variant="poison", output="hang")
        meanwhile()

    def lose_redis(self, deployment, victim, meanwhile):
        self._blind("store", faults.restart_redis, deployment, victim, meanwhile)

    def lose_broker(self, deployment, victim, meanwhile):
        self._blind("backlog", faults.restart_broker, deployment, victim, meanwhile)

    def _blind(self, cause, fault, deployment, victim, meanwhile):
        """The fault lasts until the hook has been told, and then the end must be told too."""
        eventually(
            lambda: cause not in [a["metric"] for a in self.service_alerts(victim, "firing")]
        )
        sent = partial(alerts_sent, self.receiver, since=len(self.receiver.requests), metric=cause)

        def until_announced():
            meanwhile()
            eventually(partial(sent, "firing"), 6 * MAX_LAG)

        fault(deployment, victim, until_announced)
        eventually(partial(sent, "resolved"))
        self.totals["blind spells"] += 1

    def service_alerts(self, replica, state):
        listed = eventually(lambda: replica.api.get("/v1/alerts").json().get("alerts"))
        return [alert for alert in listed if (alert["kind"], alert["state"]) == ("service", state)]

    def raise_drift_alerts(self):
        now, event = time.time(), self.traffic.event
        events = [
            event(variant=variant, unit=None, time=now - ago, scores={"helpful": helpful})
            for variant in DRIFTING
            for first, last, helpful in ((5000, 20_000, 9), (300, 3000, 2))
            for ago in range(first, last, (last - first) // 150)
        ]
        self.deployment.produce(events)

    def accept(self, variant):
        """On every replica at once. Exactly one may succeed, and all must then agree."""
        replicas = self.deployment.replicas
        firing = replicas[0].get("/v1/alerts", state="firing")["alerts"]
        about = variant, "helpful"
        [alert] = [a for a in firing if (a["variant"], a["metric"]) == about]
        path = f"/v1/alerts/{alert['id']}"

        def ask(replica):
            by = {"reason": "known", "by": replica.address}
            return replica.api.post(f"{path}/accept", json=by).status_code

        with ThreadPoolExecutor() as pool:
            codes = [*pool.map(ask, replicas)]
        assert sorted(codes) == [200, 409, 409], codes
        assert len({replica.get(path)["resolution"] for replica in replicas}) == 1
        eventually(lambda: alerts_sent(self.receiver, "resolved", alert=alert["id"]))
        self.totals["alerts accepted"] += 1

    def run(self, count, rate):
        deployment, receiver, draw = self.deployment, self.receiver, self.draw
        deployment.add_replicas(3)
        service = deployment.replicas[0]
        # It lasts through every fault, so a clock that ran ahead would cost it pairs.
        service.post("/v1/rollouts", {"name": "pairs", "baseline": "left", "canary": "right"})
        self.raise_drift_alerts()
        kinds = [*self.weights]
        chosen = kinds + draw.choices(kinds, [*self.weights.values()], k=count - 1 - len(kinds))
        draw.shuffle(chosen)
        with (
            Load(deployment, self.traffic, rate) as load,
            Users(service, service.folder / "flags") as users,
        ):
            eventually(lambda: len(alerts_sent(receiver, "firing", metric="helpful")) == 5)
            for number, fault in enumerate([self.upgrade, *chosen]):
                began, victim = time.monotonic(), draw.choice(deployment.replicas)
                self.names.append(f"fault-{number}")
                faults.wait_until_whole(deployment)
                self.totals[users.release()] += 1
                name, also = self.names[-1], users.start_a_process
                come_through(fault, deployment, victim, load, receiver, name, also)
                for variant in DRIFTING[number : number + 1]:
                    self.accept(variant)
                self.totals[fault.__name__] += 1
                print(f"{number}: {fault.__name__}, {time.monotonic() - began:.0f} s", flush=True)
        self.totals["users' requests"] += users.requests
        self.check(service, load)

    def check(self, service, load):
        receiver, totals = self.receiver, self.totals
        assert_exact(service, self.traffic)
        assert all(len(hook_ids(receiver, name)) == 1 for name in self.names)
        eventually(lambda: service.get("/v1/rollouts/pairs")["canary_units"] >= load.pairs)
        pairs = service.get("/v1/rollouts/pairs")
        assert pairs["canary_units"] == load.pairs, pairs["reason"]
        assert all(map(faults.is_interruption, pairs["transitions"][1:])), pairs
        assert not any(pairs["left_out"].values()), pairs["left_out"]
        # The news of a downtime fires for five minutes.
        assert {a["metric"] for a in self.service_alerts(service, "firing")} <= {"downtime"}
        own = self.service_alerts(service, "resolved")
        eventually(lambda: service.get("/v1/rollouts/pairs")["verdict"] == "wait")
        for alert in service.get("/v1/alerts", state="resolved")["alerts"]:
            for event in ("firing", "resolved"):
                assert len(alerts_sent(receiver, event, alert=alert["id"])) == 1, (event, alert)
        ids = [r.headers["webhook-id"] for r in receiver.requests if "verdict" in r.json]
        totals.update(
            {"events": self.traffic.events, "pairs": load.pairs, "service alerts": len(own)}
            | {"resends": service.get("/v1/status")["resends"], "reverts": len(self.names)}
            | {"verdicts delivered again under their id": len(ids) - len(set(ids))}
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--rate", type=int, default=100, help="events a second")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw, totals, began = random.Random(options.seed), Counter(), time.monotonic()
    with (
        TemporaryDirectory() as folder,
        Kafka(Path(folder, "kafka")) as kafka,
        Redis(Path(folder, "redis"), aof=True) as redis,
    ):
        source = subprocess.check_output(["git", "archive", LAST_RELEASE, "service"])
        subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
        for _ in range(options.rounds):
            with (
                HookReceiver() as receiver,
                Deployment(folder, kafka, redis, {}, files=faults.SCORERS) as deployment,
            ):
                current = Round(deployment, receiver, draw, totals)
                deployment.config |= current.config()
                deployment.env["PYTHONPATH"] = Path(folder, "service")
                current.run(options.faults // options.rounds, options.rate)
            print(f"Exact so far: {dict(totals)}", flush=True)
    print(f"{time.monotonic() - began:.0f} s, load average {os.getloadavg()[2]:.1f}")


if __name__ == "__main__":
    main()
