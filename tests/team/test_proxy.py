import re
from pathlib import Path

import httpx
import pytest

from antimode.errors import InputError
from tests.servers.antimode import Antimode
from tests.servers.oauth2_proxy import Oauth2Proxy
from tests.servers.server import PASSWORD
from tests.team.support import CONFIG, START, TOKEN, client_of, logged, staged

SECRET = "only-the-proxy-knows"
ENV = {"ANTIMODE_PROXY_SECRET": SECRET, "ANTIMODE_PROXY_ROLES": "sre=Operator, help desk=reviewer"}
CLAIM = {"X-Forwarded-User": "eve", "X-Forwarded-Groups": "sre"}


def api_with(env, stage, monkeypatch, **settings):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    api = client_of(stage.service, **settings)
    del api.headers["Authorization"]
    return api


@pytest.mark.parametrize(
    ("env", "headers", "statuses"),
    [
        ({}, CLAIM | {"X-Antimode-Proxy-Secret": ""}, [401, 401]),
        (ENV, CLAIM, [401, 401]),
        (ENV, CLAIM | {"X-Antimode-Proxy-Secret": SECRET[:-1]}, [401, 401]),
        (ENV, CLAIM | {"Authorization": "Basic ????"}, [401, 401]),
        (ENV, {"X-Antimode-Proxy-Secret": SECRET, "X-Forwarded-Groups": "sre"}, [401, 401]),
        (ENV, CLAIM | {"X-Antimode-Proxy-Secret": SECRET}, [200, 200]),
    ],
)
def test_a_user_counts_only_with_the_proxy_s_secret(monkeypatch, env, headers, statuses):
    with staged() as stage:
        api = api_with(env, stage, monkeypatch)
        assert [api.get(p, headers=headers).status_code for p in ("/", "/audit")] == statuses


@pytest.mark.parametrize(
    ("groups", "anyone", "statuses"),
    [
        ("help desk, sre", "", [200, 200, 200]),
        ("help desk,sales", "", [200, 200, 403]),
        ("sales", ",*=viewer", [200, 403, 403]),
        ("sales", "", [403, 403, 403]),
    ],
)
def test_the_role_is_the_greatest_of_the_groups(monkeypatch, groups, anyone, statuses):
    env = ENV | {"ANTIMODE_PROXY_ROLES": ENV["ANTIMODE_PROXY_ROLES"] + anyone}
    headers = CLAIM | {"X-Antimode-Proxy-Secret": SECRET, "X-Forwarded-Groups": groups}
    with staged() as stage:
        api = api_with(env, stage, monkeypatch)
        views = "/", "/examples", "/audit"
        assert [api.get(view, headers=headers).status_code for view in views] == statuses


@pytest.mark.parametrize(
    ("changed", "token", "said"),
    [
        ({"ANTIMODE_PROXY_SECRET": ""}, TOKEN, "go together"),
        ({"ANTIMODE_PROXY_SECRET": "short"}, TOKEN, "16 characters"),
        ({"ANTIMODE_PROXY_ROLES": "sre=operater"}, TOKEN, "did you mean 'operator'"),
        ({"ANTIMODE_PROXY_ROLES": "operator"}, TOKEN, "GROUP=ROLE"),
        ({}, None, "without ANTIMODE_TOKEN"),
    ],
)
def test_an_unsafe_set_up_is_refused(monkeypatch, changed, token, said):
    with staged() as stage, pytest.raises(InputError, match=said):
        api_with(ENV | changed, stage, monkeypatch, token=token)


def test_a_name_is_read_as_utf_8_and_cannot_pass_for_the_guard(monkeypatch):
    with staged() as stage:
        api, proof = api_with(ENV, stage, monkeypatch), {"X-Antimode-Proxy-Secret": SECRET}
        for name, shown in (("zoë", "zoë, operator"), ("Guard", "Guard (by proxy), operator")):
            named = {"X-Forwarded-User": name.encode()}
            assert shown in api.get("/", headers=CLAIM | proof | named).text


def test_oauth2_proxy_with_the_options_in_the_manual(start_server):
    service = start_server(Antimode, config=CONFIG, env=ENV | {"ANTIMODE_TOKEN": TOKEN})
    manual = (Path(__file__).parents[2] / "docs/operate/team.md").read_text()
    (command,) = re.findall(r"^oauth2-proxy (.*?)\n```", manual, re.DOTALL | re.MULTILINE)
    command = command.replace("http://antimode:8347", service.url)
    options = command.replace('"$ANTIMODE_PROXY_SECRET"', SECRET).replace("\\\n", "").split()
    proxy = start_server(
        Oauth2Proxy, user="zoe@example.com", groups=["sales", "help desk"], options=options
    )
    boss = start_server(Oauth2Proxy, user="ann", groups=["sre"], options=options)

    def signed_in(server, user):
        options = {"headers": CLAIM, "auth": (user, PASSWORD), "trust_env": False}
        return httpx.Client(base_url=server.url, **options)

    with signed_in(proxy, "zoe@example.com") as zoe, signed_in(boss, "ann") as ann:
        assert "zoe@example.com, reviewer" in zoe.get("/examples").text
        assert zoe.post("/v1/rollouts", json=START).status_code == 403
        elsewhere = {"Origin": "http://x.invalid"}
        assert ann.post("/v1/rollouts", json=START, headers=elsewhere).status_code == 403
        assert ann.post("/v1/rollouts", json=START, headers={"Origin": boss.url}).status_code == 201
    assert logged(service.api)[-1] == ("ann", "start", "r1")
