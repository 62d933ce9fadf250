"""Three replicas under load, and the faults that they must come through."""

import random
import signal
import threading
import time
from collections import deque
from functools import partial

import httpx

from tests.distributed.traffic import ARMS, BREACH, CONFIG, ledger_of
from tests.servers.deployment import fresh_name
from tests.servers.redis import Redis
from tests.servers.server import wait_until

PATIENCE = 300
SCORERS = {
    "own.py": """
import asyncio, os, re

def score(output):
    if output == "hang": re.match("(a+)+$", "a" * 99 + "!")
    if output == "exit": os._exit(1)
    if output == "cancel": raise asyncio.CancelledError
    return 1
"""
}
OWN = {"type": "python", "function": "own:score"}


def config_for(receiver, **timeout):
    own = OWN | timeout
    hook = {
        "type": "webhook",
        "url": receiver.url,
        "events": ["stop", "revert", "alert", "resolved"],
    }
    return CONFIG | {"rubric": CONFIG["rubric"] | {"own": own}, "hooks": [hook]}


def eventually(condition, seconds=PATIENCE):
    """Asks seldom, so that the asking is no load of its own."""
    return wait_until(lambda: condition() or time.sleep(0.2), seconds)


def wait_for_counting(replica, seconds=PATIENCE):
    counted = eventually(lambda: replica.api.get("/v1/status").json().get("counted"), seconds)
    eventually(lambda: replica.api.get("/v1/status").json().get("counted", 0) > counted, seconds)


def kill_worker(deployment, victim, meanwhile):
    victim.kill()
    meanwhile()
    deployment.wait_for_members(2)
    victim.start()


def freeze_worker(deployment, victim, meanwhile):
    victim.process.send_signal(signal.SIGSTOP)
    try:
        meanwhile()
        deployment.wait_for_members(2)
        # It must wake to find that others have moved its shards on.
        other = next(replica for replica in deployment.replicas if replica is not victim)
        wait_for_counting(other)
    finally:
        victim.process.send_signal(signal.SIGCONT)


def rebalance(deployment, victim, meanwhile):
    victim.process.terminate()
    meanwhile()
    assert victim.process.wait(PATIENCE) == 0
    victim.start()


def restart_everything(deployment, victim, meanwhile):
    for replica in deployment.replicas:
        replica.kill()
    meanwhile()
    time.sleep(15)
    for replica in deployment.replicas:
        replica.start()


def restart_broker(deployment, victim, meanwhile):
    deployment.kafka.kill()
    eventually(lambda: not any(replica.ready() for replica in deployment.replicas))
    meanwhile()
    deployment.kafka.start()


def restart_redis(deployment, victim, meanwhile):
    deployment.redis.kill()
    for replica in deployment.replicas:
        codes = [replica.api.get(path).status_code for path in ("/v1/status", "/readyz")]
        assert codes == [503, 200]
    meanwhile()
    deployment.redis.start()


def fail_over_redis(deployment, victim, meanwhile):
    with Redis(deployment.redis.folder / fresh_name()) as standby:
        deployment.redis.fail_over_to(standby)
        meanwhile()
        wait_for_counting(victim)
        standby.fail_over_to(deployment.redis)


def poison_events(deployment, victim, meanwhile):
    for output in ("hang", "exit", "cancel"):
        deployment.load.add(variant="poison", output=output)
    meanwhile()


FAULTS = [
    *(kill_worker, freeze_worker, rebalance, poison_events),
    *(restart_broker, restart_redis, fail_over_redis),
]


