import itertools

import httpx
import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import ErrorCode

from tests.deploy.support import bearer
from tests.servers.server import wait_until

pytestmark = pytest.mark.slow


class Application:
    """Asks OpenFeature for each unit's arm and reports the answer, with the ingest token."""

    def __init__(self, service, name, canary_score, **settings):
        self.service, self.name, self._score = service, name, canary_score
        self.baseline, self.canary = f"{name}-old", f"{name}-new"
        api.set_provider(OFREPProvider(service.url, headers_factory=lambda: bearer("INGEST")), name)
        self.flags, self._numbers = api.get_client(name), itertools.count()
        arms = {"name": name, "baseline": self.baseline, "canary": self.canary}
        service.post("/v1/rollouts", arms | {"steps": [0.25, 0.5, 1]} | settings)
        wait_until(lambda: self.details("anyone").error_code is None)

    def details(self, unit):
        return self.flags.get_string_details(self.name, "unknown", EvaluationContext(unit))

    def serve(self):
        events = []
        for number in itertools.islice(self._numbers, 20):
            unit = f"{self.name}-{number}"
            arm = self.details(unit).value
            score = self._score if arm == self.canary else 1
            events.append({"unit": unit, "variant": arm, "good": score})
        self.service.api.post(
            "/v1/events", json=events, headers=bearer("INGEST")
        ).raise_for_status()

    def status(self):
        return self.service.get(f"/v1/rollouts/{self.name}")

    def run_until(self, verdict):
        wait_until(lambda: self.serve() or self.status()["verdict"] == verdict)

    def on_canary(self, weight):
        wait_until(lambda: self.details("anyone").flag_metadata["weight"] == weight)
        return {n for n in range(60) if self.details(f"user-{n}").value == self.canary}


def test_a_bad_canary_ends_at_nothing(service):
    application = Application(service, "bad", canary_score=0)
    assert application.on_canary(0.25)
    application.run_until("revert")
    assert application.on_canary(0) == set()


def test_a_good_canary_ramps_to_everyone_and_keeps_its_units(service):
    application = Application(service, "good", canary_score=1)
    first = application.on_canary(0.25)
    wait_until(lambda: application.serve() or application.status()["step"] == 1)
    assert first < application.on_canary(0.5)
    application.run_until("promote")
    assert len(application.on_canary(1)) == 60
    assert {entry["by"] for entry in application.status()["transitions"][1:]} == {"guard"}


def test_a_stop_freezes_the_split_and_a_restart_keeps_it(service):
    application = Application(service, "stopped", canary_score=1)
    before = application.on_canary(0.25)
    service.post("/v1/rollouts/stopped/stop", {"reason": "a test"})
    wait_until(lambda: application.serve() or application.status()["canary_units"] > 100)
    service.kill()
    try:
        assert application.details("anyone").value == "unknown"
    finally:
        service.start()
    assert application.on_canary(0.25) == before


@pytest.mark.parametrize(("score", "verdict"), [(0, "revert"), (1, "promote")])
def test_an_observed_verdict_moves_nobody(service, score, verdict):
    application = Application(service, f"observed-{verdict}", score, observe_only=True)
    before = application.on_canary(0.25)
    application.run_until(verdict)
    # Once a later rollout is known to the flags, so is this verdict.
    Application(service, f"after-{verdict}", 1)
    assert application.on_canary(0.25) == before


def test_errors_reach_the_client_by_their_codes(service):
    flags = Application(service, "errors", canary_score=1).flags
    unknown = flags.get_string_details("other", "unknown", EvaluationContext("a"))
    assert unknown.error_code == ErrorCode.FLAG_NOT_FOUND
    assert flags.get_string_details("errors", "").error_code == ErrorCode.TARGETING_KEY_MISSING


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{", "PARSE_ERROR"),
        (b'{"context": {"targetingKey": "\xff"}}', "PARSE_ERROR"),
        (b'{"context": {"targetingKey": []}}', "INVALID_CONTEXT"),
    ],
)
def test_a_bad_body_is_named(service, body, code):
    url = f"{service.url}/ofrep/v1/evaluate/flags/any"
    reply = httpx.post(url, content=body, headers=bearer("INGEST"))
    assert (reply.status_code, reply.json()["errorCode"]) == (400, code)
