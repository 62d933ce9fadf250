"""The `*_server` fixtures are shared. A test that harms a server starts its own."""

from contextlib import ExitStack, contextmanager

import pytest

from tests.servers.antimode import Antimode
from tests.servers.deployment import fresh_name, replica_env
from tests.servers.judge import JudgeEndpoint
from tests.servers.kafka import Kafka
from tests.servers.receiver import HookReceiver
from tests.servers.redis import Redis


@contextmanager
def starter(tmp_path_factory):
    def start(kind, **options):
        return running.enter_context(kind(tmp_path_factory.mktemp(kind.__name__), **options))

    with ExitStack() as running:
        yield start


@pytest.fixture
def start_server(tmp_path_factory):
    """`start_server(Redis, aof=True)` gives a server that ends with the test."""
    with starter(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with starter(tmp_path_factory) as start:
        yield start(Redis)


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory):
    with starter(tmp_path_factory) as start:
        yield start(Kafka, sasl_ssl=True)


@pytest.fixture
def judge():
    with JudgeEndpoint() as endpoint:
        yield endpoint


@pytest.fixture
def hook_receiver():
    with HookReceiver() as receiver:
        yield receiver


@pytest.fixture(params=["embedded", "distributed"])
def serve(request, start_server):
    """`serve(config)` gives a running service that ends with the test, on each kind of backend."""
    named, backend = {}, {}
    if request.param == "distributed":
        servers = map(request.getfixturevalue, ("kafka_server", "redis_server"))
        named, backend = {"name": fresh_name()}, replica_env(*servers)

    def start(config, env=None, **options):
        return start_server(Antimode, config=config | named, env=backend | (env or {}), **options)

    return start