class Load:
    """Traffic onto an unkeyed topic and over HTTP: conversations, pairs, resends, and no ids."""

    def __init__(self, deployment, traffic, rate):
        self._deployment, self.rate, deployment.load = deployment, rate, self
        self.traffic, self._random = traffic, random.Random(0)
        self.pairs = 0
        self._sent, self._unposted = deque(maxlen=5000), deque()
        self._extra, self._done = deque(), threading.Event()
        self._threads = [threading.Thread(target=work) for work in (self._produce, self._post)]
        self._failure = None

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()
        assert self._failure is None, self._failure

    def add(self, **fields):
        self._extra.append(fields)

    def _batch(self, size):
        event = self.traffic.event
        batch = [event(**self._extra.popleft()) for _ in range(len(self._extra))]
        named = [event() for _ in range(size * 7 // 10)]
        self._sent += named
        for _ in range(size // 20):
            self.pairs += 1
            half = event(unit=None, pair=self.traffic.events, variant="left")
            batch += [half, event(**half | {"variant": "right", "unit": None})]
            batch += [event(id=None), event(id=None, unit=None), self._random.choice(self._sent)]
        self._unposted.append([event() for _ in range(size // 10)])
        return batch + named

    def _produce(self):
        try:
            while not self._done.is_set():
                began, size = time.monotonic(), max(self.rate // 5, 20)
                self._deployment.produce(self._batch(size))
                time.sleep(max(began + 0.2 - time.monotonic(), 0))
        except Exception as error:
            self._failure = error

    def _post(self):
        """As a client should: again, to any replica, until one says 202."""
        deadline = time.monotonic() + PATIENCE
        while self._threads[0].is_alive() or self._unposted:
            if not self._unposted:
                deadline = time.monotonic() + PATIENCE
                time.sleep(0.05)
                continue
            waiting = [self._unposted[index] for index in range(min(len(self._unposted), 20))]
            api = random.choice(self._deployment.replicas).api
            try:
                body = [event for events in waiting for event in events]
                api.post("/v1/events", json=body, timeout=10).raise_for_status()
                deadline = time.monotonic() + PATIENCE
                for _ in waiting:
                    self._unposted.popleft()
            except httpx.HTTPError as error:
                if time.monotonic() > deadline:
                    self._failure = error
                    return
                time.sleep(0.1)


def wait_until_whole(deployment):
    deployment.wait_for_members(len(deployment.replicas))
    eventually(lambda: all(replica.ready() for replica in deployment.replicas))


def come_through(fault, deployment, victim, load, receiver, name, also=lambda: None):
    """A gate breaks during the fault. Every replica must tell of one revert, under one hook id."""
    wait_until_whole(deployment)
    victim.post("/v1/rollouts", ARMS | {"name": name})
    fault(deployment, victim, lambda: (load.add(**BREACH), also()))
    wait_until_whole(deployment)
    eventually(lambda: hook_ids(receiver, name))
    for replica in deployment.replicas:
        path = f"/v1/rollouts/{name}"
        trail = eventually(partial(_transitions, replica, path))
        # A fault that lasts may also stop it for a while.
        actions = [step["action"] for step in trail if not is_interruption(step)]
        assert actions == ["start", "revert"], trail


def is_interruption(step):
    """A stop for the service's own trouble, or the guard's lifting of one."""
    if step["action"] == "stop":
        return step["causes"] in (["backlog"], ["guard"], ["replicas"])
    return (step["action"], step["by"]) == ("resume", "guard")


def _transitions(replica, path):
    return replica.api.get(path).json().get("transitions")


def hook_ids(receiver, name):
    about = [r for r in receiver.requests if r.json.get("rollout") == name]
    return {r.headers["webhook-id"] for r in about if r.json["verdict"] == "revert"}


def assert_exact(service, traffic):
    """Once the clock has passed the last event, so that a double count would show too."""
    ended = time.time()

    def caught_up():
        asked, status = time.time(), service.get("/v1/status")
        lag = status["lag_seconds"]
        return lag is not None and asked - lag > ended and status

    status = eventually(caught_up, 4 * PATIENCE)
    assert (status["counted"], status["dead_letters"], status["losses"]) == (traffic.events, 0, [])
    assert ledger_of(service) == traffic.ledger()
