"""Live variants, and what a start is refused for, on a clock of the test's own."""

import json

import pytest
from fastapi.testclient import TestClient

from antimode import Config, InputError
from antimode.backends.store import Change
from antimode.rollouts import store as rollouts
from antimode.rollouts.payloads import read_payload
from antimode.state.tables import RELEASES, RELEASES_STAMP
from antimode.web import rollouts as routes
from antimode.web.app import create_app
from antimode.web.settings import ServerSettings
from tests.stage import Stage

UNDO = {"type": "command", "command": ["true"]}


class Team(Stage):
    def __init__(self, **config):
        super().__init__(Config.parse({"rubric": {"good": {"type": "provided"}}, **config}))
        self.api = TestClient(
            create_app(self.service, ServerSettings()), base_url="http://localhost"
        )

    def begin(self, canary, name="bot", **spec):
        self.now += 1
        return self.api.post("/v1/rollouts", json={"name": name, "canary": canary, **spec})

    def do(self, action, name="bot"):
        self.now += 1
        return self.api.post(f"/v1/rollouts/{name}/{action}", json={"reason": "why"})

    def ship(self, canary, name="bot", **spec):
        self.begin(canary, name, **spec).raise_for_status()
        self.do("promote", name).raise_for_status()

    def serves(self, name="bot"):
        """The variants that the flag gives, or None for the application's default."""
        self.service.flags.outdate()
        path = f"/ofrep/v1/evaluate/flags/{name}"
        replies = [self.api.post(path, json={"context": {"targetingKey": u}}) for u in range(25)]
        return {reply.json().get("value") for reply in replies}

    def actions(self, **attempt):
        trail = self.api.get("/v1/rollouts/bot", params=attempt).json()["transitions"]
        return [entry["action"] for entry in trail]


@pytest.fixture
def team():
    return Team()


def test_a_live_variant_outlasts_its_attempt_and_can_still_be_rolled_back(team, monkeypatch):
    monkeypatch.setattr(rollouts, "MAX_ATTEMPTS", 3)
    team.ship("v2", baseline="v1")
    for number in range(5):
        team.ship("b", f"other-{number}", baseline="a")
    assert "v2 is live" in team.api.get("/v1/rollouts/bot").json()["detail"]
    assert team.api.get("/v1/rollouts").json()["live"]["bot"]["rollback_to"] == "v1"
    assert team.serves() == {"v2"}
    assert team.do("rollback").json()["live"]["variant"] == "v1"
    assert (team.serves(), team.actions()[-1]) == ({"v1"}, "rollback")


@pytest.mark.parametrize("later", [{}, {"ended": True}, {"observe_only": True}])
def test_a_rollback_takes_one_step_whatever_has_started_since(team, later):
    team.ship("v2", baseline="v1")
    team.begin("v3", weight=0.5, observe_only="observe_only" in later).raise_for_status()
    if "ended" in later:
        team.do("revert")
        assert team.serves() == {"v2"}
    assert team.do("rollback").json()["attempt"] == 1
    assert team.serves() == {"v1"}
    assert team.actions(attempt=1) == ["start", "promote", "rollback"]
    assert "v1 is live again" in team.api.get("/v1/rollouts/bot").text
    assert team.do("rollback").status_code == 409
    assert team.begin("v4").json()["baseline"] == "v1"


def test_forget_hands_the_choice_back_but_not_while_a_rollout_runs(team):
    team.ship("v2", baseline="v1")
    team.begin("v3")
    assert team.do("forget").status_code == 409
    team.do("revert")
    assert team.api.post("/v1/rollouts/bot/forget").status_code == 200
    assert (team.serves(), team.actions()[-1]) == ({None}, "forget")
    assert [team.do(action).status_code for action in ("rollback",)] == [409]
    assert (team.do("forget", "bto").status_code, team.begin("v4").status_code) == (404, 400)


