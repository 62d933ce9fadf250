"""Several applications in one service, and their files changing while it runs."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from antimode.errors import InputError
from antimode.events.otlp.piece import decode_pieces
from antimode.runtime.applications import Applications
from antimode.runtime.config_files import stamp
from antimode.runtime.duties import Duties
from antimode.runtime.folders import Folders
from antimode.topics.topic import path_of
from antimode.web.app import create_app
from antimode.web.settings import ServerSettings
from tests.servers.server import wait_until

pytestmark = pytest.mark.slow

GOOD = {"good": {"type": "provided"}}
GATE = {"safe": {"type": "regex", "pattern": "secret", "negate": True, "gate": True}}
ROLLOUT = {"name": "r", "baseline": "old", "canary": "new", "weight": 0.5}


class Site:
    def __init__(self, folder):
        self.files, self.data, self.running = folder / "files", folder / "data", ExitStack()
        self.files.mkdir()

    def write(self, name, rubric=GOOD, **sections):
        config = {"name": name, "rubric": rubric, "guard": {"interval": 0.2}, **sections}
        (self.files / f"{name}.yaml").write_text(json.dumps(config))

    def start(self, **settings):
        self.running.close()
        self.apps = Applications([self.files], Folders(self.data).open, Duties(), "http://a", True)
        self.running.enter_context(self.apps)
        app = create_app(self.apps.current, ServerSettings(**settings))
        self.api = TestClient(app, base_url="http://localhost")

    def send(self, prefix, count=1, **event):
        events = [{"variant": "new", "output": "fine", "good": 1} | event] * count
        assert self.api.post(f"{prefix}/v1/events", json=events).json()["accepted"] == count

    def status(self, name):
        return self.api.get(f"/apps/{name}/v1/status").json()

    def wait_for(self, name, counted):
        wait_until(lambda: self.status(name)["counted"] == counted)

    def verdict(self, name):
        return self.api.get(f"/apps/{name}/v1/rollouts/r").json()["verdict"]


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path)
    with made.running:
        yield made


@pytest.fixture
def two(site):
    site.write("agent")
    site.write("bot", GOOD | GATE, otlp={"services": ["bot-web"]})
    site.start()
    return site


def test_each_has_its_own_events_rollouts_and_series(two):
    for name in ("agent", "bot"):
        assert two.api.post(f"/apps/{name}/v1/rollouts", json=ROLLOUT).status_code == 201
    two.send("/apps/agent", 3, output="a secret")
    two.send("/apps/bot", output="a secret")
    wait_until(lambda: two.verdict("bot") == "revert")
    two.wait_for("agent", 3)
    assert two.verdict("agent") == "wait"

    front = two.api.get("/").text
    assert front.index('href="./apps/bot/rollouts/r"') < front.index('"./apps/agent/rollouts/r"')
    assert two.api.get("/apps/bot").url.path == "/apps/bot/"
    assert "Applications" in two.api.get("/apps/bot/rollouts/r").text
    families = [*text_string_to_metric_families(two.api.get("/metrics").text)]
    [counted] = [family for family in families if family.name == "antimode_events_counted"]
    assert {s.labels["application"]: s.value for s in counted.samples} == {"agent": 3, "bot": 1}


@pytest.mark.parametrize(("prefix", "status"), [("", 400), ("/apps/bots", 404)])
def test_a_request_that_names_none_of_them_is_told_their_names(two, prefix, status):
    for answer in (
        two.api.post(f"{prefix}/v1/events", json={}),
        two.api.get(f"{prefix}/v1/status"),
    ):
        assert (answer.status_code, "agent, bot" in answer.json()["detail"]) == (status, True)
    assert two.api.get("/readyz").is_success


def spans(*sources):
    def of(service, trace):
        span = {"traceId": f"{trace:032x}", "spanId": f"{len(service):016x}", "name": "chat"}
        attributes = [{"key": "service.name", "value": {"stringValue": service}}]
        return {"resource": {"attributes": attributes}, "scopeSpans": [{"spans": [span]}]}

    return {"resourceSpans": [of(*source) for source in sources]}


def received(site, monkeypatch):
    found = {name: [] for name in site.apps}
    for name, service in site.apps.items():
        monkeypatch.setattr(service.inbox, "put", found[name].extend)
    return lambda: {
        name: sum(len(decode_pieces(v)) for v in values) for name, values in found.items()
    }


def test_spans_find_their_application_by_service_name_trace_or_path(two, monkeypatch):
    counts = received(two, monkeypatch)
    mixed = spans(("agent", 1), ("bot-web", 2), ("gateway", 2), ("billing", 3))
    answer = two.api.post("/v1/traces", json=mixed).json()["partialSuccess"]
    assert (int(answer["rejectedSpans"]), counts()) == (1, {"agent": 1, "bot": 2})
    refusal = two.api.post("/v1/traces", json=spans(("billing", 4)))
    assert (refusal.status_code, "agent, bot" in refusal.text) == (400, True)
    assert two.api.post("/apps/agent/v1/traces", json=spans(("bot", 5))).is_success
    assert counts() == {"agent": 2, "bot": 2}


def test_a_model_call_of_no_application_is_shown_though_its_request_is_taken(two):
    def refused():
        return two.api.get("/apps/bot/v1/status").json()["refused"]

    mixed = spans(("agent", 1), ("misnamed", 2))
    assert (two.api.post("/v1/traces", json=mixed).status_code, refused()) == (200, [])
    model = {"key": "gen_ai.request.model", "value": {"stringValue": "any"}}
    mixed["resourceSpans"][1]["scopeSpans"][0]["spans"][0]["attributes"] = [model]
    assert two.api.post("/v1/traces", json=mixed).status_code == 200
    assert refused() == [{"route": "/apps/(unknown)/v1/traces", "status": 200, "count": 1}]


def test_an_ingest_token_can_be_limited_to_one(site, monkeypatch):
    monkeypatch.setenv("ANTIMODE_INGEST_TOKEN_HELP_BOT", "limited")
    site.write("agent")
    site.write("help-bot")
    site.start(token="full")
    assert "agent" not in site.api.get("/apps/other/v1/status").text
    site.api.headers["Authorization"] = "Bearer limited"
    site.send("/apps/help-bot")
    for path in ("/apps/agent/v1/events", "/v1/events", "/apps/help-bot/v1/rollouts"):
        assert site.api.post(path, json={}).status_code == 403
    counts = received(site, monkeypatch)
    site.api.post("/v1/traces", json=spans(("agent", 1), ("help-bot", 2)))
    assert counts() == {"agent": 0, "help-bot": 1}


@pytest.mark.parametrize("names_its_owner", [True, False])
def test_adding_a_second_file_loses_nothing_of_the_first(site, names_its_owner):
    site.write("zebra", GOOD | GATE)
    site.start()
    site.send("", 5)
    site.wait_for("zebra", 5)
    assert "application=" not in site.api.get("/metrics").text
    if not names_its_owner:
        (site.data / "application").unlink()
    site.write("agent")
    site.start()
    assert (site.status("zebra")["counted"], site.status("agent")["counted"]) == (5, 0)


def test_names_that_would_share_a_token_or_a_topic_are_refused(site):
    site.write("help-bot")
    site.write("Help_bot")
    with pytest.raises(InputError, match="already named"):
        site.start()


def test_no_event_is_lost_or_counted_twice_through_reloads(site):
    site.write("bot")
    site.start()
    sender = threading.Thread(target=lambda: [site.send("/apps/bot", 10) for _ in range(60)])
    sender.start()
    for rubric in (GOOD | GATE, GOOD, GOOD | GATE):
        site.write("bot", rubric)
        site.apps.reload()
    sender.join()
    site.wait_for("bot", 600)
    assert site.status("bot")["accepted"] == 600


def test_a_changed_file_is_applied_and_a_bad_one_refused_with_its_place(two):
    two.api.post("/apps/agent/v1/rollouts", json=ROLLOUT)
    before = two.status("bot")["rubric"]
    two.write("bot", {"good": {"type": "provded"}})
    two.write("agent", GOOD | GATE)
    two.write("third")
    error = wait_until(lambda: two.status("bot")["config_error"])
    assert "bot.yaml: rubric.good" in error
    assert two.status("bot")["rubric"] == before
    assert all("rubric.good" in two.api.get(page).text for page in ("/", "/apps/bot/"))
    wait_until(lambda: "third" in two.apps and two.status("agent")["rubric"] == before)
    two.send("/apps/agent", output="a secret")
    wait_until(lambda: two.verdict("agent") == "revert")
    two.write("bot")
    wait_until(lambda: not two.status("bot")["config_error"])


def test_a_broken_new_file_is_no_applications_trouble(two):
    two.write("third", {"private": {"type": "provded"}})
    [problem] = wait_until(lambda: two.api.get("/v1/apps").json().get("refused"))
    assert "third.yaml: rubric.private" in problem
    assert two.api.get("/").text.count("rubric.private") == 1
    assert not any("private" in two.api.get(f"/apps/bot/{view}").text for view in ("", "v1/status"))
    assert 'antimode_config_ok{application="bot"} 0' in two.api.get("/metrics").text


def test_an_application_is_not_removed_while_it_guards_a_rollout(two):
    two.api.post("/apps/bot/v1/rollouts", json=ROLLOUT)
    (two.files / "bot.yaml").unlink()
    assert "still guards r" in wait_until(lambda: two.status("bot")["config_error"])
    two.api.post("/apps/bot/v1/rollouts/r/revert", json={"reason": "done"})
    two.apps.ask_to_reload()
    wait_until(lambda: [*two.apps] == ["agent"])
    two.send("")


def test_a_quiet_application_rests_until_something_comes(two):
    assert two.apps["bot"].rest.is_resting
    two.api.post("/apps/bot/v1/rollouts", json=ROLLOUT)
    assert (two.apps["bot"].rest.is_resting, two.apps["agent"].rest.is_resting) == (False, True)
    two.apps["agent"].log.append([(None, b'{"output": "unannounced"}')])
    two.wait_for("agent", 1)


def test_a_flood_of_requests_to_one_holds_up_none_to_another(two, monkeypatch):
    held, release = [], threading.Event()
    monkeypatch.setattr(
        two.apps["agent"].log, "append", lambda _: (held.append(1), release.wait(60))
    )
    with two.api, ThreadPoolExecutor(12) as flood:
        sent = [flood.submit(two.send, "/apps/agent") for _ in range(12)]
        wait_until(lambda: len(held) == 8)
        two.send("/apps/bot")
        assert not any(request.done() for request in sent)
        release.set()


def test_a_swapped_configmap_is_applied(site):
    """Kubernetes links each file through `..data`, and replaces that link."""

    def publish(version, rubric):
        (site.files / version).mkdir()
        (site.files / version / "bot.yaml").write_text(
            json.dumps({"name": "bot", "rubric": rubric})
        )
        (site.files / "..next").symlink_to(version)
        (site.files / "..next").replace(site.files / "..data")

    publish("..1", GOOD)
    (site.files / "bot.yaml").symlink_to("..data/bot.yaml")
    site.start()
    publish("..2", GOOD | GATE)
    wait_until(lambda: "safe" in site.apps["bot"].config.rubric)


def test_a_named_file_is_watched_also_while_it_is_missing(site):
    schema = site.files / "answer.json"
    site.write("bot")
    site.start()
    site.write("bot", {"fits": {"type": "json", "schema": schema.name}})
    wait_until(lambda: site.status("bot")["config_error"])
    for kind in ("object", "array"):
        before = site.status("bot")["rubric"]
        schema.write_text(json.dumps({"type": kind}))
        wait_until(lambda before=before: site.status("bot")["rubric"] != before)


@pytest.mark.parametrize("named", ["own.py", "kit/text/hide.py", path_of("refunds", None)])
def test_scorers_redactors_and_topics_count_as_the_configuration(site, named):
    rubric = {"own": {"type": "python", "function": "own:score"}}
    site.write("bot", rubric, examples={"redact": "kit.text:hide"}, slices=["topic:refunds"])
    (file := site.files / named).parent.mkdir(parents=True, exist_ok=True)
    file.write_text("before")
    before = stamp(site.files / "bot.yaml")
    (site.files / "unrelated.py").write_text("")
    assert stamp(site.files / "bot.yaml") == before
    file.write_text("afterwards")
    assert stamp(site.files / "bot.yaml") != before


def test_a_refusal_whose_owner_is_unknown_shows_in_every_application(two):
    two.api.post("/v1/traces", content=b"spans")
    two.api.post("/v1/traces", json=spans(("billing", 4)))
    two.api.post("/v1/events", json={})
    two.api.post("/apps/bots/v1/events", json={})
    for name in ("agent", "bot"):
        assert [tuple(refusal.values()) for refusal in two.status(name)["refused"]] == [
            ("/apps/(unknown)/v1/events", 400, 1),
            ("/apps/(unknown)/v1/events", 404, 1),
            ("/apps/(unknown)/v1/traces", 400, 1),
            ("/v1/traces", 415, 1),
        ]


def test_a_refusal_is_in_plain_words_and_its_backticks_become_code(two):
    bad = two.api.post("/apps/bot/v1/rollouts", json=ROLLOUT | {"deadline": "soon", "steps": 3})
    assert bad.json()["detail"] == (
        "steps: expected a list; deadline: 'soon' is not a duration such as 10s, 5m or 1h"
    )
    two.write("bot", {"good": {}}, guard={"min_units": "lots"}, limits=3)
    two.apps.reload(every_file=False)
    assert (
        "needs a <code>type</code>" in (page := two.api.get("/").text)
        and "guard.min_units: expected a whole number; limits: expected keys and values" in page
    )
