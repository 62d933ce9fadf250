import pytest

from antimode.hooks.dispatcher import send_test
from tests.hooks.support import parse
from tests.servers.prometheus import Alertmanager
from tests.servers.server import wait_until


def hook(*servers, **settings):
    return {"type": "alertmanager", "urls": [server.url for server in servers], **settings}


def names(server):
    return [alert["labels"]["alertname"] for alert in server.firing()]


def test_an_alert_fires_and_resolves_on_every_replica(run, start_server, hook_receiver):
    servers = [start_server(Alertmanager, notify=hook_receiver.url) for _ in range(2)]
    replica = run(hook(*servers))
    labels = {"slice": 'topic="ü"', "1 odd.name": "x", "variant": ""}
    replica.announce("alert", "alert/1", labels=labels, link="http://127.0.0.1/#alert")
    hook_receiver.wait_for(2)
    for server in servers:
        assert [alert["labels"]["slice"] for alert in server.firing()] == ['topic="ü"']
    replica.announce("resolved", "alert/1", labels=labels)
    statuses = [request.json["status"] for request in hook_receiver.wait_for(4)]
    assert statuses == ["firing", "firing", "resolved", "resolved"]
    wait_until(lambda: replica.states() == [("alert", "delivered"), ("resolved", "delivered")])


@pytest.mark.parametrize(
    ("end", "left"), [("resume", []), ("promote", []), ("revert", ["AntimodeRolloutReverted"])]
)
def test_what_ends_a_stop(run, start_server, end, left):
    server = start_server(Alertmanager)
    replica = run(hook(server, resend="1h"))
    replica.announce("stop")
    wait_until(lambda: names(server) == ["AntimodeRolloutStopped"])
    replica.announce(end)
    wait_until(lambda: names(server) == left)


def test_a_revert_ends_by_itself(run, start_server):
    server = start_server(Alertmanager)
    replica = run(hook(server, resend="200ms", revert_fires_for="1s"))
    replica.announce("revert")
    wait_until(lambda: names(server))
    replica.wait_for(state="delivered")
    wait_until(lambda: not names(server))


def test_a_replica_that_was_away_is_reported_and_catches_up(run, start_server):
    well, away = start_server(Alertmanager), start_server(Alertmanager)
    away.kill()
    replica = run(hook(well, away, resend="500ms"))
    replica.announce("stop")
    assert away.address in replica.wait_for(state="firing").last_error
    away.start()
    wait_until(lambda: names(well) == names(away) == ["AntimodeRolloutStopped"])


def test_tests_and_observed_rollouts_have_names_of_their_own(run, start_server):
    server = start_server(Alertmanager)
    full_path = {"type": "alertmanager", "name": "am", "urls": [server.url + "/api/v2/alerts"]}
    assert send_test(parse(full_path)) == [("am", None)]
    run(hook(server, observed=True)).announce("revert", observe_only=True)
    wait_until(lambda: sorted(names(server)) == ["AntimodeObservedRolloutReverted", "AntimodeTest"])
    assert {alert["labels"]["severity"] for alert in server.firing()} == {"info"}
