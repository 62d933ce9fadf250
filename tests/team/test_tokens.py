import re
from contextlib import ExitStack

import httpx
import pytest

from tests.servers.antimode import Antimode, run_cli
from tests.servers.deployment import fresh_name, replica_env
from tests.team.support import CONFIG, START, TOKEN, client_of, logged, staged, token_for


@pytest.fixture
def stage():
    with staged() as stage:
        yield stage


@pytest.fixture
def several():
    """Three applications, of which the service runs those in `running`."""
    with ExitStack() as stack:
        every = {name: stack.enter_context(staged({"name": name})).service for name in "abc"}
        running = {name: every[name] for name in "ab"}
        yield client_of(lambda: running), running, every


def session_of(api, headers):
    reply = api.post("/sign-in", data={"token": headers["Authorization"].split()[1]})
    api.cookies.clear()
    return {
        "Cookie": reply.headers["set-cookie"].split(";")[0],
        "Origin": str(api.base_url).rstrip("/"),
    }


def test_a_token_is_given_once_and_stored_as_a_hash(stage):
    secret = token_for(stage.api, "ann", " Viewer")["Authorization"].split()[1]
    listing = stage.api.get("/v1/tokens")
    assert [(t["name"], t["role"], t["by"]) for t in listing.json()["tokens"]] == [
        ("ann", "viewer", "ANTIMODE_TOKEN")
    ]
    seen = listing.text + stage.api.get("/v1/audit").text + repr(vars(stage.service.store))
    assert secret[-20:] not in seen


@pytest.mark.parametrize(
    ("name", "role", "status", "said"),
    [
        ("ANN", "viewer", 409, "revoke it first"),
        ("Guard", "viewer", 422, "choose another"),
        ("antimode_token", "viewer", 422, "choose another"),
        ("a\nb", "viewer", 422, "one line"),
        ("bo", "admin", 422, "'viewer', 'reviewer' or 'operator'"),
    ],
)
def test_a_bad_token_is_refused(stage, name, role, status, said):
    token_for(stage.api, "ann", "viewer")
    reply = stage.api.post("/v1/tokens", json={"name": name, "role": role})
    assert (reply.status_code, said in reply.json()["detail"]) == (status, True)


@pytest.mark.parametrize("name", ["प्रिया", "สมศักดิ์", "Jose\u0301", "o'neil+ops@example.com"])
def test_a_name_may_be_in_any_script(stage, name):
    token_for(stage.api, name, "viewer")
    assert stage.api.post(f"/v1/tokens/{name}/revoke").is_success


def test_a_name_that_is_given_again_revives_neither_token_nor_session(stage):
    api = stage.api
    old = token_for(api, "ann", "operator")
    session = session_of(api, old)
    api.post("/v1/tokens/ann/revoke").raise_for_status()
    assert "revoked already" in api.post("/v1/tokens/ann/revoke").text
    assert "no longer in force" in api.get("/v1/status", headers=old).text
    new = token_for(api, "ann", "viewer")
    del api.headers["Authorization"]
    statuses = [api.get("/v1/status", headers=given).status_code for given in (old, session, new)]
    assert statuses == [401, 401, 200]


def test_a_session_has_the_role_of_its_token_and_the_page_offers_no_more(stage):
    api = stage.api
    api.post("/v1/rollouts", json=START).raise_for_status()
    stage.send([{"variant": "old", "helpful": 1}] * 30)
    stage.wait(1)
    sessions = {
        role: session_of(api, token_for(api, role, role)) for role in ("viewer", "operator")
    }
    del api.headers["Authorization"]
    for role, session in sessions.items():
        html = "".join(
            api.get(view, headers=session).text
            for view in ("/rollouts", "/rollouts/r1", "/distributions")
        )
        offered = {
            bool(re.search(p, html))
            for p in ("data-post", 'id="start"', "/examples", r"examples\?\S*metric=")
        }
        assert (offered, f"{role}, {role}" in html) == ({role == "operator"}, True)
    stop = {"url": "/rollouts/r1/stop?attempt=1", "json": {"reason": "x"}}
    assert [api.post(**stop, headers=s).status_code for s in sessions.values()] == [403, 204]


