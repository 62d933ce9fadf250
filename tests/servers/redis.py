import shutil

import redis

from tests.servers.server import HOST, PASSWORD, Server, program, self_signed, wait_until


class Redis(Server):
    """With `aof`, data survives a kill. With `tls`, `url` is rediss:// with a password."""

    def __init__(self, folder, *, aof=False, tls=False, options=()):
        super().__init__(folder)
        self.url = f"redis://{self.address}/0"
        self._options = ["--bind", HOST, "--save", "", "--repl-diskless-sync-delay", "0"]
        if aof:
            self._options += ["--appendonly", "yes", "--appendfsync", "always"]
        if tls:
            self.certificate, key = self_signed(self.folder)
            self.url = f"rediss://:{PASSWORD}@{self.address}/0?ssl_ca_certs={self.certificate}"
            self._options += ["--tls-port", str(self.port), "--tls-auth-clients", "no"]
            self._options += ["--tls-cert-file", self.certificate, "--tls-key-file", key]
            self._options += ["--requirepass", PASSWORD]
        self._options += ["--port", "0" if tls else str(self.port), *options]

    def command(self):
        return [program("redis-server"), *self._options]

    def ready(self):
        return "Ready to accept connections" in self.log.read_text()

    def call(self, *command):
        with redis.Redis.from_url(self.url, protocol=2) as client:
            return client.execute_command(*command)

    def fail_over_to(self, standby):
        """As in maintenance: no write is lost, and connections stay open."""
        standby.call("REPLICAOF", HOST, self.port)
        wait_until(
            lambda: self.call("INFO", "replication").get("slave0", {}).get("state") == "online"
        )
        self.call("FAILOVER")
        wait_until(lambda: self.call("INFO", "replication").get("master_link_status") == "up")

    def fill_disk(self):
        """Its next snapshot fails for real, after which it answers every write with MISCONF."""
        (self.folder / "dump.rdb").mkdir()
        self.call("CONFIG", "SET", "save", "3600 1")
        self.call("BGSAVE")
        wait_until(lambda: self.call("INFO", "persistence")["rdb_last_bgsave_status"] == "err")

    def free_disk(self):
        (self.folder / "dump.rdb").rmdir()
        wait_until(lambda: not self.call("INFO", "persistence")["rdb_bgsave_in_progress"])
        self.call("SAVE")

    def restart_empty(self):
        self.kill()
        shutil.rmtree(self.folder / "appendonlydir", ignore_errors=True)
        self.start()
