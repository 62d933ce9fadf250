"""What the results list is never asked or undone again. The labels are simulated."""

import pytest

from tests.review.support import answers, ask, label, play, staged
from tests.team.support import token_for

DAY = 86400


@pytest.fixture
def stage():
    with staged() as stage:
        stage.ann, stage.bo = (token_for(stage.api, name, "reviewer") for name in ("ann", "bo"))
        yield stage


def listed(stage, headers=None):
    found = stage.api.get("/v1/labels", headers=headers).raise_for_status().json()["answers"]
    return {each["example"]["output"] for each in found}


def post(stage, task, headers, action=""):
    given = {} if action else {"label": 1}
    return stage.api.post(f"/v1/review/{task['ticket']}{action}", json=given, headers=headers)


def label_one_and_skip_its_match(stage):
    (first,) = label(stage.api, 1, stage.ann)
    post(stage, skipped := ask(stage.api, stage.ann), stage.ann, "/skip").raise_for_status()
    return first, skipped


def start(stage):
    stage.start()
    play(stage, answers(stage.draw, 20) + answers(stage.draw, 20, "new"))


def test_a_skipped_answer_is_not_asked_once_its_match_is_listed(stage):
    start(stage)
    first, skipped = label_one_and_skip_its_match(stage)
    assert listed(stage, stage.ann) == {first}
    assert post(stage, skipped, stage.bo).status_code == 409
    assert post(stage, skipped, stage.ann, "/undo").status_code == 409
    assert skipped["output"] not in label(stage.api, 4, stage.bo)


def test_a_label_waits_while_a_colleague_may_get_its_skipped_match(stage):
    start(stage)
    bos = label(stage.api, 2, stage.bo)
    first, skipped = label_one_and_skip_its_match(stage)
    assert listed(stage, stage.ann) == set()
    stage.wait(601)
    assert listed(stage) == {*bos}
    assert label(stage.api, 1, stage.bo) == [skipped["output"]]
    assert listed(stage, stage.bo) == {*bos, first, skipped["output"]}


def test_a_second_opinion_is_on_an_answer_that_was_never_listed(stage):
    play(stage, answers(stage.draw, 50))
    label(stage.api, 1, stage.bo)
    anns = label(stage.api, 20, stage.ann)
    assert {*anns} - listed(stage, stage.ann) == {anns[9], anns[19]}
    stage.wait(601)
    shown = listed(stage, stage.bo)
    bos = label(stage.api, 9, stage.bo)
    assert (shown & {*bos}, bos[-1] in (anns[9], anns[19])) == (set(), True)
    assert len({*anns} - listed(stage, stage.bo)) == 1
    stage.wait(DAY)
    assert {*anns} <= listed(stage)


def test_a_single_reviewer_sees_every_label_at_once_and_nobody_gets_those_again(stage):
    play(stage, answers(stage.draw, 50))
    anns = {*label(stage.api, 20, stage.ann)}
    assert listed(stage, stage.ann) == anns
    assert anns.isdisjoint(label(stage.api, 20, stage.bo))


@pytest.mark.parametrize("view", ["/v1/labels", "/v1/calibration", "/calibration"])
def test_only_a_reviewers_own_look_makes_their_last_label_final(stage, view):
    play(stage, answers(stage.draw, 1))
    post(stage, task := ask(stage.api, stage.ann), stage.ann).raise_for_status()
    assert listed(stage, stage.bo) == set()
    assert post(stage, task, stage.bo, "/undo").status_code == 409
    assert post(stage, task, stage.ann, "/undo").json() == task
    post(stage, task, stage.ann).raise_for_status()
    stage.api.get(view, headers=stage.ann).raise_for_status()
    assert [post(stage, task, stage.ann, then).status_code for then in ("/undo", "")] == [409, 409]
    assert listed(stage, stage.bo) == {task["output"]}
