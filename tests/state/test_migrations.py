"""A replica of the last release is shut out, or waited for."""

import json
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from antimode import Config
from antimode.backends.redis import RedisStore
from antimode.backends.sqlite.log import SqliteLog
from antimode.backends.sqlite.store import SqliteStore
from antimode.backends.store import Change
from antimode.errors import UnavailableError
from antimode.guard.rollout import Rollout
from antimode.guard.spec import RolloutSpec
from antimode.migrations import alerts, is_outdated, migrate
from antimode.migrations.format_1 import upgrade_watch
from antimode.monitor.alert import Alert
from antimode.monitor.alerting import AlertState
from antimode.runtime.service import Service
from antimode.schema import moment
from antimode.state.tables import ATTEMPTS, FORMAT
from tests.servers.server import wait_until
from tests.state.scenario import CAPTURED
from tests.state.test_upgrade import restore

CONFIG = Config.parse({"rubric": {"good": {"type": "provided"}}})


def unpack(name, folder, version=1):
    with tarfile.open(Path(__file__).with_name(f"format_{version}") / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


@pytest.mark.parametrize(("version", "suffix"), [(1, ""), (2, "@2")])
def test_after_new_replicas_race_to_migrate_an_old_one_can_neither_commit_nor_read(
    tmp_path, redis_server, version, suffix
):
    unpack("redis", tmp_path, version)
    store = RedisStore(redis_server.url, restore(tmp_path / "redis.json", redis_server.url))
    old = {table: store.read(table + suffix) for table in ("positions", "outbox/open")}
    attempts = store.keys(f"attempts{suffix}")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(migrate, [store] * 3))
    assert FORMAT.read(store) == 3
    assert ATTEMPTS.read(store).keys() == set(attempts) != set()
    for table, records in old.items():
        assert store.read(f"{table}@3") == records != {}
    for table in (*old, "attempts", "leases", "running", "names", "alerts", "late/inbox"):
        with pytest.raises(UnavailableError):
            store.read(table := table + suffix)
        with pytest.raises(UnavailableError):
            store.commit(Change(writes={("counts/60/0", "0/0"): b"old", (table, "0"): b"old"}))
    assert store.read("counts/60/0") == {}


def test_a_data_folder_is_migrated_only_once_the_old_process_has_left_it(tmp_path, caplog):
    unpack("sqlite", tmp_path)
    old, store = (
        SqliteLog(tmp_path / "log.sqlite", 1 << 20),
        SqliteStore(tmp_path / "state.sqlite", lambda: CAPTURED),
    )
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(Service.embedded, CONFIG, tmp_path, clock=store.now)
        wait_until(lambda: "waiting for the older release" in caplog.text)
        was_outdated = is_outdated(store)
        old.close()
        starting.result().close()
    assert (was_outdated, is_outdated(store)) == (True, False)


def test_an_option_of_a_later_release_survives_in_a_stored_attempt():
    rollout = Rollout.begin("r", RolloutSpec(name="r", baseline="a", canary="b"), CONFIG.plan, 0)
    later = json.loads(ATTEMPTS.encode(rollout))
    for part in (later, later["spec"], later["plan"]["settings"]):
        part["new_option"] = 1
    assert json.loads(ATTEMPTS.encode(ATTEMPTS.decode(json.dumps(later).encode()))) == later


def test_a_level_that_was_accepted_stays_accepted():
    old = {"alerts": {"reserves": {}, "incidents": [], "references": {}}, "last_look": 9}
    old["alerts"]["traffic"] = {"flows": {}, "alerts": []}
    alert = Alert(
        id="a", kind="shift", variant="v", slice="all", metric="cost", time=moment(5), summary=""
    )
    upgrade_watch(old, [alert.resolved(7, "").model_copy(update={"accepted": True})])
    marks = AlertState(**alerts.upgrade_watch(old)).references.marks_of(("v", "cost"))
    assert (marks.cleared, marks.accepted.since) == (7, 5)
