"""The embedded service's files, deleted or put back from a backup."""

import json
import shutil
from contextlib import closing

import pytest

from antimode import Config
from antimode.errors import UnavailableError
from antimode.guard.spec import RolloutSpec
from antimode.runtime.reports import status_of
from antimode.runtime.service import Service

EVENT = json.dumps({"variant": "new", "scores": {"good": 1}}).encode()


@pytest.fixture
def opened(tmp_path, hook_receiver):
    hooks = [{"type": "webhook", "url": hook_receiver.url}]
    config = Config.parse({"rubric": {"good": {"type": "provided"}}, "hooks": hooks})
    return lambda: closing(Service.embedded(config, tmp_path / "data"))


def count_one(service):
    service.run_once()
    counted = status_of(service).counted
    service.ingest.accept([EVENT])
    service.run_once()
    assert status_of(service).counted == counted + 1


@pytest.mark.parametrize(
    ("file", "backed_up", "told"),
    [
        ("log", False, "rollout.stop"),
        ("log", True, "rollout.stop"),
        ("state", True, "rollout.stop"),
        ("state", False, "alert.firing"),
    ],
)
def test_a_lost_file_is_a_loss(opened, tmp_path, hook_receiver, file, backed_up, told):
    with opened() as service:
        service.starts.start(RolloutSpec(name="r", baseline="old", canary="new"))
        count_one(service)
    shutil.copytree(tmp_path / "data", tmp_path / "backup")
    with opened() as service:
        count_one(service)
        assert not status_of(service).losses
    for path in (tmp_path / "data").glob(f"{file}.sqlite*"):
        path.unlink()
    if backed_up:
        shutil.copy(tmp_path / "backup" / f"{file}.sqlite", tmp_path / "data")
    with opened() as service:
        count_one(service)
        [loss] = status_of(service).losses
        count_one(service)
        assert status_of(service).losses == [loss]
    assert [request.json["type"] for request in hook_receiver.requests] == [told]


def test_nothing_is_accepted_into_a_folder_that_has_been_deleted(opened, tmp_path):
    with opened() as service:
        count_one(service)
        shutil.rmtree(tmp_path / "data")
        with pytest.raises(UnavailableError, match="deleted"):
            service.ingest.accept([EVENT])
        with pytest.raises(UnavailableError):
            service.run_once()
        assert not service.log.takes_records
        assert "deleted" in service.health.troubles()[0]


def test_a_log_that_cannot_be_written_is_trouble_until_it_can(opened):
    with opened() as service:
        service.log._db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(UnavailableError, match="full"):
            service.ingest.accept([EVENT] * 1000)
        assert (service.log.takes_records, len(service.health.troubles())) == (False, 1)
        service.log._db.execute("PRAGMA max_page_count = 100000")
        count_one(service)
        assert (service.log.takes_records, service.health.troubles()) == (True, [])
