import json
import os
import subprocess
import sys
from pathlib import Path

import httpx

from tests.servers.server import Server, wait_until

ANTIMODE = str(Path(sys.executable).with_name("antimode"))


def run_cli(*arguments, cwd=None, env=None, input=None):
    return subprocess.run(
        [ANTIMODE, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        input=input,
        capture_output=True,
        text=True,
        timeout=300,
    )


class Antimode(Server):
    """`antimode serve` in a process of its own. `api` is a client that carries its token."""

    def __init__(self, folder, *, config, options=(), env=None, files=None):
        super().__init__(folder)
        self.url = f"http://{self.address}"
        self.data_dir = self.folder / "data"
        self.configure(config)
        for name, text in (files or {}).items():
            (self.folder / name).write_text(text)
        self._options, self._env = list(options), env or {}
        token = self._env.get("ANTIMODE_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.api = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def configure(self, config):
        (self.folder / "antimode.yaml").write_text(json.dumps(config))

    def set_env(self, **env):
        """Takes effect at the next start."""
        self._env = self._env | env

    def command(self):
        variables = [f"{name}={value}" for name, value in self._env.items()]
        serve = [ANTIMODE, "serve", "--port", str(self.port), "--data-dir", "data"]
        return ["env", *variables, *serve, *self._options]

    def ready(self):
        try:
            if not self.api.get("/readyz").is_success:
                return False
            return "joining the consumer group" not in self.api.get("/v1/status").text
        except httpx.TransportError:
            return False

    def get(self, path, **params):
        return self.api.get(path, params=params).raise_for_status().json()

    def post(self, path, body):
        response = self.api.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def cli(self, *arguments):
        env = {name: str(value) for name, value in self._env.items()}
        return run_cli(*arguments, cwd=self.folder, env=env | {"ANTIMODE_URL": self.url})

    def wait_for_count(self, events):
        """The status, once this many events have been counted or dropped as resends."""

        def caught_up():
            status = self.get("/v1/status")
            return status["counted"] + status["resends"] >= events and status

        return wait_until(caught_up)

    def wait_for_verdict(self, name, *verdicts):
        def reached():
            rollout = self.get(f"/v1/rollouts/{name}")
            return rollout["verdict"] in verdicts and rollout

        return wait_until(reached)
