import httpx
import pytest

from tests.deploy.controllers import Argo, Flagger
from tests.deploy.support import bearer, heard
from tests.servers.server import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(params=[Argo, Flagger])
def cluster(request, service):
    return request.param(service)


def reach(cluster, weight):
    """Until the canary has this weight, and the controller has said so."""
    cluster.run_until(lambda: cluster.weight == weight)
    cluster.tick()
    assert cluster.status()["weight"] == weight / 100


def holds(cluster):
    before = cluster.weight, cluster.phase
    for _ in range(12):
        cluster.tick()
    return (cluster.weight, cluster.phase) == before


def test_each_step_needs_its_own_evidence_and_only_the_last_is_final(cluster):
    for weight in (10, 25, 50):
        cluster.run_until(lambda weight=weight: cluster.weight == weight)
        assert holds(cluster)
        assert cluster.status()["weight"] == weight / 100
        cluster.serve_until_passed()
        assert cluster.status()["verdict"] == "wait"
    cluster.run_until(lambda: cluster.phase == "Succeeded")
    assert cluster.weights[-4:] == [10, 25, 50, 100]
    assert (cluster.status()["verdict"], cluster.status()["attempt"]) == ("promote", 1)


def test_harm_after_a_pass_at_the_last_step_still_reverts(cluster, service, receiver):
    reach(cluster, 50)
    cluster.serve_until_passed()
    cluster.canary_score = 0
    wait_until(lambda: cluster.serve() or cluster.status()["verdict"] == "revert")
    cluster.tick()
    assert (cluster.phase, cluster.weight) == ("Failed", 0)
    assert heard(service, receiver, cluster)[-1] == "revert"


def test_a_retry_does_not_meet_the_earlier_verdict(cluster):
    cluster.canary_score = 0
    cluster.run_until(lambda: cluster.phase == "Failed")
    assert max(cluster.weights) == 10
    cluster.canary_score = 1
    cluster.retry()
    cluster.run_until(lambda: cluster.weight == 25 or cluster.phase == "Failed")
    assert (cluster.weight, cluster.status()["attempt"]) == (25, 2)
    assert cluster.status(attempt=1)["verdict"] == "revert"


@pytest.mark.parametrize("stopped", [False, True])
def test_a_new_revision_inherits_no_pass_and_sets_off_no_rollback(
    cluster, service, receiver, stopped
):
    reach(cluster, 10)
    cluster.serve_until_passed()
    if stopped:
        cluster.override("stop")
        assert heard(service, receiver, cluster) == ["stop"]
    cluster.deploy()
    for _ in range(12):
        cluster.tick()
    assert (cluster.weight, cluster.status()["attempt"]) == (10, 2)
    assert cluster.status(attempt=1)["abandoned"]
    assert heard(service, receiver, cluster) == ["stop", "resume"] * stopped


def test_a_stop_voids_a_pass_until_someone_resumes(cluster):
    reach(cluster, 10)
    cluster.serve_until_passed()
    cluster.override("stop")
    assert holds(cluster)
    cluster.override("resume")
    cluster.run_until(lambda: cluster.weight == 25)


def test_a_silent_canary_stops_and_is_neither_raised_nor_reverted(cluster):
    cluster.canary_score = None
    reach(cluster, 10)
    cluster.run_until(lambda: cluster.status()["verdict"] == "stop")
    assert holds(cluster)
    assert (cluster.weight, cluster.phase) == (10, "Progressing")


def test_an_outage_holds_and_the_rollouts_go_on_after_it(service):
    running = [Argo(service), Flagger(service)]
    for cluster in running:
        reach(cluster, 10)
        cluster.serve_until_passed()
    service.kill()
    starting = [Argo(service), Flagger(service)]
    try:
        assert all(map(holds, running + starting))
    finally:
        service.start()
    for cluster in running:
        cluster.run_until(lambda cluster=cluster: cluster.weight == 25)
        assert cluster.status()["attempt"] == 1


def test_an_observed_deploy_reaches_a_verdict_and_moves_nothing(cluster, service, receiver):
    cluster.observe_only()
    cluster.canary_score = 0
    for _ in range(6):
        cluster.tick()
    cluster.run_until(lambda: cluster.status()["verdict"] == "revert")
    assert holds(cluster) and cluster.weight > 0
    assert heard(service, receiver, cluster) == []


