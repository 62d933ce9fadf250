import pytest

from tests.distributed.traffic import CONFIG
from tests.servers.deployment import Deployment


@pytest.fixture
def deployment(tmp_path, kafka_server, redis_server):
    with Deployment(tmp_path, kafka_server, redis_server, CONFIG) as deployment:
        yield deployment
