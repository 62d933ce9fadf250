"""Searching a store's bytes for the markers that a test has planted."""

import re
import sqlite3
from contextlib import closing, suppress

import zstandard

_FRAME = re.compile(re.escape(zstandard.FRAME_HEADER))


def markers_in(contents):
    """Each word that begins with `zq`, also inside whatever is compressed there."""
    found = set()
    for content in contents:
        parts = [content]
        for frame in _FRAME.finditer(content):
            with suppress(zstandard.ZstdError):
                unpacker = zstandard.ZstdDecompressor().decompressobj()
                parts.append(unpacker.decompress(memoryview(content)[frame.start() :]))
        found |= {word.decode() for part in parts for word in re.findall(b"zq[a-z]{4,}", part)}
    return found


def in_folder(folder):
    """Every file with its free pages, and each record, since pages cut a long one up."""
    with closing(sqlite3.connect(f"file:{folder / 'state.sqlite'}?mode=ro", uri=True)) as store:
        records = [value for (value,) in store.execute("SELECT value FROM records")]
    return markers_in([*records, *(f.read_bytes() for f in folder.rglob("*.sqlite*"))])


def in_memory(store):
    return markers_in(record.value for record in store.snapshot())


def in_redis(server, name):
    keys = server.call("KEYS", f"antimode:{name}:*")
    tables = [server.call("HGETALL", key) for key in keys]
    return markers_in(
        [*keys, *(part for table in tables for item in table.items() for part in item)]
    )