def test_a_token_of_one_application_sees_and_makes_nothing_beyond_it(several):
    api, running, _ = several
    boss, own = token_for(api, "boss", "operator"), token_for(api, "bo", "operator", "/apps/b")
    api.post("/apps/a/v1/rollouts", json=START | {"name": "of-a"}).raise_for_status()

    assert api.get("/apps/a/v1/status", headers=own).status_code == 403
    assert api.get("/apps/nowhere/v1/status", headers=own).status_code == 403
    assert api.get("/v1/apps", headers=own).json() == {"applications": ["b"]}
    for path in ("/", "/metrics", "/v1/rollouts", "/v1/audit", "/audit"):
        assert "of-a" not in api.get(path, headers=own).raise_for_status().text
    made = api.post("/v1/tokens", json={"name": "cy", "role": "operator"}, headers=own).json()
    assert made["application"] == "b"
    assert [t["name"] for t in api.get("/v1/tokens", headers=own).json()["tokens"]] == ["bo", "cy"]
    assert api.post("/v1/tokens/boss/revoke", headers=own).status_code == 404

    del running["b"]
    assert [api.get("/v1/status", headers=h).status_code for h in (own, boss)] == [403, 200]


def test_an_application_that_comes_back_revives_no_token(several):
    api, running, every = several
    ann = token_for(api, "ann", "operator")
    del running["a"]
    api.post("/v1/tokens/ann/revoke").raise_for_status()
    running["a"] = every["a"]
    assert api.get("/apps/a/v1/status", headers=ann).status_code == 401


def test_one_log_has_every_application_and_a_shared_token_once(several):
    api = several[0]
    ann = token_for(api, "ann", "operator")
    api.post("/apps/b/v1/rollouts", json=START, headers=ann).raise_for_status()
    entries = api.get("/v1/audit").json()["entries"]
    assert [(e["action"], e["application"]) for e in entries] == [
        ("start", "b"),
        ("create token", None),
    ]
    assert logged(api, "/apps/a") == [("ANTIMODE_TOKEN", "create token", "ann")]


def test_the_commands_on_each_backend(serve):
    service = serve(CONFIG, {"ANTIMODE_TOKEN": TOKEN})
    secret = service.cli("token", "create", "ann", "--role", "Operator").stdout.strip()
    env = {"ANTIMODE_TOKEN": secret, "ANTIMODE_URL": service.url}
    service.api.post("/v1/rollouts", json=START).raise_for_status()
    assert run_cli("rollout", "stop", "r1", "--reason", "x", "--by", "bo", env=env).returncode == 0

    service.restart()
    assert re.search(r"ann +stop +r1", run_cli("audit", env=env).stdout)
    assert re.search(r"ann +operator +all", service.cli("token", "list").stdout)
    assert service.cli("token", "revoke", "ann").returncode == 0
    refused = run_cli("audit", env=env)
    assert (refused.returncode, "does not take the token" in refused.stderr) == (2, True)
    assert [action for _, action, _ in logged(service.api)].count("configure") == 1


def test_a_revocation_holds_at_once_on_another_replica(start_server, kafka_server, redis_server):
    env = replica_env(kafka_server, redis_server) | {"ANTIMODE_TOKEN": TOKEN}
    config = CONFIG | {"name": fresh_name()}
    one, two = (start_server(Antimode, config=config, env=env) for _ in range(2))
    ann = token_for(one.api, "ann", "viewer")
    session = session_of(one.api, ann)

    def statuses():
        url = f"{two.url}/v1/status"
        return [httpx.get(url, headers=h, trust_env=False).status_code for h in (ann, session)]

    assert statuses() == [200, 200]
    one.post("/v1/tokens/ann/revoke", {})
    assert statuses() == [401, 401]
    assert [action for _, action, _ in logged(two.api)] == [
        "configure",
        "create token",
        "revoke token",
    ]


def test_a_service_without_its_own_token_makes_none(stage):
    api = client_of(stage.service, token=None)
    reply = api.post("/v1/tokens", json={"name": "ann", "role": "viewer"})
    assert (reply.status_code, "ANTIMODE_TOKEN" in reply.text) == (409, True)
