import json
import random
import re

import numpy as np
import pytest
from scipy.stats import kstest

from antimode import Config, InputError
from antimode.examples import collector, retention
from tests.review.support import CONFIG, answers, ask, label, play, rows, staged
from tests.servers.antimode import run_cli
from tests.servers.server import wait_until
from tests.team.support import TOKEN, client_of, token_for

DAY = 86400


@pytest.mark.slow
def test_the_draw_ignores_scores_and_stops_at_the_days_number(monkeypatch):
    # Few are kept at random, and all that fail.
    monkeypatch.setitem(collector._A_WINDOW, "any", 150)
    with staged(per_day=100) as stage:
        events = answers(stage.draw, 1500, wrong=0.2, agrees=1)
        play(stage, events + answers(stage.draw, 400, wrong=0, faithful=None))
        seen = label(stage.api)
        assert len(seen) == len({*seen}) == 100
        assert 7 <= sum(text.startswith("wrong") for text in seen) <= 26
        row = rows(stage.api)["old"]
        assert (row["events"], 10 <= row["unscored"] <= 33) == (pytest.approx(1900, rel=0.15), True)
        chances = {each["chance"] for each in stage.api.get("/v1/labels").json()["answers"]}
        assert [*chances] == pytest.approx([100 / row["events"]], rel=0.001)
        stage.wait(DAY)
        assert {*label(stage.api, 20)}.isdisjoint(seen)


@pytest.mark.slow
def test_a_morning_s_labels_cover_the_whole_day_before_on_heavy_traffic(monkeypatch):
    monkeypatch.setattr(retention, "MAX_RECENT", 60)
    with staged() as stage:
        hour_of = {}
        for hour in range(24):
            events = answers(stage.draw, 50, wrong=0.5, agrees=1)
            hour_of |= {event["output"]: hour + stage.draw.random() for event in events}
            play(stage, events, 3588)
        hours = [hour_of[text] for text in label(stage.api)]
        assert (len(hours), kstest(hours, "uniform", (0, 24)).pvalue > 0.01) == (50, True)


@pytest.mark.parametrize(("kept", "pause"), [(10_000, 1), (10_000, DAY), (100, 3600)])
@pytest.mark.slow
def test_the_corrected_rate_is_for_the_answers_that_had_a_chance(monkeypatch, kept, pause):
    monkeypatch.setattr(retention, "MAX_RECENT", kept)

    def rate():
        row = rows(stage.api)["all"]
        return row["corrected_pass_rate"]["value"], row["events"]

    with staged(per_day=200) as stage:
        play(stage, answers(stage.draw, 150, wrong=0, faithful=1), 600)
        stage.wait(pause)
        label(stage.api, 60)
        stage.wait(pause)
        play(stage, answers(stage.draw, 1350, wrong=1, faithful=1), 600)
        assert rate() == pytest.approx((1, 150), rel=0.02)
        stage.wait(pause)
        label(stage.api, 60)
        assert rate() == pytest.approx((0.1, 1500), rel=0.02)


def test_only_answers_that_the_criterion_applies_to_are_drawn():
    rubric = {"faithful": {"type": "provided", "when": {"topic": "a"}}}
    with staged({"rubric": rubric}) as stage:
        wanted = answers(stage.draw, 5, topic="a")
        others = answers(stage.draw, 60, topic="b") + answers(stage.draw, 5, topic="a", error=True)
        play(stage, wanted + others)
        assert {*label(stage.api)} == {event["output"] for event in wanted}


def test_a_task_is_blind_and_has_the_judges_question(judge):
    question = {"question": "Is it so?", "labels": {"so": 1, "not_so": 0}}
    with staged({"rubric": {"faithful": judge.criterion(**question)}}) as stage:
        text = {"input": "Why?", "output": "Because", "context": ["A page " * 3000]}
        play(stage, [{"id": "the-id", "unit": "the-unit", "variant": "the-variant"} | text])
        task = ask(stage.api)
        assert {name: task[name] for name in (*text, *question)} == text | question
        seen = json.dumps(task) + stage.api.get("/review").text
        assert not re.search(r"the-(id|unit|variant)|It says|score", seen)
        path = f"/v1/review/{task['ticket']}"
        for bad in (2, "maybe", None, "NaN"):
            assert stage.api.post(path, json={"label": bad}).status_code in (400, 422)
        assert stage.api.post(path, json={"label": "Not so"}).is_success
        assert stage.api.get("/v1/labels").json()["answers"][0]["label"] == 0


def test_two_reviewers_share_only_a_tenth_and_labels_have_their_names():
    with staged(per_day=200) as stage:
        api = stage.api
        people = {name: token_for(api, name, "reviewer") for name in ("ann", "bo")}
        play(stage, answers(stage.draw, 300))
        held = [ask(api, headers)["ticket"] for headers in people.values()]
        assert held[0] != held[1] == ask(api, people["bo"], resume=True)["ticket"]
        anns, bos = (label(api, 50, headers) for headers in people.values())
        assert len({*anns} & {*bos}) == 5
        assert api.post(f"/v1/review/{held[0]}", json={"label": 1}).status_code == 409
        stage.wait(601)
        found = api.get("/v1/calibration").json()
        assert (found["between_reviewers"]["n"], found["rows"][0]["labelled"]) == (5, 95)
        assert {each["reviewer"] for each in found["disagreements"]} == {"ann", "bo"}
        assert {ask(api, people["bo"])["ticket"] for _ in held} == {*held}