def test_a_baseline_that_is_not_served_needs_force_and_does_not_outlast_a_revert(team):
    team.ship("v2", baseline="v1", config={"canary": {"prompt": "a"}})
    assert team.serves() == {"v2"}
    for other in ({"baseline": "v1"}, {"config": {"baseline": {"prompt": "b"}}}):
        refused = team.begin("v3", **other)
        assert (refused.status_code, "--force" in refused.text) == (409, True)
    team.begin("v3", baseline="V2", force=True).raise_for_status()
    team.do("revert")
    assert team.serves() == {"v2"}
    assert team.begin("v3").json()["manifest"]["config"] == {"baseline": {"prompt": "a"}}


def test_a_rollback_of_a_forced_start_goes_back_to_what_was_served(team):
    team.api.get("/v1/flags", params={"defaults": '{"bot": "v1"}'}).raise_for_status()
    team.ship("v2", baseline="v0", force=True)
    assert (team.do("rollback").status_code, team.serves()) == (200, {"v1"})


def test_an_exception_that_would_protect_nobody_is_refused_or_named(team):
    team.send([{"variant": "v1", "good": 1, "tier": "gold"}] * 9)
    team.wait(1)
    for typed, status in (("teir=gold", 409), ("tier=gold,gov", 422), ("Tier=glod", 201)):
        assert team.begin("v2", baseline="v1", **{"except": typed}).status_code == status
    for tier, is_named in (("gold", True), ("glod", False)):
        team.send([{"variant": "v1", "good": 1, "tier": tier}])
        team.wait(11)
        assert ("no event has had Tier=glod" in team.api.get("/v1/rollouts/bot").text) == is_named


def test_a_restart_records_who_and_why_in_both_attempts(team):
    team.begin("v2", baseline="v1", steps=["1%"])
    team.do("stop")
    asked = {"reason": "a new judge", "by": "ann"}
    new = team.api.post("/v1/rollouts/bot/restart", json=asked).json()
    old = team.api.get("/v1/rollouts/bot", params={"attempt": 1}).json()
    for entry in (old["transitions"][-1], new["transitions"][0]):
        assert (entry["by"], asked["reason"] in entry["reason"]) == ("ann", True)


def test_the_flags_word_for_an_audience_is_enough_and_a_restart_keeps_it(team):
    team.begin("v2", baseline="v1", steps=["roles=staff", "1%"])
    team.service.rollouts.change("bot", lambda rollout, _: rollout.begin_step(0.01, team.now))
    team.do("stop")
    assert team.api.post("/v1/rollouts/bot/restart").json()["steps"] == [0.01]
    context = {"targetingKey": "ann", "Roles": ["admin", "staff"]}
    flag = team.api.post("/ofrep/v1/evaluate/flags/bot", json={"context": context}).json()
    team.send([{"variant": flag["value"], "good": 1, "rollout": flag["metadata"]["rollout"]}])
    team.wait(11)
    assert team.api.get("/v1/rollouts/bot").json()["canary_events"]["set_aside"] == {"audience": 1}


def test_a_flags_first_baseline_must_be_among_the_variants_seen(team):
    assert team.serves() == {None}
    team.send([{"variant": "v1", "good": 1}])
    team.wait(1)
    assert [team.begin("v2", baseline=name).status_code for name in ("V1", "v1")] == [409, 201]


def test_a_team_with_its_own_router_may_start_from_any_baseline(team):
    team.ship("v2", baseline="v1")
    team.ship("v4", baseline="v3", weight=0.1)
    assert team.do("rollback").json()["live"]["variant"] == "v3"


def test_a_replica_puts_back_a_live_variant_that_the_store_has_lost(team):
    team.ship("v2", baseline="v1")
    team.wait(1)
    places = (RELEASES.name, "bot"), (RELEASES_STAMP.table.name, RELEASES_STAMP.key)
    team.service.store.commit(Change(writes=dict.fromkeys(places)))
    assert team.serves() == {"v2"}
    team.wait(1)
    assert RELEASES.read(team.service.store)["bot"].live.variant == "v2"


