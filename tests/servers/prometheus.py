import json

import httpx

from tests.servers.server import Server, program


class _WebServer(Server):
    def __init__(self, folder, config):
        super().__init__(folder)
        self.url = f"http://{self.address}"
        (self.folder / "config.yml").write_text(json.dumps(config, default=str))
        self._options = ["--config.file=config.yml", f"--web.listen-address={self.address}"]

    def ready(self):
        try:
            return httpx.get(f"{self.url}/-/ready").is_success
        except httpx.TransportError:
            return False

    def _get(self, path, **params):
        return httpx.get(self.url + path, params=params, timeout=30).raise_for_status().json()


class Prometheus(_WebServer):
    """Scrapes each `host:port` of `targets` every second. `config` replaces whole sections."""

    def __init__(self, folder, *, targets=(), config=None):
        job = {"job_name": "antimode", "static_configs": [{"targets": list(targets)}]}
        intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        super().__init__(folder, {"global": intervals, "scrape_configs": [job], **(config or {})})

    def command(self):
        return [program("prometheus"), *self._options, "--storage.tsdb.path=data"]

    def query(self, expression):
        return self._get("/api/v1/query", query=expression)["data"]["result"]


class Alertmanager(_WebServer):
    """With `notify`, it posts each alert's start and end to that URL at once."""

    def __init__(self, folder, *, notify=None):
        route = {"receiver": "all", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
        receiver = {"name": "all", "webhook_configs": [{"url": notify}] if notify else []}
        super().__init__(folder, {"route": route, "receivers": [receiver]})

    def command(self):
        without_gossip = "--cluster.listen-address="
        executable = program("prometheus-alertmanager", "alertmanager")
        return [executable, *self._options, "--storage.path=data", without_gossip]

    def firing(self):
        return self._get("/api/v2/alerts")
