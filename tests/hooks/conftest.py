import pytest

from antimode.backends.memory import MemoryStore
from tests.hooks.support import Replica


@pytest.fixture
def run():
    """Starts a replica that delivers until the test ends."""
    replicas = []

    def start(*hooks, store=None):
        replicas.append(Replica(store or MemoryStore(), *hooks))
        replicas[-1].dispatcher.start()
        return replicas[-1]

    yield start
    for replica in replicas:
        replica.dispatcher.stop()