def test_skip_and_undo():
    with staged() as stage:
        api, bo = stage.api, token_for(stage.api, "bo", "reviewer")
        play(stage, answers(stage.draw, 1))
        path = f"/v1/review/{(task := ask(api))['ticket']}"
        api.post(f"{path}/skip").raise_for_status()
        assert (ask(api), ask(api, bo)["ticket"]) == (None, task["ticket"])
        api.post(path, json={"label": 1}, headers=bo).raise_for_status()
        api.post(f"{path}/undo").raise_for_status()
        assert api.post(f"{path}/undo", headers=bo).json() == task
        assert api.post(f"{path}/undo", headers=bo).status_code == 409
        api.post(path, json={"label": 0}, headers=bo).raise_for_status()
        stage.wait(601)
        assert api.post(f"{path}/undo", headers=bo).status_code == 409


@pytest.mark.parametrize("end", ["erased", "expired"])
def test_labels_are_redacted_hidden_from_viewers_and_go_with_their_example(end):
    with staged({"examples": {"keep": "1h", "redact": "string:capwords"}}) as stage:
        api, viewer = stage.api, token_for(stage.api, "vi", "viewer")
        play(stage, answers(stage.draw, 1, faithful=1, user="u-16"))
        path = f"/v1/review/{ask(api)['ticket']}"
        api.post(path, json={"label": 0, "comment": "a marker"}).raise_for_status()
        for view in ("/v1/calibration", "/calibration"):
            assert "A Marker" in api.get(view).text
            assert "Marker" not in api.get(view, headers=viewer).raise_for_status().text
        if end == "erased":
            api.post("/v1/examples/erase", json={"where": "user=u-16"}).raise_for_status()
        else:
            stage.wait(3600)
        assert (rows(api)["all"]["labelled"], stage.service.store.keys("review/tickets")) == (0, [])
        assert api.post(path, json={"label": 1}).status_code == 404


def test_a_changed_criterion_starts_afresh_and_keeps_its_test_set():
    with staged() as stage:
        play(stage, answers(stage.draw, 20))
        label(stage.api, 10)
        changed = {"faithful": {"type": "regex", "pattern": "right"}}
        stage.restart(stage.service.config.varied(rubric=changed))
        api = client_of(stage.service)
        assert (ask(api), rows(api)["all"]["labelled"]) == (None, 0)
        assert len(api.get("/v1/labels").json()["answers"]) == 10


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        ({"examples": None}, "add `examples"),
        ({"review": {"criteria": "faithfull"}}, "did you mean 'faithful'"),
        ({"review": None, "guard": {"tolerances": {"faithful.labels": 0.1}}}, "needs `review`"),
    ],
)
def test_a_bad_section_is_refused(changed, said):
    with pytest.raises(InputError, match=said):
        Config.parse(CONFIG | {"examples": {}} | changed)


def test_a_random_export_is_fair_between_a_busy_variant_and_a_quiet_one(monkeypatch):
    monkeypatch.setitem(collector._A_WINDOW, "any", 500)
    with staged() as stage:
        play(stage, answers(stage.draw, 2700, agrees=1) + answers(stage.draw, 300, "new", 0.1, 1))
        found = stage.api.get("/v1/examples?random=400").json()["examples"]
        shares = np.mean([(e["variant"] == "new", e["scores"]["faithful"]) for e in found], axis=0)
        assert (len(found), shares.tolist()) == (400, pytest.approx([0.1, 0.9], abs=0.045))


def test_the_loop_by_the_commands_on_each_backend(serve, tmp_path):
    service = serve(CONFIG | {"examples": {}}, {"ANTIMODE_TOKEN": TOKEN})
    service.post("/v1/events", answers(random.Random(0), 200, wrong=0.6, agrees=0.8))
    service.wait_for_count(200)
    wait_until(lambda: len(service.get("/v1/examples", random=200)["examples"]) == 200)
    assert len(label(service.api)) == 50
    service.restart()
    live = rows(service.api)["all"]

    def calibrated(*options, labels="human"):
        events = [*map(json.loads, service.cli("cases", "export", *options).stdout.splitlines())]
        lines = [json.dumps(e | {"human": e["output"].startswith("right")}) for e in events]
        (path := tmp_path / "cases.jsonl").write_text("\n".join(lines))
        done = run_cli("calibrate", path, "--labels", labels, "--json", cwd=service.folder)
        return json.loads(done.stdout)["rows"][0]

    own = calibrated("--labelled", labels="labels.faithful")
    assert (own["confusion"], own["kappa"]) == (live["confusion"], live["kappa"])
    assert calibrated("--metric", "faithful")["corrected_pass_rate"] is None
    fair = calibrated("--random", 120)
    assert (fair["events"], fair["corrected_pass_rate"]["value"]) == (
        120,
        pytest.approx(0.4, abs=0.15),
    )