def test_argo_aborts_between_gates(service):
    argo = Argo(service)
    argo.strategy["steps"].insert(4, {"pause": {}})
    argo.run_until(lambda: argo.index == 4)
    argo.override("revert")
    argo.tick()
    assert (argo.phase, argo.weight) == ("Failed", 0)


def test_argo_may_ask_twice_for_one_pass(service):
    argo = Argo(service)
    argo.run_until(lambda: argo.index == 3)
    wait_until(lambda: argo.analyse(2, argo.strategy["steps"][2]["analysis"]) == "Successful")
    assert [entry["action"] for entry in argo.status()["transitions"]] == ["start", "step"]


def test_flagger_is_not_deadlocked_by_a_lost_first_reply(service):
    flagger = Flagger(service)
    flagger.lost.add("confirm-traffic-increase")
    flagger.run_until(lambda: flagger.weight == 10)


def test_flagger_gets_no_free_step_without_its_events(service):
    flagger = Flagger(service)
    flagger.without("event", "post-rollout")
    flagger.run_until(lambda: flagger.weight == 25)
    assert holds(flagger)
    flagger.override("revert")
    flagger.tick()
    flagger.retry()
    flagger.run_until(lambda: flagger.weight == 10)
    assert flagger.status()["attempt"] == 2


def test_flagger_gets_no_free_step_when_its_attempt_is_lost(service):
    flagger = Flagger(service)
    reach(flagger, 10)
    # Under another name, the service has never heard of it.
    flagger.name += "-lost"
    flagger.rollout += "-lost"
    flagger.baseline, flagger.canary = f"{flagger.name}-primary", flagger.name
    assert holds(flagger)
    flagger.run_until(lambda: flagger.weight == 25)


def test_a_rollback_of_flaggers_own_ends_the_attempt_quietly(service, receiver):
    flagger = Flagger(service)
    reach(flagger, 10)
    flagger.finish("Failed")
    status = flagger.status()
    assert (status["attempt"], status["verdict"], status["abandoned"]) == (1, "revert", True)
    assert status["transitions"][-1]["by"] == "Flagger"
    assert heard(service, receiver, flagger) == []


def flagger_body(name="plain", **metadata):
    return {"name": name, "namespace": "shop", "checksum": "1", "metadata": metadata}


@pytest.mark.parametrize(
    ("body", "status", "detail"),
    [
        (flagger_body(), 401, "metadata.token"),
        (flagger_body(token="ingest-token"), 401, "metadata.token"),
        (flagger_body(token="controller-token", observe_onli="true"), 400, "'observe_only'?"),
        (flagger_body(token="controller-token", observe_only="true"), 400, "opens no gate"),
        (flagger_body(token="controller-token", baseline="plain"), 400, "must be different"),
        (flagger_body(token="x" * 100_000), 413, "64 KiB"),
        ([], 400, "expected keys and values"),
    ],
)
def test_a_bad_call_by_flagger_opens_no_gate(service, body, status, detail):
    reply = httpx.post(f"{service.url}/v1/flagger/confirm-traffic-increase", json=body)
    assert (reply.status_code, detail in reply.json()["detail"]) == (status, True)
    assert "controller-token" not in reply.text


def test_a_rollout_started_by_hand_is_left_alone(service):
    service.post("/v1/rollouts", {"name": "shop.manual", "baseline": "a", "canary": "b"})
    body = flagger_body("manual", token="controller-token")
    for hook in ("confirm-rollout", "confirm-traffic-increase", "confirm-promotion", "rollback"):
        assert httpx.post(f"{service.url}/v1/flagger/{hook}", json=body).status_code == 409
    assert service.get("/v1/rollouts/shop.manual")["verdict"] == "wait"


def test_each_limited_token_opens_only_its_own_routes(service):
    routes = {
        "CONTROLLER": ("POST", "/v1/argo"),
        "METRICS": ("GET", "/metrics"),
        "INGEST": ("POST", "/ofrep/v1/evaluate/flags/any"),
        "nobody": ("GET", "/v1/rollouts"),
    }
    for role in ("CONTROLLER", "METRICS", "INGEST"):
        for owner, (method, path) in routes.items():
            reply = httpx.request(method, service.url + path, headers=bearer(role))
            assert (reply.status_code in (401, 403)) == (owner != role), (role, path)
            assert httpx.request(method, service.url + path).status_code == 401
