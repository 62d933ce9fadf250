import pytest

from tests.distributed.faults import (
    FAULTS,
    SCORERS,
    Load,
    assert_exact,
    come_through,
    config_for,
    hook_ids,
)
from tests.distributed.traffic import Traffic
from tests.servers.deployment import Deployment
from tests.servers.fixtures import starter
from tests.servers.kafka import Kafka
from tests.servers.receiver import HookReceiver
from tests.servers.redis import Redis

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    with starter(tmp_path_factory) as start, HookReceiver() as receiver:
        config = config_for(receiver, timeout="1s")
        servers = start(Kafka), start(Redis, aof=True)
        folder = tmp_path_factory.mktemp("replicas")
        with Deployment(folder, *servers, config, files=SCORERS) as deployment:
            deployment.add_replicas(3)
            yield deployment, receiver, Traffic()


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_counts_are_exact_and_there_is_one_verdict(three, fault):
    deployment, receiver, traffic = three
    victim = deployment.replicas[FAULTS.index(fault) % 3]
    with Load(deployment, traffic, rate=500) as load:
        come_through(fault, deployment, victim, load, receiver, fault.__name__)
    assert_exact(victim, traffic)
    assert len(hook_ids(receiver, fault.__name__)) == 1
    assert deployment.members() == [1, 1, 1]
