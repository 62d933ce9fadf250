import pytest

from tests.servers.judge import JudgeEndpoint


@pytest.fixture
def judge():
    with JudgeEndpoint() as endpoint:
        yield endpoint
