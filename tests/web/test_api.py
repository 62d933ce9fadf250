"""Access, limits and privacy, on the embedded service."""

import gzip
import sqlite3
from contextlib import ExitStack, closing

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError

from antimode import Config, InputError
from antimode.runtime.service import Service
from antimode.web.server import Server
from antimode.web.settings import ServerSettings
from tests.runtime.traffic import ARMS, CONFIG, pairs
from tests.servers.server import wait_until

TOKENS = {"token": "for-people", "ingest_token": "for-the-application"}
VIEWS = [("/v1/rollouts", ""), ("/v1/rollouts", "/report"), ("/rollouts", "")]


@pytest.fixture
def api(tmp_path):
    """`api()` gives a client of a service in this process. Not `working`, it scores nothing."""

    def start(config=CONFIG, working=True, **settings):
        server = Server(ServerSettings(port=0, **settings))
        service = Service.embedded(Config.parse(config), tmp_path)
        running.enter_context(service) if working else running.callback(service.log.close)
        running.enter_context(server.in_background(service))
        return running.enter_context(httpx.Client(base_url=server.url, timeout=60, trust_env=False))

    with ExitStack() as running:
        yield start


def test_any_address_but_loopback_needs_a_token():
    with pytest.raises(ValidationError, match="set ANTIMODE_TOKEN"):
        ServerSettings(host="0.0.0.0")
    with pytest.raises(ValidationError, match="must differ"):
        ServerSettings(token="same", ingest_token="same")
    assert ServerSettings().host == "127.0.0.1"


def test_the_ingest_token_only_sends_events(api):
    client = api(**TOKENS)

    def statuses(token):
        headers = {"Authorization": f"Bearer {token}"}
        calls = [("POST", "/v1/events", {}), ("POST", "/v1/rollouts", ARMS)]
        calls += [("GET", path, None) for path in ("/v1/profile", "/metrics", "/healthz")]
        return [client.request(m, p, json=b, headers=headers).status_code for m, p, b in calls]

    assert statuses("wrong") == [401, 401, 401, 401, 200]
    assert statuses(TOKENS["ingest_token"]) == [202, 403, 403, 403, 200]
    assert statuses(TOKENS["token"]) == [202, 201, 200, 200, 200]


def test_a_page_on_another_origin_cannot_drive_the_api(api):
    client = api()
    for headers in (
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ):
        for path, body in (("/v1/events", {}), ("/v1/rollouts", ARMS)):
            assert client.post(path, json=body, headers=headers).status_code == 403
    assert client.get("/v1/status", headers={"Host": "rebound.example"}).status_code == 403
    own = {"Origin": str(client.base_url).rstrip("/")}
    assert client.post("/v1/events", json={}, headers=own).status_code == 202


def test_input_past_a_limit_is_refused(api):
    client, zipped = api(), {"Content-Encoding": "gzip"}
    huge = b" " * (17 << 20)
    for content, headers in (
        (b'{"output": "%s"}' % (b"x" * (1 << 20)), {}),
        (b'{"a":' * 300 + b"1" + b"}" * 300, {}),
        (b"{}\n" * 100_001, {}),
        (gzip.compress(huge), zipped),
        (huge, {}),
        (iter([huge]), {}),
    ):
        assert client.post("/v1/events", content=content, headers=headers).status_code == 413
    assert client.post("/v1/events", content=b"no gzip", headers=zipped).status_code == 400
    assert client.post("/v1/events", content=gzip.compress(b"{}"), headers=zipped).is_success
    assert client.get("/v1/status").json()["accepted"] == 1


def test_a_full_backlog_answers_503_with_retry_after(api):
    client = api(CONFIG | {"limits": {"backlog_mb": 1}}, working=False)
    event = {"output": "x" * 600_000}
    assert client.post("/v1/events", json=event).status_code == 202
    refused = client.post("/v1/events", json=event)
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
    assert client.get("/readyz").status_code == 503


def test_text_is_gone_from_the_data_folder_once_scored(api, tmp_path):
    client = api(CONFIG | {"rubric": {"good": {"type": "match"}}})
    client.post("/v1/rollouts", json=ARMS)
    text = "rosebud " * 200
    events = pairs(300, input=text, output=text, reference=text, prompt="rosebud")
    client.post(
        "/v1/events",
        json=[e | {"output": "a rosebud"} if e["variant"] == "v2" else e for e in events],
    )
    wait_until(lambda: client.get("/v1/rollouts/v2").json()["verdict"] == "revert")
    wait_until(lambda: client.get("/v1/status").json()["backlog"] == 0)
    assert "rosebud" not in client.get("/v1/rollouts/v2").text
    for path in tmp_path.iterdir():
        assert b"rosebud" not in path.read_bytes(), path


def test_bad_requests_say_what_is_wrong(api):
    client = api()
    client.post("/v1/rollouts", json=ARMS)
    for path, body, status, words in (
        ("/v1/rollouts", ARMS | {"wieght": 0.1}, 422, "did you mean 'weight'"),
        ("/v1/rollouts", ARMS | {"weight": 10}, 422, "weight"),
        ("/v1/rollouts", ARMS | {"canary": "v1"}, 422, "different variants"),
        ("/v1/rollouts", ARMS | {"steps": [0.5, 0.1]}, 422, "steps must rise"),
        ("/v1/rollouts/v2/stop", {"reason": " "}, 422, "reason"),
        ("/v1/rollouts/v2/resume", {"reason": "why not"}, 409, "not stopped"),
        ("/v1/rollouts/v22/stop", {"reason": "why not"}, 404, "did you mean 'v2'"),
    ):
        response = client.post(path, json=body)
        assert (response.status_code, words in response.json()["detail"]) == (status, True)
    assert "did you mean 'good'" in client.get("/v1/profile?metric=goood").json()["detail"]
    assert client.get("/v1/profile?window=soon").status_code == 422
    assert list(text_string_to_metric_families(client.get("/metrics").text))
    assert "/v1/events" in client.get("/openapi.json").json()["paths"]


def test_a_data_folder_serves_one_process_and_no_unknown_format(tmp_path):
    config = Config.parse(CONFIG)
    with Service.embedded(config, tmp_path), pytest.raises(InputError, match="another service"):
        Service.embedded(config, tmp_path)
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as db, db:
        db.execute("UPDATE records SET value = ? WHERE key = 'format'", (b"99",))
    with pytest.raises(InputError, match="format version 99"):
        Service.embedded(config, tmp_path)


@pytest.mark.parametrize(
    ("pair", "logged"), [("how do I rosebud", False), ("rosebud", False), ("rosebud-42", True)]
)
def test_a_prompt_used_as_pair_is_neither_shown_nor_sent(api, hook_receiver, pair, logged):
    hooks = [{"type": "webhook", "url": hook_receiver.url}]
    client = api({"rubric": {"good": {"type": "provided", "gate": True}}, "hooks": hooks})
    client.post("/v1/rollouts", json=ARMS)
    asked = {"pair": pair, "input": pair if logged else None}
    halves = [asked | {"variant": "v1", "good": 1}, asked | {"variant": "v2", "good": 0}]
    client.post("/v1/events", json=halves)
    [message] = hook_receiver.wait_for(1)
    assert "pair-" in message.json["reason"]
    views = [client.get(f"{path}/v2{end}") for path, end in VIEWS]
    assert "rosebud" not in "".join(view.text for view in views) + message.body.decode()
