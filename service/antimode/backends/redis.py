"""The store in Redis, shared by replicas: one hash for each table."""

import logging
import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from antimode.backends.deferred import Deferred
from antimode.backends.redis_snapshot import snapshot_of
from antimode.backends.store import Change, Clock, StoredRecord
from antimode.errors import InputError, UnavailableError

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS, _SNAPSHOT_TIMEOUT_SECONDS = 5.0, 30.0
_TAKES_NO_WRITES = re.compile(r"\b(MISCONF|NOREPLICAS)\b")
"""The error codes of a primary that cannot persist, and of one that lacks its replicas."""

# ARGV holds steps of four: operation, index into KEYS, field, value. Redis does not roll a script
# back, so whatever can refuse comes before the first write: HLEN fails on a key of another type,
# and a full or read-only server refuses the first write or none.
_COMMIT = """
for _, key in ipairs(KEYS) do redis.call('HLEN', key) end
for i = 1, #ARGV, 4 do
  local step, key, field, value = ARGV[i], KEYS[tonumber(ARGV[i + 1])], ARGV[i + 2], ARGV[i + 3]
  if step == 'put' then redis.call('HSET', key, field, value)
  elseif step == 'delete' then redis.call('HDEL', key, field)
  elseif step == 'expire' then redis.call('PEXPIRE', key, value)
  elseif step == 'move' then
    if redis.call('EXISTS', key) == 1 then redis.call('RENAME', key, KEYS[tonumber(value)]) end
    redis.call('SET', key, 'moved')
  elseif redis.call('HGET', key, field) ~= (step == 'equal' and value) then return 0
  end
end
return 1
"""


class _WriteRefusedError(UnavailableError):
    """Redis can be read, and refuses every write."""


