"""The store in Redis, shared by replicas: one hash for each table."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from antimode.backends.store import Change, Clock
from antimode.errors import InputError, UnavailableError

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5.0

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

    def refuse_eviction(self) -> None:
        """Evicted ids would let resends count twice, and evicted evidence could hide harm."""
        policy = self._info("memory").get("maxmemory_policy")
        if policy is None:
            logger.warning("Redis does not answer INFO, so an eviction would go unnoticed")
        elif policy != "noeviction":
            raise InputError(
                f"Redis may evict Antimode's state: its maxmemory-policy is {policy}. "
                "Set it to noeviction"
            )

    def evictions(self) -> int:
        return int(self._info("stats").get("evicted_keys", 0))

    def _info(self, section: str) -> dict[str, Any]:
        with self._reaching_redis(), suppress(redis.exceptions.NoPermissionError):
            return dict(self._redis.info(section))
        return {}

    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]:
        with self._reaching_redis():
            return list(self._redis.hmget(self._prefix + table, keys)) if keys else []

    def keys(self, table: str) -> list[str]:
        with self._reaching_redis():
            return [key.decode() for key in self._redis.hkeys(self._prefix + table)]

    def read(self, table: str) -> dict[str, bytes]:
        with self._reaching_redis():
            records = self._redis.hgetall(self._prefix + table)
        return {key.decode(): value for key, value in records.items()}

    def commit(self, change: Change) -> bool:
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

    def close(self) -> None:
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
            raise UnavailableError(f"Redis is unavailable: {cause}") from None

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
