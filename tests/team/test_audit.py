import hashlib

import pytest

from antimode.config import load_config
from antimode.errors import UnavailableError
from antimode.runtime.applications import Applications
from antimode.runtime.duties import ROLES, Duties
from antimode.runtime.folders import Folders
from antimode.team.audit import RETENTION
from tests.team.support import START, client_of, logged, staged, token_for
from tests.web.page.support import MARKUP

WHY = {"reason": "known", "by": "someone else"}


@pytest.fixture
def stage():
    with staged() as stage:
        yield stage


@pytest.mark.parametrize("on_the_page", [False, True])
def test_each_action_is_logged_under_the_name_of_its_token(stage, on_the_page):
    api, ann = stage.api, token_for(stage.api, "ann", "operator")
    root = "/rollouts" if on_the_page else "/v1/rollouts"
    calls = [
        ("start", root, START),
        ("weight", "/v1/rollouts/r1/weight", {"weight": 0.2, "by": "someone else"}),
        ("stop", f"{root}/r1/stop?attempt=1", WHY),
        ("restart", f"{root}/r1/restart?attempt=1", WHY),
        ("promote", f"{root}/r1/promote?attempt=2", WHY),
        ("rollback", f"{root}/r1/rollback?attempt=2", WHY),
        ("forget", f"{root}/r1/forget?variant=old", WHY),
        ("erase", "/v1/examples/erase", {"unit": "user-16"}),
    ]
    for _, path, body in calls:
        api.post(path, json=body, headers=ann).raise_for_status()
    assert api.post(f"{root}/r1/stop?attempt=2", json=WHY, headers=ann).status_code == 409

    assert [entry[:2] for entry in logged(api)[1:]] == [("ann", call[0]) for call in calls]
    records = [api.get(f"/v1/rollouts/r1?attempt={n}").json() for n in (1, 2)]
    assert {entry["by"] for record in records for entry in record["transitions"]} == {"ann"}
    everything = api.get("/v1/audit").text + str(records)
    assert ("someone else" in everything, "user-16" in everything) == (False, False)


def test_the_shared_token_is_logged_as_itself(stage):
    stage.api.post("/v1/rollouts", json=START).raise_for_status()
    stage.api.post("/v1/rollouts/r1/stop", json=WHY).raise_for_status()
    assert logged(stage.api)[-1] == ("ANTIMODE_TOKEN", "stop", "r1")


def test_a_controller_s_start_is_logged(stage):
    step = {"stage": "step", "namespace": "ns", "name": "bot", "revision": "2", "step": 1}
    stage.api.post("/v1/argo", json=step | {"baseline": "a", "canary": "b"}).raise_for_status()
    assert [entry[:2] for entry in logged(stage.api)] == [("Argo Rollouts", "start")]


def test_pages_reach_back_to_the_retention_and_no_further(stage):
    for day in range(0, 450, 10):
        stage.service.audit.record("ann", "stop", str(day))
        stage.now += 10 * 86400
    found, before = [], {}
    while before is not None:
        page = stage.api.get("/v1/audit", params={"limit": 7} | before).json()
        found += [int(entry["subject"]) for entry in page["entries"]]
        before = {"before": page["next"]} if page["next"] else None
    assert found == list(range(440, 450 - RETENTION // 86400 - 1, -10))


def test_an_entry_waits_for_a_store_that_is_away(stage, monkeypatch):
    def away(_):
        raise UnavailableError("away")

    with monkeypatch.context() as patch:
        patch.setattr(stage.service.store, "commit", away)
        stage.service.audit.record("ann", "revert", "r1")
    assert logged(stage.api) == []
    stage.wait(1)
    assert logged(stage.api) == [("ann", "revert", "r1")]


def test_each_configuration_is_logged_once_with_its_hash_and_what_changed(stage, tmp_path):
    path, rubric = tmp_path / "shop.yaml", "name: shop\nrubric: {helpful: {type: provided}}\n"
    versions = [rubric, rubric, rubric + "slices: [secret_name]\n"]
    for text in versions:
        path.write_text(text)
        stage.restart(load_config(path))
    newer, older = stage.api.get("/v1/audit").json()["entries"]
    for entry, text in ((older, versions[0]), (newer, versions[2])):
        assert (entry["action"], entry["subject"]) == ("configure", "shop.yaml")
        assert hashlib.sha256(text.encode()).hexdigest() in entry["detail"]
    assert newer["detail"].endswith("Changed: slices.")


def test_the_page_shows_a_reason_as_text(stage):
    stage.api.post("/v1/rollouts", json=START).raise_for_status()
    stage.api.post("/v1/rollouts/r1/stop", json={"reason": MARKUP}).raise_for_status()
    html = stage.api.get("/audit").text
    assert ("&lt;img src=x" in html, "<img" in html, "400 days" in html) == (True, False, True)


def test_an_application_that_comes_or_goes_is_logged_but_not_for_another_s_operator(tmp_path):
    def write(name):
        (tmp_path / f"{name}.yaml").write_text(f"name: {name}\nrubric: {{ok: {{type: provided}}}}")

    for name in "ab":
        write(name)
    with Applications([tmp_path], Folders(tmp_path / "data", ROLES).open, Duties()) as running:
        api = client_of(running.current)
        own = token_for(api, "ann", "operator", "/apps/a")
        (tmp_path / "b.yaml").unlink()
        write("c")
        running.reload()
        assert {("service", "add", "c.yaml"), ("service", "remove", "b.yaml")} <= {*logged(api)}
        assert [entry[1] for entry in logged(api, headers=own)] == ["configure", "create token"]
