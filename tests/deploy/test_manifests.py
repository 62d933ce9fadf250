import json
import re
import shutil
import subprocess

from ruamel.yaml import YAML

from antimode.config import load_config
from tests.deploy.support import ROOT, documents
from tests.servers.kubernetes import ApiServer, Etcd, tool
from tests.servers.server import wait_until


def built(name):
    command = [tool("kustomize"), "build", ROOT / "deploy/kubernetes" / name]
    return list(YAML(typ="safe").load_all(subprocess.check_output(command)))


def test_a_real_api_server_accepts_every_manifest(start_server, datasets):
    cluster = start_server(ApiServer, etcd=start_server(Etcd))
    for path in datasets.glob("schemas/*/*.yaml"):
        for definition in documents(path):
            cluster.create(definition).raise_for_status()
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    metadata = {"name": "antimode", "labels": labels}
    cluster.create(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    ).raise_for_status()

    def submit(manifest, namespace):
        def answered():
            reply = cluster.create(manifest, namespace, dryRun="All")
            # A new kind is not served at once.
            return reply.status_code != 404 and reply

        return wait_until(answered)

    for manifest in built("base") + built("scaled"):
        reply = submit(manifest, "antimode")
        assert (reply.status_code, reply.headers.get("warning")) == (201, None), reply.text
    paths = [*ROOT.glob("deploy/argo/*.yaml"), *ROOT.glob("deploy/flagger/*.yaml")]
    examples = [manifest for path in paths for manifest in documents(path)]
    assert {"AnalysisTemplate", "Rollout", "Canary"} < {manifest["kind"] for manifest in examples}
    for manifest in examples:
        reply = submit(manifest, "default")
        assert reply.status_code == 201, reply.text
        manifest["spec"]["misspelt"] = True
        assert submit(manifest, "default").status_code == 400


def test_the_starter_configuration_loads():
    assert load_config(ROOT / "deploy/kubernetes/base/antimode.yaml").name == "assistant"


def test_compose_needs_secrets_and_opens_only_loopback(tmp_path):
    folder = ROOT / "deploy/compose"
    shutil.copy(folder / "make-env", tmp_path)
    secrets = tmp_path / ".env"

    def config():
        command = [tool("docker-compose"), "--env-file", secrets, "config", "--format", "json"]
        return subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)

    secrets.touch()
    assert "run ./make-env" in config().stderr
    assert subprocess.run([tmp_path / "make-env"], capture_output=True).returncode != 0
    secrets.unlink()
    subprocess.run([tmp_path / "make-env"], check=True)
    assert len(set(re.findall(r"=([0-9a-f]{48})\n", secrets.read_text()))) == 5
    assert secrets.stat().st_mode & 0o077 == 0

    services = json.loads(config().stdout)["services"].values()
    assert {port["host_ip"] for s in services for port in s.get("ports", [])} == {"127.0.0.1"}
    mounts = [volume for service in services for volume in service.get("volumes", [])]
    assert all((ROOT / m["source"]).exists() for m in mounts if m["type"] == "bind")
