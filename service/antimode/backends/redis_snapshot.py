"""Every table in Redis as it was at one moment.

One script copies the tables within Redis, which is the only time that other clients wait. The
copies are then read a little at a time, so neither side holds a reply as large as the store.
"""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import redis

from antimode.backends.store import StoredRecord
from antimode.errors import UnavailableError

_COPIES = "snapshots/"
_COPY_SECONDS = 3600
"""Copies expire, in case their reader dies."""
_RECORDS_AT_ONCE = 32

# It gives each table's name, its number of records, and the milliseconds that it has left.
_COPY = """
local prefix, copies, ours, seconds = unpack(ARGV)
local cursor, tables = '0', {}
repeat
  local page = redis.call('SCAN', cursor, 'MATCH', prefix .. '*', 'COUNT', 10000, 'TYPE', 'hash')
  cursor = page[1]
  for _, key in ipairs(page[2]) do
    local name = string.sub(key, #prefix + 1)
    if string.sub(key, 1, #copies) ~= copies and redis.call('COPY', key, ours .. name) == 1 then
      redis.call('EXPIRE', ours .. name, seconds)
      table.insert(tables, {name, redis.call('HLEN', key), redis.call('PTTL', key)})
    end
  end
until cursor == '0'
return tables
"""


def snapshot_of(
    client: Any, prefix: str, now: float, memory: Mapping[str, Any]
) -> Iterator[StoredRecord]:
    """`memory` is that section of the server's INFO."""
    if limit := memory.get("maxmemory"):
        _require_room(client, prefix, limit - memory["used_memory"])
    ours = f"{prefix}{_COPIES}{uuid.uuid4().hex}/"
    try:
        tables = client.eval(_COPY, 0, prefix, prefix + _COPIES, ours, _COPY_SECONDS)
        for name, size, milliseconds in tables:
            table, until = name.decode(), now + milliseconds / 1000 if milliseconds >= 0 else None
            for key, value in _records(client, ours + table, size):
                yield StoredRecord(table, key.decode(), value, until)
    finally:
        with suppress(redis.RedisError, OSError):
            for copy in client.scan_iter(f"{ours}*", 10_000):
                client.unlink(copy)


def _require_room(client: Any, prefix: str, free: int) -> None:
    """A script may go past `maxmemory`, and Redis would then refuse the service's commits."""
    keys = client.scan_iter(f"{prefix}*", 10_000)
    if (needed := sum(client.memory_usage(key, samples=0) or 0 for key in keys)) > free:
        raise UnavailableError(
            f"a backup needs {needed / 1e6:,.1f} MB in Redis while it is read, and "
            f"{max(free, 0) / 1e6:,.1f} MB are free; raise its maxmemory"
        )


def _records(client: Any, copy: str, size: int) -> Iterator[tuple[bytes, bytes]]:
    keys = client.hkeys(copy)
    for start in range(0, size, _RECORDS_AT_ONCE):
        some = keys[start : start + _RECORDS_AT_ONCE]
        if len(keys) != size or None in (values := client.hmget(copy, some)):
            raise UnavailableError("Redis dropped the backup's copy before all of it was read")
        yield from zip(some, values, strict=True)
