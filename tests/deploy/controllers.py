"""Models of the controllers' loops, written from their source, that run the shipped examples."""

import json
import re
from urllib.parse import urlsplit

import httpx

from tests.deploy.support import TOKENS, Cluster, documents

TOKEN = TOKENS["ANTIMODE_CONTROLLER_TOKEN"]


def _post(service, url, **request):
    """None where the controller's client would return an error."""
    try:
        return service.api.send(httpx.Request("POST", service.url + urlsplit(url).path, **request))
    except httpx.TransportError:
        return None


class AnalysisRun:
    def __init__(self, service, template, given):
        self._service, (self._metric,) = service, template["metrics"]
        defaults = {arg["name"]: arg.get("value") for arg in template["args"]}
        assert given.keys() <= defaults.keys()
        arguments = defaults | given | {"token": TOKEN}
        text = json.dumps(self._metric["provider"]["web"])
        self._web = json.loads(re.sub(r"{{args\.(\w+)}}", lambda m: arguments[m[1]], text))
        self._counts = dict.fromkeys(["Failed", "Inconclusive", "Error", "Successful"], 0)
        # What the controller validates beyond the schema.
        assert self._metric["count"] >= self._metric["inconclusiveLimit"] > 1
        assert self._metric["interval"]

    def _measure(self):
        headers = {header["key"]: header["value"] for header in self._web["headers"]}
        reply = _post(self._service, self._web["url"], json=self._web["jsonBody"], headers=headers)
        if reply is None or not reply.is_success:
            assert reply is None or reply.status_code == 503, reply.text
            return "Error"
        try:
            result = reply.json()
        except ValueError:
            return "Successful"
        for condition, phase in ("failureCondition", "Failed"), ("successCondition", "Successful"):
            field, value = re.fullmatch(
                r'result\.(\w+) == "(\w+)"', self._metric[condition]
            ).groups()
            if result.get(field) == value:
                return phase
        return "Inconclusive"

    def phase(self):
        measured, counts, metric = self._measure(), self._counts, self._metric
        counts[measured] += 1
        for consecutive in {"Error", "Successful"} - {measured}:
            counts[consecutive] = 0
        limits = {
            "Failed": metric.get("failureLimit", 0),
            "Inconclusive": metric.get("inconclusiveLimit", 0),
            "Error": metric.get("consecutiveErrorLimit", 4),
            "Successful": metric.get("consecutiveSuccessLimit", float("inf")) - 1,
        }
        return next((phase for phase, most in limits.items() if counts[phase] > most), "Running")


class Argo(Cluster):
    def __init__(self, service):
        super().__init__(service)
        self._template = documents("deploy/argo/analysis-template.yaml")[0]["spec"]
        self.strategy = documents("deploy/argo/rollout.yaml")[0]["spec"]["strategy"]["canary"]
        self.baseline, self._revision = f"{self.name}-hash1", 1
        self.deploy()

    def deploy(self):
        self._revision += 1
        self.canary = f"{self.name}-hash{self._revision}"
        self.retry()

    def retry(self):
        self.phase, self.index, self._runs = "Progressing", 0, {}
        self.route(0)

    def observe_only(self):
        self.strategy["analysis"]["args"][0]["value"] = "observe"
        self.strategy["steps"] = [{"setWeight": 10}, {"pause": {}}]

    def _argument(self, arg):
        source = arg.get("valueFrom", {})
        if "fieldRef" in source:
            return {
                "metadata.namespace": "shop",
                "metadata.name": self.name,
                "metadata.annotations['rollout.argoproj.io/revision']": str(self._revision),
                "status.currentStepIndex": str(self.index),
            }[source["fieldRef"]["fieldPath"]]
        hashes = {"Stable": self.baseline, "Latest": self.canary}
        return hashes[source["podTemplateHashValue"]] if source else arg["value"]

    def analyse(self, key, analysis):
        if key not in self._runs:
            given = {arg["name"]: self._argument(arg) for arg in analysis["args"]}
            self._runs[key] = AnalysisRun(self.service, self._template, given)
        phase = self._runs[key].phase()
        if phase in ("Failed", "Error"):
            self.phase = "Failed"
            self.route(0)
        elif phase == "Inconclusive":
            self.phase = "Paused"
        return phase

    def tick(self):
        steps, background = self.strategy["steps"], self.strategy["analysis"]
        if self.phase == "Progressing" and self.index >= background["startingStep"]:
            self.analyse("background", background)
        if self.phase != "Progressing":
            return
        if self.index == len(steps):
            self.phase = "Succeeded"
            self.route(100)
        elif "setWeight" in (step := steps[self.index]):
            self.route(step["setWeight"])
            self.index += 1
        elif "analysis" in step:
            self.index += self.analyse(self.index, step["analysis"]) == "Successful"


