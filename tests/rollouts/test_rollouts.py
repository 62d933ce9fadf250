import base64
import json
import re
import time

import pytest
from standardwebhooks import Webhook

import antimode
from tests.runtime.traffic import ARMS, CONFIG, QUICK, pairs, row
from tests.servers.server import wait_until

SECRET = f"whsec_{base64.b64encode(b'a secret of the right length').decode()}"


def test_kill_9_loses_no_event_verdict_or_hook_and_a_resend_counts_once(serve, hook_receiver):
    hook = {"type": "webhook", "url": hook_receiver.url, "secret_env": "S", "events": ["revert"]}
    service = serve(CONFIG | {"hooks": [hook]}, env={"S": SECRET})
    hook_receiver.status = 503
    service.post("/v1/rollouts", ARMS)
    events = pairs(2000, canary=0.5, output="a private answer")
    assert service.api.post("/v1/events", json=events).status_code == 202
    service.restart()
    service.post("/v1/events", events[:1000])
    status = service.wait_for_count(5000)
    assert (status["counted"], status["resends"]) == (4000, 1000)
    assert row(service, "v2", "good", "language=en")["n"] == 2000

    before = service.wait_for_verdict("v2", "revert")
    hook_receiver.wait_for(1)
    service.kill()
    refused, hook_receiver.status = len(hook_receiver.requests), 200
    service.start()
    assert service.get("/v1/rollouts/v2") == before
    delivered = hook_receiver.wait_for(refused + 1)[-1]
    assert Webhook(SECRET).verify(delivered.body, delivered.headers)["verdict"] == "revert"
    assert len({request.headers["webhook-id"] for request in hook_receiver.requests}) == 1
    assert b"private" not in delivered.body + service.log.read_bytes()


def test_rollouts_run_side_by_side_and_each_attempt_has_its_own_evidence(serve):
    service = serve(CONFIG)
    service.post("/v1/rollouts", ARMS)
    service.post("/v1/rollouts", ARMS | {"name": "other", "canary": "v3"})
    assert service.api.post("/v1/rollouts", json=ARMS).status_code == 409
    events = pairs(700, canary=0.3)
    events += [event | {"variant": "v3"} for event in events if event["variant"] == "v1"]
    service.post("/v1/events", events)
    service.wait_for_verdict("v2", "revert")
    service.wait_for_verdict("other", "promote")

    again = service.post("/v1/rollouts", ARMS)
    assert (again["attempt"], again["verdict"], again["canary_units"]) == (2, "wait", 0)
    service.post("/v1/events", [event | {"id": None} for event in pairs(700)])
    assert service.wait_for_verdict("v2", "promote", "stop", "revert")["verdict"] == "promote"
    assert service.get("/v1/rollouts/v2", attempt=1)["verdict"] == "revert"


def test_a_broken_gate_waits_for_neither_lateness_nor_the_next_look(serve, hook_receiver):
    rubric, slow = (
        {"good": {"type": "provided", "gate": True}},
        {"interval": "1h", "lateness": "1h"},
    )
    hooks = [{"type": "webhook", "url": hook_receiver.url}]
    service = serve({"rubric": rubric, "guard": slow, "hooks": hooks})
    service.post("/v1/rollouts", ARMS)
    service.post("/v1/events", pairs(1, canary=0))
    assert hook_receiver.wait_for(1)[0].json["verdict"] == "revert"
    assert service.get("/v1/rollouts/v2")["causes"] == ["gate_broken:good"]


def test_a_rollout_keeps_its_checks_through_a_restart_and_stops_on_another_rubric(serve):
    service = serve(CONFIG)
    settings = json.loads((service.folder / "antimode.yaml").read_text())
    service.post("/v1/rollouts", ARMS)
    service.configure(
        settings | {"guard": QUICK | {"tolerances": {"good": None, "good.missing": 0.02}}}
    )
    service.restart()
    service.post("/v1/events", pairs(300, canary=0.5))
    assert service.wait_for_verdict("v2", "revert")["checks"][0]["metric"] == "good"

    service.post("/v1/rollouts", ARMS)
    service.configure(settings | {"rubric": {"good": {"type": "provided", "range": [0, 2]}}})
    service.restart()
    service.post("/v1/events", pairs(1, start=300))
    assert "rubric" in service.wait_for_verdict("v2", "stop")["causes"]


def test_bad_events_cost_only_themselves_and_a_date_next_year_closes_nothing(serve):
    service = serve(CONFIG)
    service.post("/v1/rollouts", ARMS)
    future = {"variant": "v1", "good": 1, "time": time.time() + 400 * 86400}
    lines = [
        json.dumps(future),
        "{broken",
        '{"variant": ["v1"]}',
        '{"variant": "v1", "good": NaN, "latency_ms": "slow"}',
    ]
    receipt = service.api.post("/v1/events", content="\n".join(lines)).json()
    assert receipt["accepted"] == 2
    assert [rejection["index"] for rejection in receipt["rejected"]] == [1, 2]
    assert "variant" in receipt["rejected"][1]["reason"]
    assert [(d["index"], "latency_ms" in d["reason"]) for d in receipt["dropped_fields"]] == [
        (3, True)
    ]
    service.wait_for_count(2)
    found = row(service, "v1", "good")
    assert (found["n"], found["missing"], found["mean"]) == (1, 1, 1)

    service.post("/v1/events", pairs(100))
    wait_until(lambda: service.get("/v1/rollouts/v2")["canary_units"] == 100)


def test_an_offline_result_is_shown_beside_the_live_one_unless_its_rubric_differs(serve):
    def offline(rubric):
        config = antimode.Config.parse({"rubric": rubric})
        events = pairs(50, canary=0.9, output="a private answer")
        decision = antimode.compare(events, config, baseline="v1", canary="v2")
        return ARMS | {"offline": decision.model_dump(mode="json"), "variants": {"v2": {"t": 0.2}}}

    service = serve(CONFIG)
    refused = service.api.post("/v1/rollouts", json=offline({"good": {"type": "json"}}))
    assert refused.status_code == 400
    assert "Run `antimode compare` again" in refused.json()["detail"]
    started = service.post("/v1/rollouts", offline(CONFIG["rubric"]))
    assert started["offline"]["checks"][0]["difference"] == pytest.approx(-0.1, abs=0.09)
    assert started["offline"]["cases"] == []
    assert started["manifest"]["variants"] == {"v2": {"t": "0.2"}}
    assert "## Offline beside live" in service.api.get("/v1/rollouts/v2/report").text


def test_events_dated_before_the_start_are_named_as_the_cause_of_the_wait(serve):
    service = serve(CONFIG)
    service.post("/v1/rollouts", ARMS)
    service.post("/v1/events", pairs(30, time=time.time() - 7200))
    wait_until(lambda: service.get("/v1/rollouts/v2")["left_out"]["before_start"] == 60)
    assert re.search(r"\b60 events.* before", service.get("/v1/rollouts/v2")["reason"])
