"""The programs that `build` makes, as servers."""

import json
import socket

from tests.deploy.support import ROOT
from tests.servers.server import HOST, PASSWORD, Server, free_port

BUILT = ROOT / ".servers/real"


class Program(Server):
    def ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


class Controller(Program):
    def __init__(self, folder, *, kubernetes):
        super().__init__(folder)
        cluster = {
            "server": f"https://{kubernetes.address}",
            "certificate-authority": str(kubernetes.folder / "certificate.pem"),
        }
        config = {
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": "tests", "user": {"token": PASSWORD}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
            "current-context": "tests",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(config))

    def command(self):
        program, *options = self.arguments().split()
        env = ["env", "AWS_EC2_METADATA_DISABLED=true", "AWS_REGION=us-east-1"]
        return [*env, BUILT / "bin" / program, "--kubeconfig=kubeconfig", *options]


class ArgoController(Controller):
    def arguments(self):
        ports = f"--healthzPort={self.port} --metricsPort={free_port()}"
        return f"rollouts-controller --leader-elect=false {ports}"


class FlaggerController(Controller):
    def arguments(self):
        nowhere = f"--metrics-server=http://{HOST}:{free_port()}"
        return f"flagger --port={self.port} --control-loop-interval=1s --log-level=info {nowhere}"


class Collector(Program):
    def __init__(self, folder, *, config, token):
        super().__init__(folder)
        config["receivers"]["otlp"]["protocols"] = {"http": {"endpoint": self.address}}
        config["service"]["telemetry"] = {"metrics": {"level": "none"}}
        (self.folder / "collector.yaml").write_text(json.dumps(config))
        self._token = f"ANTIMODE_INGEST_TOKEN={token}"

    def command(self):
        return ["env", self._token, BUILT / "bin/collector", "--config=collector.yaml"]
