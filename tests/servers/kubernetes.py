import shutil
import ssl

import httpx

from tests.servers.server import HOST, INSTALLED, PASSWORD, Server, free_port, program, self_signed

_TOOLS = INSTALLED / "deploy/bin"


def tool(name):
    return shutil.which(name, path=_TOOLS) or program(name)


class Etcd(Server):
    def command(self):
        url, peer = f"http://{self.address}", f"http://{HOST}:{free_port()}"
        options = (
            f"--listen-client-urls={url} --advertise-client-urls={url} --listen-peer-urls={peer}"
        )
        return [tool("etcd"), "--data-dir=data", *options.split()]

    def ready(self):
        return "ready to serve client requests" in self.log.read_text()


class ApiServer(Server):
    """Kubernetes' API with no nodes and no controllers: it validates objects and runs nothing."""

    def __init__(self, folder, *, etcd):
        super().__init__(folder)
        certificate, key = self_signed(self.folder)
        (self.folder / "tokens.csv").write_text(f"{PASSWORD},tests,1,system:masters\n")
        self._options = [
            f"--etcd-servers=http://{etcd.address}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--service-account-key-file={certificate}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=tests",
            "--token-auth-file=tokens.csv",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--endpoint-reconciler-type=none",
        ]
        self.api = httpx.Client(
            base_url=f"https://{self.address}",
            headers={"Authorization": f"Bearer {PASSWORD}"},
            verify=ssl.create_default_context(cafile=certificate),
            timeout=60,
            trust_env=False,
        )

    def command(self):
        return [tool("kube-apiserver"), *self._options]

    def ready(self):
        try:
            return self.api.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def create(self, manifest, namespace=None, **params):
        """An unknown field is an error."""
        version, kind = manifest["apiVersion"], manifest["kind"].lower()
        plural = {"canary": "canaries", "ingress": "ingresses"}.get(kind, f"{kind}s")
        group = "/api/v1" if version == "v1" else f"/apis/{version}"
        path = f"{group}/namespaces/{namespace}/{plural}" if namespace else f"{group}/{plural}"
        return self.api.post(path, json=manifest, params={"fieldValidation": "Strict", **params})
