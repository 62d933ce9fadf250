import random

import pytest
from fastapi.testclient import TestClient

from antimode.config import Config
from antimode.runtime.reports import profile_of
from antimode.web.app import create_app
from antimode.web.settings import ServerSettings
from tests.stage import Stage


@pytest.fixture
def stage():
    config = Config.parse({"rubric": {"good": {"type": "provided"}}, "slices": ["Tenant"]})
    stage, draw = Stage(config, shards=2), random.Random(0)
    stage.send(
        {"variant": draw.choice("cab"), "Tenant": draw.choice("zéxy"), "good": draw.random()}
        for _ in range(200)
    )
    stage.wait(1)
    return stage


def get(stage, **query):
    client = TestClient(create_app(stage.service, ServerSettings()), base_url="http://localhost")
    return client.get("/v1/profile", params=query)


@pytest.mark.parametrize("limit", [3, 25])
@pytest.mark.parametrize("only", [{}, {"variant": "b"}, {"slice": "Tenant=x"}, {"metric": "good"}])
def test_pages_hold_the_rows_of_the_whole_profile_once_and_in_order(stage, limit, only):
    whole = profile_of(stage.service, 3600)
    wanted = [r for r in whole.rows if all(getattr(r, name) == only[name] for name in only)]
    assert whole.next is None and len(whole.rows) == 75 and wanted
    pages = [profile_of(stage.service, 3600, limit=limit, **only)]
    while pages[-1].next:
        pages.append(profile_of(stage.service, 3600, limit=limit, after=pages[-1].next, **only))
    assert [page.rows for page in pages] == [
        wanted[at : at + limit] for at in range(0, len(wanted), limit)
    ]


def test_a_row_that_appears_between_pages_shifts_nothing(stage):
    rows, first = get(stage).json()["rows"], get(stage, limit=30).json()
    stage.send([{"variant": "a", "Tenant": "new"}])
    stage.wait(1)
    assert first["rows"] + get(stage, after=first["next"]).json()["rows"] == rows
    for wrong in ({"limit": 0}, {"after": "x"}, {"after": "5b5d"}, {"after": "ff"}):
        assert get(stage, **wrong).status_code in (400, 422)
