"""Flagger acts once in ten seconds at best, so all scenarios run at once."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.deploy.support import CONFIG, TOKENS, documents, heard
from tests.real.clusters import Argo, Flagger, istio_kind
from tests.real.programs import BUILT, ArgoController, FlaggerController
from tests.servers.antimode import Antimode
from tests.servers.fixtures import starter
from tests.servers.kubernetes import ApiServer, Etcd
from tests.servers.receiver import HookReceiver
from tests.servers.server import wait_until

GUARD = CONFIG["guard"] | {"interval": "2s", "lateness": "2s", "silence": "40s"}


def promotion_by_steps(cluster, receiver):
    for weight in (10, 25, 50):
        cluster.run_until(lambda weight=weight: cluster.weight == weight)
        assert cluster.holds(serving=False)
    cluster.run_until(lambda: cluster.phase == "Succeeded")
    assert (cluster.status()["verdict"], cluster.status()["attempt"]) == ("promote", 1)
    assert heard(cluster.service, receiver, cluster)[-1] == "promote"


def stop_and_resume(cluster, _):
    reach_the_first_step(cluster)
    cluster.override("stop")
    assert cluster.holds()
    cluster.override("resume")
    cluster.run_until(lambda: cluster.weight == 25)


def revert_and_retry(cluster, _):
    cluster.canary_score = 0
    cluster.run_until(lambda: (cluster.phase, cluster.weight) == ("Failed", 0))
    assert (max(cluster.weights), cluster.status()["verdict"]) == (10, "revert")
    cluster.canary_score = 1
    cluster.retry()
    cluster.run_until(lambda: cluster.weight == 25)
    assert cluster.status()["attempt"] == 2


def revert_with_unready_pods(cluster, _):
    reach_the_first_step(cluster)
    cluster.unready = 1
    cluster.tick()
    cluster.override("revert")
    cluster.run_until(lambda: (cluster.phase, cluster.weight) == ("Failed", 0), serving=False)


def new_revision_midway(cluster, _):
    cluster.run_until(lambda: cluster.weight == 25)
    cluster.deploy("3.0")
    cluster.run_until(lambda: cluster.status()["attempt"] == 2, serving=False)
    cluster.run_until(lambda: cluster.weight == 10, serving=False)
    assert cluster.holds(serving=False)
    assert cluster.status(attempt=1)["abandoned"]


def back_to_stable(cluster, receiver):
    reach_the_first_step(cluster)
    cluster.override("stop")
    cluster.run_until(lambda: cluster.status()["canary_units"])
    cluster.override("resume")
    cluster.deploy("1.0")
    cluster.run_until(lambda: cluster.status()["abandoned"])
    assert (cluster.phase, cluster.weight) == ("Succeeded", 0)
    assert heard(cluster.service, receiver, cluster).count("stop") == 1


def outage_of_ours(cluster, _):
    reach_the_first_step(cluster)
    cluster.service.kill()
    assert cluster.holds()
    cluster.service.start()
    cluster.run_until(lambda: cluster.weight == 25)
    assert cluster.status()["attempt"] == 1

    cluster.service.kill()
    shutil.rmtree(cluster.service.data_dir)
    cluster.service.start()
    assert cluster.holds(serving=False)
    cluster.run_until(lambda: cluster.weight == 50)


def reach_the_first_step(cluster):
    def begun():
        return cluster.service.api.get(f"/v1/rollouts/{cluster.rollout}").is_success

    cluster.run_until(lambda: cluster.weight == 10 and begun(), serving=False)


SCENARIOS = [
    (kind, scenario)
    for kind in (Argo, Flagger)
    for scenario in (
        *(promotion_by_steps, stop_and_resume, revert_and_retry, revert_with_unready_pods),
        *(new_revision_midway, outage_of_ours),
    )
] + [(Argo, back_to_stable)]


def kubernetes_with_controllers(start):
    kubernetes = start(ApiServer, etcd=start(Etcd))
    kinds = [kind for path in BUILT.glob("crds/*") for kind in documents(path) if kind]
    for kind in [*kinds, istio_kind("VirtualService"), istio_kind("DestinationRule")]:
        kubernetes.create(kind).raise_for_status()
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}
    kubernetes.create(namespace).raise_for_status()
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "antimode-controller"}}
    secret["stringData"] = {"token": TOKENS["ANTIMODE_CONTROLLER_TOKEN"]}
    kubernetes.create(secret, "shop").raise_for_status()
    wait_until(lambda: kubernetes.api.get("/apis/networking.istio.io/v1beta1").is_success)
    for controller in (ArgoController, FlaggerController):
        start(controller, kubernetes=kubernetes)
    return kubernetes


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    tests = [item for item in request.session.items if item.module is request.module]
    chosen = [tuple(test.callspec.params.values()) for test in tests]
    with (
        starter(tmp_path_factory) as start,
        HookReceiver() as receiver,
        ThreadPoolExecutor(len(chosen)) as pool,
    ):
        kubernetes = kubernetes_with_controllers(start)
        hook = {"type": "webhook", "url": receiver.url, "events": ["stop", "revert", "promote"]}
        config = CONFIG | {"guard": GUARD, "hooks": [hook]}
        shared = start(Antimode, config=config, env=TOKENS)

        def run(kind, scenario, service):
            scenario(kind(service, kubernetes), receiver)

        def service_for(scenario):
            return (
                start(Antimode, config=config, env=TOKENS) if scenario is outage_of_ours else shared
            )

        yield {case: pool.submit(run, *case, service_for(case[1])) for case in chosen}


@pytest.mark.parametrize(("kind", "scenario"), SCENARIOS)
def test_the_shipped_files(runs, kind, scenario):
    runs[kind, scenario].result()
