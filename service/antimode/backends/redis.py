"""The store in Redis, shared by replicas: one hash for each table."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from antimode.backends.store import Change, Clock
from antimode.errors import InputError, UnavailableError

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
            self._redis: Any = redis.Redis.from_url(
                url,
                protocol=2,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                socket_keepalive=True,
                # Sent again, a commit whose reply was lost would conflict with itself.
                retry=Retry(NoBackoff(), 0),
            )
            self._redis.connection_pool.make_connection()  # Refuses an unknown option; no I/O.
        except (ValueError, TypeError, redis.RedisError):
            raise InputError(
                "the Redis URL must look like redis://host:6379/0 or rediss://user:password@host, "
                "with special characters in the password percent-encoded"
            ) from None
        self._password = self._redis.get_connection_kwargs().get("password")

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
        self._redis.close()

    @contextmanager
    def _reaching_redis(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            cause = str(error).replace(self._password, "***") if self._password else error
            raise UnavailableError(f"Redis is unavailable: {cause}") from None


def _steps(change: Change) -> Iterator[tuple[str, str, str, bytes | int]]:
    for (table, key), value in change.expected.items():
        yield ("absent" if value is None else "equal"), table, key, value or b""
    # Puts go first: a hash that is empty for a moment loses its lifetime.
    for (table, key), value in change.writes.items():
        if value is not None:
            yield "put", table, key, value
    for (table, key), value in change.writes.items():
        if value is None:
            yield "delete", table, key, b""
    for table, seconds in change.lifetimes.items():
        yield "expire", table, "", math.ceil(min(seconds, 1e12) * 1000)