class Flagger(Cluster):
    def __init__(self, service):
        super().__init__(service)
        self.analysis = documents("deploy/flagger/canary.yaml")[0]["spec"]["analysis"]
        self.baseline, self.canary = f"{self.name}-primary", self.name
        self.phase, self._applied, self._wanted, self._failures = "Initialized", "1", "1", 0
        self.lost = set()
        """Hook types whose next reply does not reach Flagger."""
        self.deploy()

    def deploy(self):
        self._wanted = str(int(self._wanted) + 1)
        self.retry()

    def retry(self):
        if self.phase in ("Initialized", "Failed", "Succeeded"):
            self.phase = "Waiting"

    def without(self, *types):
        self.analysis["webhooks"] = [h for h in self.analysis["webhooks"] if h["type"] not in types]

    def observe_only(self):
        self.without("confirm-rollout", "confirm-traffic-increase", "confirm-promotion")
        self.analysis["webhooks"][0]["metadata"]["observe_only"] = "true"
        self.analysis["webhooks"].append({"type": "confirm-promotion", "url": "/the-teams-own"})

    def hooks(self, kind, **metadata):
        """Whether each hook of this type succeeded."""
        results = []
        for hook in self.analysis["webhooks"]:
            if hook.get("type", "rollout") == kind:
                body = {"name": self.name, "namespace": "shop", "phase": self.phase}
                body["checksum"] = self._applied
                body["metadata"] = metadata | hook.get("metadata", {}) | {"token": TOKEN}
                reply = _post(self.service, hook["url"], json=body)
                results.append(reply is not None and reply.status_code <= 202)
        if kind in self.lost:
            self.lost.remove(kind)
            return [False]
        return results

    def _event(self, message):
        self.hooks("event", eventMessage=message, eventType="Normal", timestamp="1")

    def finish(self, phase):
        self.phase = phase
        self.route(100 if phase == "Succeeded" else 0)
        self.hooks("post-rollout")

    def tick(self):
        if self.phase in ("Failed", "Succeeded"):
            return
        if self.phase == "Waiting" and not all(self.hooks("confirm-rollout")):
            return
        if self.phase == "Waiting" or self._applied != self._wanted:
            self.phase, self._applied, self._failures = "Progressing", self._wanted, 0
            self.route(0)
        elif any(self.hooks("rollback")) or self._failures >= self.analysis["threshold"]:
            self.finish("Failed")
        else:
            self._advance()

    def _advance(self):
        if not self.weight:
            self._event(f"Starting canary analysis for {self.name}.shop")
        if not all(self.hooks("rollout" if self.weight else "pre-rollout")):
            self._failures += 1
        elif self.phase == "WaitingPromotion" or all(self.hooks("confirm-traffic-increase")):
            if ahead := [weight for weight in self.analysis["stepWeights"] if weight > self.weight]:
                self.route(ahead[0])
                self._event(f"Advance {self.name}.shop canary weight {self.weight}")
            elif all(self.hooks("confirm-promotion")):
                self.finish("Succeeded")
            else:
                self.phase = "WaitingPromotion"
