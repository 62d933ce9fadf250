import pytest

from tests.servers.antimode import Antimode


@pytest.fixture
def serve(start_server):
    """`serve(config)` gives a running service that ends with the test."""

    def start(config, env=None):
        return start_server(Antimode, config=config, env=env)

    return start
