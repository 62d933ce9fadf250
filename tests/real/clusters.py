"""The shipped examples under the real controllers.

No pod runs, so `tick` reports pods ready as a kubelet would, and reads the weight as a router.
"""

import json
import time
from string import Template

from ruamel.yaml import YAML

from tests.deploy.support import ROOT, TOKENS, Cluster
from tests.servers.server import wait_until

_MERGE = {"content-type": "application/merge-patch+json"}


class RealCluster(Cluster):
    def __init__(self, service, kubernetes):
        super().__init__(service)
        self.api, self._kubernetes, self.phase = kubernetes.api, kubernetes, None
        self.unready = 0

    def apply(self, path, **replacements):
        text = Template((ROOT / path).read_text()).safe_substitute(TOKENS)
        ours = {"http://antimode.antimode:8347": self.service.url, "assistant": self.name}
        for shipped, here in (ours | replacements).items():
            text = text.replace(shipped, here)
        for manifest in YAML(typ="safe").load_all(text):
            reply = self._kubernetes.create(manifest, "shop")
            assert reply.is_success, reply.text

    def path(self, group, plural, name=None):
        return f"/apis/{group}/namespaces/shop/{plural}/{self.name if name is None else name}"

    def get(self, *place):
        return self.api.get(self.path(*place)).json()

    def patch(self, path, changes):
        self.api.patch(path, content=json.dumps(changes), headers=_MERGE).raise_for_status()

    def report_pods(self, plural, counts):
        for owner in self.get("apps/v1", plural, "")["items"]:
            name, pods = owner["metadata"]["name"], owner["spec"]["replicas"]
            if name.partition("-")[0] == self.name:
                ready = max(pods - self.unready, 0)
                status = {"readyReplicas": ready, "availableReplicas": ready}
                status |= dict.fromkeys(counts, pods)
                status["observedGeneration"] = owner["metadata"]["generation"]
                if any(owner["status"].get(key, 0) != value for key, value in status.items()):
                    self.patch(self.path("apps/v1", plural, f"{name}/status"), {"status": status})

    def see(self, weight, phase):
        self.phase = phase
        if weight != self.weight:
            self.route(weight)

    def run_until(self, condition, serving=True):
        def done():
            time.sleep(0.5)
            self.tick()
            # One batch at a new weight can be evidence enough, so none follows the condition.
            if not (met := condition()) and serving and self.service.process.poll() is None:
                self.serve()
            return met

        try:
            wait_until(done, seconds=240)
        except TimeoutError:
            status = self.service.api.get(f"/v1/rollouts/{self.rollout}").text[:900]
            raise AssertionError(f"{self.name} {self.phase} {self.weights}: {status}") from None

    def holds(self, serving=True):
        """For longer than it takes either controller to ask twice, and Argo to fail five times."""
        before, until = (self.weight, self.phase), time.monotonic() + 25
        self.run_until(lambda: time.monotonic() > until, serving)
        return (self.weight, self.phase) == before

    def deploy(self, version):
        containers = self.get(*self.workload)["spec"]["template"]["spec"]["containers"]
        containers[0]["image"] = f"example.com/{self.name}:{version}"
        template = {"spec": {"containers": containers}}
        self.patch(self.path(*self.workload), {"spec": {"template": template}})


class Argo(RealCluster):
    workload = "argoproj.io/v1alpha1", "rollouts"

    def __init__(self, service, kubernetes):
        super().__init__(service, kubernetes)
        quicker = {"interval: 10s": "interval: 2s", "  name: antimode\n": f"  name: {self.name}\n"}
        self.apply("deploy/argo/analysis-template.yaml", **quicker)
        self.apply("deploy/argo/rollout.yaml", **{"Name: antimode": f"Name: {self.name}"})
        self.run_until(lambda: self.phase == "Succeeded", serving=False)
        self.deploy("2.0")
        self.run_until(lambda: self.phase == "Progressing", serving=False)

    def tick(self):
        self.report_pods("replicasets", ["replicas", "fullyLabeledReplicas"])
        status = self.get(*self.workload).get("status", {})
        self.baseline, self.canary = status.get("stableRS"), status.get("currentPodHash")
        notes = self.get("networking.k8s.io/v1", "ingresses")["metadata"]["annotations"]
        action = json.loads(notes.get(f"alb.ingress.kubernetes.io/actions.{self.name}", "{}"))
        groups = action.get("ForwardConfig", {}).get("TargetGroups", [])
        weight = sum(g.get("Weight", 0) for g in groups if g["ServiceName"].endswith("-canary"))
        phase = status.get("phase")
        self.see(weight, {"Healthy": "Succeeded", "Degraded": "Failed"}.get(phase, phase))

    def retry(self):
        self.patch(self.path(*self.workload) + "/status", {"status": {"abort": False}})


class Flagger(RealCluster):
    workload = "apps/v1", "deployments"

    def __init__(self, service, kubernetes):
        super().__init__(service, kubernetes)
        self.baseline, self.canary = f"{self.name}-primary", self.name
        self.apply("deploy/flagger/canary.yaml", **{"interval: 5m": "interval: 10s"})
        self.run_until(lambda: self.phase == "Initialized", serving=False)
        self.deploy("2.0")

    def tick(self):
        self.report_pods("deployments", ["replicas", "updatedReplicas"])
        rules = self.get("networking.istio.io/v1beta1", "virtualservices").get("spec", {})
        routes = [route for rule in rules.get("http", [])[-1:] for route in rule["route"]]
        to_canary = [r for r in routes if r["destination"]["host"].endswith("-canary")]
        phase = self.get("flagger.app/v1beta1", "canaries").get("status", {}).get("phase")
        self.see(sum(route.get("weight", 0) for route in to_canary), phase)

    def retry(self):
        """Flagger tries again only after a change, as `kubectl rollout restart` makes one."""
        template = {"metadata": {"annotations": {"restarted": "again"}}}
        self.patch(self.path(*self.workload), {"spec": {"template": template}})


def istio_kind(kind):
    """Only a place for Flagger to write to."""
    plural, group = f"{kind.lower()}s", "networking.istio.io"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        },
    }
