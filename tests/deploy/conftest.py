import pytest

from tests.deploy.support import CONFIG, TOKENS
from tests.servers.antimode import Antimode
from tests.servers.receiver import HookReceiver


@pytest.fixture(scope="module")
def receiver():
    with HookReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def service(tmp_path_factory, receiver):
    events = ["stop", "resume", "step", "revert", "promote"]
    config = CONFIG | {"hooks": [{"type": "webhook", "url": receiver.url, "events": events}]}
    with Antimode(tmp_path_factory.mktemp("service"), config=config, env=TOKENS) as service:
        yield service
