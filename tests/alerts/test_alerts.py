"""Alerts in a running service. Events are dated back, so that no test waits for a window."""

import json
import time

import numpy as np
import pytest

from antimode import Config
from antimode.alerts.job import Alerts
from antimode.backends.memory import MemoryStore
from antimode.backends.sqlite.log import SqliteLog
from antimode.packing import unpack
from antimode.runtime.service import Service
from benchmarks.drift import mixed
from tests.servers.antimode import Antimode
from tests.servers.server import wait_until
from tests.stage import Stage

RUBRIC = {"rubric": {"faithful": {"type": "provided"}}, "slices": ["language"]}
HOUR = 3600


def traffic(ago, until, broken=False, n=1500):
    rng, now = np.random.default_rng(int(ago)), time.time()
    tenants, languages = rng.choice(["acme", "globex", "initech"], n), rng.choice(["en", "de"], n)
    scores = mixed(rng, (tenants == "acme") & (languages == "de") & broken)
    return [
        {"id": f"{ago}-{i}", "time": now - rng.uniform(until, ago), "variant": "v1"}
        | {"faithful": scores[i], "tenant": tenants[i], "language": languages[i]}
        | {"prompt": "PRIVATE", "q": f"PRIVATE words of user {i % 3}", "input": "PRIVATE"}
        for i in range(n)
    ]


@pytest.fixture
def service(start_server, hook_receiver):
    hook = {"type": "webhook", "url": hook_receiver.url, "events": ["alert", "resolved"]}
    options = ["--public-url", "https://antimode.example"]
    return start_server(Antimode, config=RUBRIC | {"hooks": [hook]}, options=options)


def test_an_alert_from_firing_to_acceptance(service, hook_receiver):
    service.post("/v1/events", traffic(5 * HOUR, 2 * HOUR) + traffic(HOUR, 0, broken=True))
    [message] = [request.json for request in hook_receiver.wait_for(1)]
    [alert] = service.get("/v1/alerts")["alerts"]
    assert (alert["kind"], alert["slice"]) == ("bimodal_drift", "language=de")
    assert message["link"] == f"https://antimode.example/alerts/{alert['id']}"
    assert ("tenant=(withheld)" in message["text"], "acme" in str(message)) == (True, False)
    assert "tenant=acme" in service.cli("alerts", "show", alert["id"]).stdout
    assert alert["examples"][0] in service.cli("alerts", "show", alert["id"]).stdout
    assert "tenant=acme" in service.cli("discover").stdout

    service.restart()
    service.post("/v1/events", traffic(HOUR - 1, 0, broken=True))
    service.wait_for_count(4500)
    accepted = service.cli("alerts", "accept", alert["id"], "--reason", "known", "--by", "ann")
    assert "Accepted by ann: known" in accepted.stdout
    assert [r.json["type"] for r in hook_receiver.wait_for(2)] == ["alert.firing", "alert.resolved"]
    assert service.get("/v1/alerts", state="firing") == {"alerts": []}
    again = service.api.post(f"/v1/alerts/{alert['id']}/accept", json={"reason": "twice"})
    assert (again.status_code, service.api.get("/v1/alerts/nope").status_code) == (409, 404)


def test_a_reference_pinned_to_an_offline_run(service):
    (service.folder / "run.json").write_text(json.dumps(traffic(HOUR, 0)))
    assert "pinned" in service.cli("alerts", "pin", "v1", "run.json").stdout
    service.post("/v1/events", traffic(HOUR, 0, broken=True))
    [alert] = wait_until(lambda: service.get("/v1/alerts")["alerts"])
    assert alert["reference_source"] == "the offline run run.json"

    other = {"rubric": {"faithful": {"type": "provided", "range": [0, 2]}}}
    (service.folder / "other.yaml").write_text(json.dumps(other))
    refused = service.cli("alerts", "pin", "v1", "run.json", "-c", "other.yaml")
    assert (refused.returncode, "the service's configuration" in refused.stderr) == (2, True)


def test_a_reference_pinned_to_a_period(service):
    service.post("/v1/events", traffic(72 * HOUR, 60 * HOUR))
    service.wait_for_count(1500)
    assert "too few events" in service.cli("alerts", "pin", "v1", "--start", "2d").stderr
    assert "1,500" in service.cli("alerts", "pin", "v1", "--start", "4d", "--end", "2d").stdout
    assert service.post("/v1/references/unpin", {"variant": "v1"}) == {"references": []}


def replicas(tmp_path, config, count=1):
    store = MemoryStore()
    logs = [SqliteLog(tmp_path / f"{n}.sqlite", 1 << 26) for n in range(count)]
    return store, [Service(Config.parse(config), log, store) for log in logs]


def send(service, events):
    service.ingest.accept(json.dumps(event).encode() for event in events)


def test_replicas_announce_once_and_store_no_text(tmp_path, hook_receiver):
    hook = {"type": "webhook", "url": hook_receiver.url, "events": ["alert"]}
    store, (first, second) = replicas(tmp_path, RUBRIC | {"hooks": [hook]}, 2)
    second.alerts._lease.hold = first.alerts._lease.hold = lambda: True
    with first:
        send(first, traffic(5 * HOUR, 2 * HOUR) + traffic(HOUR, 0, broken=True))
        wait_until(lambda: second.alerts.run_once() or second.alerts.all())
        [request] = hook_receiver.wait_for(1)
        assert len(first.alerts.all()) == len(first.outbox.deliveries()) == 1
        tables = [store.read(table) for table in store._tables if table.startswith("sample/")]
        sample = repr([unpack(rows, list) for table in tables for rows in table.values()])
    assert "globex" in sample
    assert "PRIVATE" not in sample + request.body.decode()


def test_silence_counts_only_while_the_service_can_hear():
    stage = Stage(config := Config.parse(RUBRIC))
    for _ in range(16):
        stage.send({"faithful": 0.9, "time": stage.now - 9 * n} for n in range(100))
        stage.wait(900)
    stage.now += 1.5 * HOUR
    stage.restart(config)
    restarted = stage.now
    for _ in range(6):
        stage.wait(900)
    [alert] = stage.service.alerts.all()
    assert alert.kind == "no_data"
    assert alert.time.timestamp() >= restarted + HOUR


def test_a_look_gives_way_at_each_read_of_the_counts():
    stage, taken = Stage(config := Config.parse(RUBRIC)), []
    stage.send([{"faithful": 0.9}] * 50)
    stage.wait(900)
    service, stage.now = stage.service, stage.now + 900
    alerts = Alerts(
        service.store, config, service.rollouts, service.outbox, list, None, taken.append
    )
    alerts.run_once()
    assert len(taken) > 10
    assert taken == sorted(taken)
