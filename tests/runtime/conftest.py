import pytest

from tests.servers.antimode import Antimode
from tests.servers.deployment import fresh_name, replica_env


@pytest.fixture(params=["embedded", "distributed"])
def serve(request, start_server):
    """`serve(config)` gives a running service that ends with the test, on each kind of backend."""
    named, backend = {}, {}
    if request.param == "distributed":
        servers = map(request.getfixturevalue, ("kafka_server", "redis_server"))
        named, backend = {"name": fresh_name()}, replica_env(*servers)

    def start(config, env=None):
        return start_server(Antimode, config=config | named, env=backend | (env or {}))

    return start
