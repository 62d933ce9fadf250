from contextlib import closing, contextmanager

from fastapi.testclient import TestClient

from antimode.config import Config
from antimode.web.app import create_app
from antimode.web.settings import ServerSettings
from tests.stage import Stage

TOKEN = "the-shared-token"
CONFIG = {"name": "shop", "rubric": {"helpful": {"type": "provided"}}, "examples": {"keep": "7d"}}
START = {"name": "r1", "baseline": "old", "canary": "new"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def token_for(api, name, role, prefix=""):
    """The headers that carry a new token. `api` must be an operator's client."""
    reply = api.post(f"{prefix}/v1/tokens", json={"name": name, "role": role})
    assert reply.status_code == 201, reply.text
    return bearer(reply.json()["token"])


def client_of(served, token=TOKEN, **settings):
    """It carries ANTIMODE_TOKEN, unless a request has other headers."""
    app = create_app(served, ServerSettings(token=token, **settings))
    return TestClient(app, "http://localhost", headers=bearer(TOKEN), follow_redirects=False)


@contextmanager
def staged(config=None):
    stage = Stage(Config.parse(CONFIG | (config or {})))
    with closing(stage.service):
        stage.api = client_of(stage.service)
        yield stage


def logged(api, prefix="", **options):
    """Who did what, oldest first."""
    entries = api.get(f"{prefix}/v1/audit", **options).raise_for_status().json()["entries"]
    return [(entry["by"], entry["action"], entry["subject"]) for entry in reversed(entries)]