class RedisStore:
    def __init__(self, url: str, prefix: str, clock: Clock = time.time) -> None:
        self._prefix, self.now = prefix.removesuffix(":") + ":", clock
        try:
            parts = urlsplit(url)
            if "@" in parts.path + parts.query + parts.fragment:
                raise ValueError("part of the password would be taken for the host")
            self._options = dict(parse_url(url))  # type: ignore[no-untyped-call]
            self._redis = self._client()
            self._redis.connection_pool.make_connection()  # Refuses an unknown option; no I/O.
        except (ValueError, TypeError, redis.RedisError):
            raise InputError(
                "the Redis URL must look like redis://host:6379/0 or rediss://user:password@host, "
                "with special characters in the password percent-encoded"
            ) from None
        self._password = self._redis.get_connection_kwargs().get("password")
        self._deferred = Deferred(self._prefix, self._options.get("db", 0))
        self._was_refused = False
        """Every replica writes each second, so all soon know when to look for deferred changes."""

    def _client(self, **address: Any) -> Any:
        defaults: dict[str, Any] = {
            "protocol": 2,
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": _TIMEOUT_SECONDS,
            "socket_keepalive": True,
            # Sent again, a commit whose reply was lost would conflict with itself.
            "retry": Retry(NoBackoff(), 0),
        }
        return redis.Redis(
            connection_pool=redis.ConnectionPool(**defaults | self._options | address)
        )

    def check_server(self, ephemeral: bool) -> None:
        """Refuses one that cannot keep the state. If it is `ephemeral`, it need not persist it."""
        if not (info := self._info("default")):
            logger.warning(
                "Redis does not answer INFO, so an eviction, cluster mode or a lack of "
                "persistence would go unnoticed"
            )
        elif info.get("cluster_enabled"):
            raise InputError(
                "Redis is in cluster mode, where one commit cannot span several keys. "
                "Give Antimode a single primary"
            )
        # Evicted ids would let resends count twice, and evicted evidence could hide harm.
        elif (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            raise InputError(
                f"Redis may evict Antimode's state: its maxmemory-policy is {policy}. "
                "Set it to noeviction"
            )
        elif not (ephemeral or info.get("aof_enabled")):
            self._require_snapshots()
        with self._reaching_redis():
            if not self._deferred.is_permitted(self._redis):
                logger.warning(
                    "Redis does not let Antimode subscribe to the channels %s*, so a revert "
                    "would fail while its disk is full",
                    self._prefix,
                )

    def _require_snapshots(self) -> None:
        """Only CONFIG shows them, and hosted servers forbid it."""
        why = "Redis has no append-only file, and does not say whether it takes snapshots"
        with self._reaching_redis(), suppress(redis.ResponseError):
            if self._redis.config_get("save").get("save"):
                logger.warning("Redis has no append-only file: a crash loses all since a snapshot")
                return
            why = "Redis persists nothing"
        raise InputError(
            f"{why}, so its restart could lose every rollout and live variant. Set appendonly "
            "to yes, or if that is meant, set ANTIMODE_REDIS_EPHEMERAL=true"
        )

    def evictions(self) -> int:
        return int(self._info("stats").get("evicted_keys", 0))

    def _info(self, section: str) -> dict[str, Any]:
        with self._reaching_redis(), suppress(redis.exceptions.NoPermissionError):
            return dict(self._redis.info(section))
        return {}

    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]:
        with self._reaching_redis():
            waiting = self._waiting_in(table)
            found = list(self._redis.hmget(self._prefix + table, keys)) if keys else []
        return [*map(waiting.get, keys, found)] if waiting else found

    def keys(self, table: str) -> list[str]:
        with self._reaching_redis():
            if self._waiting_in(table):
                return [*self.read(table)]
            return [key.decode() for key in self._redis.hkeys(self._prefix + table)]

    def read(self, table: str) -> dict[str, bytes]:
        with self._reaching_redis():
            waiting, stored = self._waiting_in(table), self._redis.hgetall(self._prefix + table)
        records = {key.decode(): value for key, value in stored.items()} | waiting
        return {key: value for key, value in records.items() if value is not None}

    def commit(self, change: Change) -> bool:
        try:
            self._store_deferred()
            committed = self._write(change)
        except _WriteRefusedError:
            self._was_refused = True
            if change.deferrable:
                return self._defer(change)
            raise
        if committed and change.writes:
            self._was_refused = False
        return committed

    def _waiting(self) -> Change:
        if self._deferred.is_empty and not self._was_refused:
            return Change()
        with self._reaching_redis():
            return self._deferred.read(self._redis)

    def _waiting_in(self, table: str) -> dict[str, bytes | None]:
        writes = self._waiting().writes
        return {key: value for (name, key), value in writes.items() if name == table}

    def _store_deferred(self) -> None:
        """Before any other change, which may have been made from what they wrote."""
        while (waiting := self._waiting()).writes:
            self._write(waiting)

    def _defer(self, change: Change) -> bool:
        with self._reaching_redis(), self._deferred.turn(self._redis):
            for (table, key), value in change.expected.items():
                if self.get(table, [key]) != [value]:
                    return False
            self._deferred.add(self._redis, change)
        return True

    def _write(self, change: Change) -> bool:
        tables: dict[str, int] = {}
        arguments: list[str | int | bytes] = []
        for step, table, key, value in _steps(change):
            arguments += (step, tables.setdefault(table, len(tables) + 1), key, value)
        for old, new in change.moves.items():
            source, target = (tables.setdefault(table, len(tables) + 1) for table in (old, new))
            arguments += ("move", source, "", target)
        keys = [self._prefix + table for table in tables]
        with self._reaching_redis():
            return bool(self._redis.eval(_COMMIT, len(keys), *keys, *arguments))

    def snapshot(self) -> Iterator[StoredRecord]:
        self._store_deferred()
        # After a failover, the primary may not be where the URL says.
        present = self._redis.get_connection_kwargs()
        address = {name: present[name] for name in ("host", "port") if name in present}
        patient = self._client(**address, socket_timeout=_SNAPSHOT_TIMEOUT_SECONDS)
        try:
            with self._reaching_redis():
                yield from snapshot_of(patient, self._prefix, self.now(), self._info("memory"))
        finally:
            patient.connection_pool.disconnect()

    def close(self) -> None:
        self._deferred.close()
        self._redis.connection_pool.disconnect()

    @contextmanager
    def _reaching_redis(self) -> Iterator[None]:
        client = self._redis
        try:
            yield
        except (redis.RedisError, OSError) as error:
            if client is self._redis:
                self._reconnect(answered=isinstance(error, redis.ResponseError))
            cause = str(error).replace(self._password, "***") if self._password else error
            kind = _WriteRefusedError if _TAKES_NO_WRITES.search(str(error)) else UnavailableError
            raise kind(f"Redis is unavailable: {cause}") from None

    def _reconnect(self, answered: bool) -> None:
        """A demoted primary keeps its connections open, so a failure ends them all.

        The URL may lead to the new primary by now. If not, the old one knows where that is.
        """
        client = self._client()
        with suppress(redis.RedisError, OSError):
            role = client.info("replication") if answered else {}
            if role.get("master_link_status") == "up" and "host" in self._options:
                client.connection_pool.disconnect()
                client = self._client(host=role["master_host"], port=role["master_port"])
        stale, self._redis = self._redis, client
        stale.connection_pool.disconnect(inuse_connections=False)


def _steps(change: Change) -> Iterator[tuple[str, str, str, bytes | int]]:
    for (table, key), value in change.expected.items():
        yield ("absent" if value is None else "equal"), table, key, value or b""
    if change.urgent:
        # A Redis at its `maxmemory` lets a script go on once its first write was a deletion.
        yield "delete", "service", "nothing", b""
    # Puts go first: a hash that is empty for a moment loses its lifetime.
    for (table, key), value in change.writes.items():
        if value is not None:
            yield "put", table, key, value
    for (table, key), value in change.writes.items():
        if value is None:
            yield "delete", table, key, b""
    for table, seconds in change.lifetimes.items():
        yield "expire", table, "", math.ceil(min(seconds, 1e12) * 1000)