def test_a_split_that_nothing_guards_goes_to_the_baseline_after_five_minutes(team):
    team.begin("v2", baseline="v1", weight=0.5)
    team.now += 290
    assert team.serves() == {"v1", "v2"}
    team.now += 30
    assert team.serves() == {"v1"}
    team.wait(1)
    assert team.serves() == {"v1", "v2"}


@pytest.mark.parametrize(
    ("hook", "second", "status"),
    [
        (UNDO, {}, 409),
        (UNDO, {"force": True}, 409),
        (UNDO, {"observe_only": True}, 201),
        (UNDO | {"observed": True}, {"observe_only": True}, 409),
        (UNDO | {"rollouts": ["*"]}, {}, 201),
        (UNDO | {"rollouts": ["bot"]}, {}, 201),
        (UNDO | {"events": ["promote"]}, {}, 201),
    ],
)
def test_a_command_that_undoes_any_deploy_allows_one_rollout(hook, second, status):
    team = Team(hooks=[hook])
    team.begin("v2", baseline="v1").raise_for_status()
    assert team.begin("b", "other", baseline="a", **second).status_code == status


@pytest.mark.parametrize("ending", [["revert"], ["promote", "rollback"]])
def test_a_new_attempt_waits_for_the_last_ones_revert(hook_receiver, monkeypatch, ending):
    monkeypatch.setattr(routes, "_WAITS_FOR_A_HOOK", 0)
    team, hook_receiver.status = Team(hooks=[{"type": "webhook", "url": hook_receiver.url}]), 500
    for force in (False, True):
        team.begin("v2", baseline="v1", force=force).raise_for_status()
        for action in ending:
            team.do(action)
        team.wait(1)
        assert "has not reached the hook" in team.begin("v3").json()["detail"]
    hook_receiver.status = 200
    team.wait(60)
    assert team.begin("v3").status_code == 201


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("- a list", "expected keys and values"),
        ("", "expected keys and values"),
        ("since: 2026-01-02", "'since' holds"),
        ("temperature: .nan", "quote it"),
        ("a: 1\na: 2", "line 2"),
        (json.dumps({"prompt": "x" * 70_000}), "64 KiB"),
        ("a: " + "[" * 40 + "]" * 40, "nested"),
        ("a: &a [*a]", "nested"),
        ("".join(f"k{n}: &k{n} [{f'*k{n - 1},' * 9 * bool(n)}1]\n" for n in range(12)), "64 KiB"),
    ],
)
def test_a_bad_payload_is_refused_with_its_file(tmp_path, text, problem):
    (tmp_path / "arm.yaml").write_text(text)
    with pytest.raises(InputError, match=f"arm.yaml: .*{problem}"):
        read_payload(tmp_path / "arm.yaml")


def test_a_key_that_is_given_twice_is_refused_in_json_too(tmp_path):
    (tmp_path / "arm.json").write_text('{"prompt": "a", "prompt": "b"}')
    with pytest.raises(InputError, match="'prompt' is given twice"):
        read_payload(tmp_path / "arm.json")


def test_antimodes_own_configuration_is_never_a_payload(tmp_path):
    (tmp_path / "own.yaml").write_text("rubric: {good: {type: provided}}")
    (tmp_path / "grader.yaml").write_text("rubric: {tone: Be polite}")
    assert read_payload(tmp_path / "own.yaml") is None
    assert read_payload(tmp_path / "grader.yaml") == {"rubric": {"tone": "Be polite"}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("options", [{}, {"ensure_ascii": False, "indent": "\t"}])
def test_a_json_payload_is_read_however_it_was_saved(tmp_path, encoding, options):
    payload = {"prompt": "Grüß 😀\n/ \\ \u2028 \x85", "top_p": 1e-05, "stop": [None, "no"], "n": 10}
    (tmp_path / "arm.json").write_text(json.dumps(payload, **options), encoding)
    assert read_payload(tmp_path / "arm.json") == payload
