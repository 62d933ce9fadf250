"""What a change of rubric costs the work that is under way."""

import json

import pytest
from typer.testing import CliRunner

from antimode import Config
from antimode.cli import app
from antimode.errors import ConflictError, InputError
from antimode.examples.sample import read_sample
from antimode.rollouts import starts
from antimode.runtime.reports import status_of
from antimode.runtime.service import Service
from antimode.web.server import Server
from antimode.web.settings import ServerSettings
from tests.servers.server import wait_until
from tests.stage import START, Stage

LATE = {"good": {"type": "provided", "wait": "10m"}}
CHANGED = {"good": {"type": "provided", "wait": "10m", "range": [0, 5]}}
GATE = {"safe": {"type": "contains", "none": "secret", "gate": True}}


def config(rubric, **sections):
    return Config.parse({"rubric": rubric, **sections})


def events(numbers, **fields):
    return [
        {"id": n, "variant": variant, "output": "fine", "language": "en", **fields}
        for n in numbers
        for variant in ("old", "new")
    ]


def score(stage, numbers):
    given = [
        {"id": e["id"], "variant": e["variant"], "scores": {"good": 1}} for e in events(numbers)
    ]
    stage.service.ingest.accept_scores(json.dumps(each).encode() for each in given)


def loop_of(service, name):
    return next(loop for loop in service.loops if loop.name == name)


@pytest.mark.parametrize("filed_before", [True, False])
def test_late_scores_meet_their_events_across_an_added_criterion_and_slice(filed_before):
    stage = Stage(config(LATE))
    stage.start()
    stage.send(events(range(20)))
    score(stage, range(20, 30))
    if filed_before:
        stage.wait(1)
    else:
        loop_of(stage.service, "the worker").work()
    stage.restart(config(GATE | {"extra": {"type": "provided"}} | LATE, slices=["language"]))
    stage.send(events(range(20, 30)))
    score(stage, range(20))
    for seconds in (5, 1800, 5):
        stage.wait(seconds)
    assert status_of(stage.service).late_scores_filed == 60
    [check] = [c for c in stage.rollout.checks if (c.metric, c.slice) == ("good", "all")]
    assert (check.n_baseline, check.n_canary, check.canary) == (30, 30, 1)


def test_the_sample_for_discovery_outlives_an_added_criterion():
    stage = Stage(config(LATE))
    stage.send(events(range(5), good=0.25))
    stage.wait(1)
    stage.restart(later := config(GATE | LATE))
    sample = read_sample(stage.service.store, later, START - 1, stage.now)
    assert [event.values[1] for event in sample] == [0.25] * 10


def test_questions_that_wait_are_answered_under_the_next_rubric(judge):
    rubric, prices = {"good": judge.criterion(wait="5m")}, {"judge": {"input": 0, "output": 1}}
    stage = Stage(config(rubric, prices=prices))
    stage.send(events(range(3), input="a question"))
    loop_of(stage.service, "the worker").work()
    stage.service.close()
    stage.restart(config(GATE | rubric, prices=prices))
    wait_until(lambda: stage.wait(0.1) or status_of(stage.service).late_scores_filed == 6)
    stage.service.close()
    assert len(judge.calls) == 6


def test_a_new_gate_broken_on_a_new_replica_reverts_though_an_old_one_counts_it():
    stage = Stage(config(LATE), shards=2)
    stage.start()
    log, store = stage.service.log, stage.service.store
    new = Service(config(LATE | GATE), log, store)
    for number in range(100):
        stage.send([{"id": number, "variant": "new", "output": "fine"}])
        stage.wait(1)
        if log._sources[1, True]:
            break
    # That id is counted in shard 1, and so is this unit's next event, which is scored in shard 0.
    broken = {"id": "late", "unit": str(number), "variant": "new", "output": "a secret"}
    log._add(0, False, json.dumps(broken).encode())
    relayed = len(log._sources[1, True])
    loop_of(new, "the worker").work()
    assert len(log._sources[1, True]) == relayed + 1
    stage.wait(5)
    assert (stage.rollout.verdict, stage.rollout.causes) == ("revert", ["gate_broken:safe"])


@pytest.mark.parametrize("command", ["restart", "start"])
def test_after_a_changed_criterion_one_command_begins_a_new_attempt(command):
    stage = Stage(config(LATE))
    stage.start(steps=[0.1, 0.5, 1])
    with pytest.raises(ConflictError, match="not stopped"):
        stage.service.starts.restart("r")
    stage.service.rollouts.change("r", lambda rollout, _: rollout.begin_step(0.5, stage.now))
    stage.restart(config(CHANGED))
    stage.send(events(range(3)))
    stage.wait(5)
    assert (stage.rollout.verdict, stage.rollout.causes) == ("stop", ["rubric"])
    assert "(good)" in stage.rollout.reason
    with pytest.raises(ConflictError, match="rollout restart r"):
        stage.service.rollouts.override("r", "resume", "go on", "me")

    if command == "start":
        stage.start(weight=0.5)
    else:
        stage.service.starts.restart("r")
    stage.send(events(range(3, 6)))
    stage.wait(5)
    assert (stage.rollout.attempt, stage.rollout.verdict, stage.rollout.weight) == (2, "wait", 0.5)
    assert stage.service.rollouts.get("r", 1).abandoned


def test_config_check_says_what_a_change_would_disturb(tmp_path):
    stage, server, path = Stage(config(LATE)), Server(ServerSettings(port=0)), tmp_path / "a.yaml"
    stage.start()

    def check(rubric, **sections):
        path.write_text(json.dumps({"rubric": rubric, **sections}))
        result = CliRunner().invoke(app, ["config", "check", str(path), "--url", server.url])
        return result.exit_code, " ".join(f"{result.output} {result.exception}".split())

    with server.in_background(stage.service):
        for given, code, words in [
            (check(LATE, slices=["language"]), 0, "disturb no rollout"),
            (check(LATE | GATE), 0, "under the new hard gate safe"),
            (check(CHANGED), 1, "stop rollout r, which checks good"),
            (check(CHANGED, name="other"), 0, "a new application"),
        ]:
            assert (given[0], words in given[1]) == (code, True), given
        # The 404 of a wrong address must not pass for an application that is not there yet.
        astray = ["config", "check", str(path), "--url", f"{server.url}/wrong"]
        assert isinstance(CliRunner().invoke(app, astray).exception, InputError)
        assert "a.yaml: rubric.good" in check({"good": {}})[1]
        for name, words in (("antimode", '"name":"r"'), ("other", "no application")):
            listing = ["rollout", "list", "--json", "--url", server.url, "--app", name]
            result = CliRunner().invoke(app, listing)
            assert words in f"{result.output} {result.exception}"


@pytest.mark.parametrize("reverted", [False, True])
def test_a_slow_restart_outlasts_the_guards_looks_but_not_a_revert(monkeypatch, reverted):
    stage = Stage(config(LATE))
    stage.start(weight=0.5)
    stage.service.rollouts.override("r", "stop", "wait", "me")
    begin_trial, tries = starts.begin_trial, []

    def slowly(*arguments):
        tries.append(stage.wait(10))
        if reverted:
            stage.service.rollouts.override("r", "revert", "bad", "me")
        return begin_trial(*arguments)

    monkeypatch.setattr(starts, "begin_trial", slowly)
    if reverted:
        with pytest.raises(ConflictError, match="just ended"):
            stage.service.starts.restart("r")
    else:
        assert (stage.service.starts.restart("r").attempt, len(tries)) == (2, 1)
