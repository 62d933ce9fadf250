import random
import re
import subprocess
import sys

import pytest

from antimode.backends.sqlite.store import SqliteStore
from antimode.backends.store import Change
from antimode.errors import UnavailableError
from tests.servers.server import wait_until

COUNT_FOR_EVER = """
import itertools, pathlib, sys
from antimode.backends.sqlite.store import Change, SqliteStore
store = SqliteStore(pathlib.Path(sys.argv[1]))
for n in itertools.count():
    store.commit(Change(writes={("t", str(key)): b"%d" % n for key in range(100)}))
    print(n, flush=True)
"""


def test_a_kill_loses_no_commit_and_leaves_no_half_of_one(tmp_path):
    command = [sys.executable, "-c", COUNT_FOR_EVER, tmp_path / "db"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        confirmed = [writer.stdout.readline() for _ in range(20)]
        writer.kill()
        confirmed += writer.stdout.read().split()
    (value,) = set(SqliteStore(tmp_path / "db").read("t").values())
    assert int(value) >= int(confirmed[-1])


def test_expired_and_deleted_bytes_leave_the_disk(tmp_path):
    def on_disk():
        return any(b"private" in path.read_bytes() for path in tmp_path.iterdir())

    store = SqliteStore(tmp_path / "db")
    writes = {("t", "a"): b"private" * 5000, ("u", "a"): b"private"}
    store.commit(Change(writes=writes, lifetimes={"t": 0.5}))
    assert on_disk()
    store.commit(Change(writes={("u", "a"): None}))
    wait_until(lambda: not store.keys("t") and not on_disk())


def test_a_full_disk_refuses_the_whole_change_and_work_resumes(tmp_path):
    store = SqliteStore(tmp_path / "db")
    change = Change(writes={("t", "small"): b"1", ("t", "big"): bytes(1_000_000)})
    store._db.execute("PRAGMA max_page_count = 20")
    with pytest.raises(UnavailableError, match="disk is full"):
        store.commit(change)
    assert store.read("t") == {}
    store._db.execute("PRAGMA max_page_count = 10000")
    assert store.commit(change)


def test_another_kind_of_file_is_named_and_left_alone(tmp_path):
    (tmp_path / "db").write_text("notes " * 100)
    with pytest.raises(UnavailableError, match="db is unavailable: file is not a database"):
        SqliteStore(tmp_path / "db")
    assert (tmp_path / "db").read_text() == "notes " * 100


def test_an_erasure_leaves_no_stray_copy_of_a_row_that_had_been_moved(tmp_path):
    """Under this seed, SQLite 3.40 leaves one by itself."""
    store, draw, live = SqliteStore(tmp_path / "db"), random.Random(0), set()
    for first in range(0, 1000, 50):
        new = range(first, first + 50)
        values = {n: b"<%05d>" % n * draw.choice([20, 60, 140, 280]) for n in new}
        store.commit(Change(writes={("t", str(n)): value for n, value in values.items()}))
        live |= {*new}
        live -= {*(gone := draw.sample(sorted(live), len(live) // 4))}
        store.commit(Change(writes={("t", str(n)): None for n in gone}))
    store.commit(Change(ends_erasure=True))
    held = b"".join(path.read_bytes() for path in tmp_path.glob("db*"))
    assert {int(n) for n in {*re.findall(rb"<(\d{5})>", held)}} == live
