"""Users of the real client, whose variant no fault may change."""

import itertools
import threading
import time

import httpx

from antimode_client import Client
from tests.distributed.faults import eventually

UNITS = range(50)
WHY = {"reason": "It is part of the run"}


class FlagsOnly(httpx.HTTPTransport):
    """Their events stay here, so that the load's ledger is exact."""

    def handle_request(self, request):
        if request.method == "POST":
            return httpx.Response(202, json={"rejected": []})
        return super().handle_request(request)


class Users:
    """Between faults, `release` starts, promotes or rolls back. In a fault, nobody may move."""

    def __init__(self, service, folder):
        self._service, self._folder = service, folder
        self._client, self._expected = self._new_client(), None
        self._done, self._thread = threading.Event(), threading.Thread(target=self._keep_asking)
        self._releases, self._settled = self._each_release(), threading.Lock()
        self.requests, self.moved = 0, []

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self._client.close()
        assert not self.moved, self.moved[:3]

    def release(self):
        """Gives what it has done, once the users have followed."""
        with self._settled:
            action, variants = next(self._releases)
            eventually(lambda: {*self._served(self._client)} == variants)
            self._expected = self._served(self._client)
        return action

    def start_a_process(self):
        with self._new_client() as client:
            self._check(client)

    def _each_release(self):
        live = "shop-0"
        for number in itertools.count(1):
            canary = f"shop-{number}"
            spec = {"name": "shop", "baseline": live, "canary": canary, "weight": 0.5}
            eventually(
                lambda spec=spec: self._service.api.post("/v1/rollouts", json=spec).is_success
            )
            if number > 1:
                yield "splits", {live, canary}
            self._service.post("/v1/rollouts/shop/promote", WHY)
            yield "promotions", {canary}
            if number % 2:
                live = canary
            else:
                self._service.post("/v1/rollouts/shop/rollback", WHY)
                yield "rollbacks", {live}

    def _new_client(self):
        return Client(self._service.url, state_dir=self._folder, transport=FlagsOnly)

    def _served(self, client):
        return [client.run("shop", str, unit=unit, default="shop-0").variant for unit in UNITS]

    def _check(self, client):
        with self._settled:
            if self._expected and (served := self._served(client)) != self._expected:
                self.moved.append((self._expected, served))
            self.requests += len(UNITS) * bool(self._expected)

    def _keep_asking(self):
        while not self._done.is_set():
            self._check(self._client)
            time.sleep(0.2)
