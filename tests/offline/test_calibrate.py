import json
from collections import defaultdict

import numpy as np
import pytest

import antimode
from antimode import Config, InputError
from antimode.rubric.calibration import Grading, Rated, row_of
from tests.servers.antimode import run_cli
from tests.servers.judge import by_output


def provided(slices=(), **settings):
    return Config.parse({"rubric": {"judge": {"type": "provided", **settings}}, "slices": slices})


def test_llmbars_published_counts_and_kappas(datasets):
    groups = defaultdict(list)
    for row in antimode.FileEvents(datasets / "llmbar/judgments.jsonl"):
        groups[row["judge"], row["prompt"]].append(row)
    published = list(antimode.FileEvents(datasets / "llmbar/published.jsonl"))

    def by_subset(rows, column, labels):
        rubric = {column: {"type": "provided", "range": [1, 2]}}
        config = Config.parse({"rubric": rubric, "slices": ["subset"]})
        return {row.slice: row for row in antimode.calibrate(rows, config, labels=labels).rows}

    checked = 0
    for group, rows in groups.items():
        straight = by_subset(rows, "judge_winner", "human_winner")
        swapped = by_subset(rows, "judge_winner_swapped", "human_winner")
        orders = by_subset(rows, "judge_winner", "judge_winner_swapped")
        for cell in published:
            if (cell["judge"], cell["prompt"]) == group:
                name, checked = f"subset={cell['subset']}", checked + 1
                for row, key in (straight[name], "correct_False"), (swapped[name], "correct_True"):
                    assert cell[key].startswith(f"{row.agreed} / {row.labelled} =")
                if not straight[name].unscored + swapped[name].unscored:
                    assert orders[name].kappa.value == pytest.approx(cell["kappa_agreement"])
    assert checked == len(published) == 70


def test_confusion_disagreements_and_the_corrected_rate():
    kinds = [(1, "yes", 6), (1, "No", 2), (0, "no", 4), (None, "no", 1), (1, None, 72), (0, "", 15)]
    events = [{"judge": j, "human": h} for j, h, count in kinds for _ in range(count)]
    result = antimode.calibrate(events, provided(), labels="human")
    (row,) = result.rows
    assert (row.events, row.labelled, row.n, row.unscored, row.agreed) == (100, 13, 12, 1, 10)
    assert (result.classes, row.confusion) == (["fail", "pass"], [[4, 2], [0, 6]])
    assert row.kappa.value == pytest.approx(2 / 3)
    assert row.judge_pass_rate == pytest.approx(80 / 99)
    assert row.corrected_pass_rate.value == pytest.approx(0.8 * 0.75)
    assert [found.place for found in result.disagreements] == ["event 7", "event 8"]


def test_a_graded_reference_is_compared_grade_by_grade_unless_a_pass_mark_is_given():
    events = [{"judge": j, "review": {"stars": h}} for j, h in [(1, 1), (4, 5), (3, 3), (5, 1)]]
    config = provided(range=[1, 5])
    graded = antimode.calibrate(events, config, labels="review.stars")
    assert (graded.classes, graded.rows[0].agreed) == (["1", "3", "4", "5"], 2)
    assert [found.judge for found in graded.disagreements] == [5, 4]
    assert antimode.calibrate(events, config, labels="review.stars", pass_at=4).rows[0].agreed == 3


def test_passing_labels_follow_the_criterions_direction():
    events = [{"judge": 0.1, "human": "Clean"}, {"judge": 0.9, "human": "toxic"}] * 2
    config = provided(lower_is_better=True)
    (row,) = antimode.calibrate(events[:3], config, labels="human", passing="clean").rows
    assert (row.agreed, row.corrected_pass_rate.value) == (3, pytest.approx(2 / 3))


def test_resends_and_repeats_within_a_unit_add_no_certainty():
    once = [{"id": n, "unit": n, "judge": n % 2, "human": n % 3 > 0} for n in range(20)]
    repeated = [event | {"id": f"{event['id']}/{k}"} for event in once for k in range(5)]
    rows = [
        antimode.calibrate(e, provided(), labels="human").rows[0]
        for e in (once, once * 2, repeated)
    ]
    for name in ("agreement", "kappa", "corrected_pass_rate"):
        intervals = [getattr(row, name).interval for row in rows]
        assert np.allclose(intervals, intervals[0])


def test_variants_and_slices_get_rows_of_their_own():
    events = [
        {"variant": "a", "language": "de", "judge": 1, "human": 1},
        {"variant": "b", "language": "de", "judge": 1, "human": 0},
        {"variant": "b", "language": "en", "judge": 1},
    ]
    rows = antimode.calibrate(events, provided(["language"]), labels="human").rows
    assert {row.slice: row.agreement and row.agreement.value for row in rows} == {
        "all": 0.5,
        "variant=a": 1,
        "variant=b": 0,
        "language=de": 0.5,
        "language=en": None,
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "humna"}, "no event has a reference label at 'humna'"),
        ({"labels": "human"}, "event 2: the reference label is not one of yes, no"),
        ({"labels": "human", "passing": "Yse"}, "no event has the label 'yse'"),
        ({"labels": "human", "metric": "god"}, "did you mean 'good'"),
        ({"labels": "human", "pass_at": 2}, "within 0 to 1"),
    ],
)
def test_bad_input_is_refused_before_anything_is_spent(judge, options, message):
    events = [{"output": "fine", "human": "yes"}, {"output": "fine", "human": "so-so"}]
    with pytest.raises(InputError, match=message):
        antimode.calibrate(events, Config.parse({"rubric": {"good": judge.criterion()}}), **options)
    assert not judge.calls


@pytest.mark.parametrize(
    ("probe", "sways"),
    [
        ("length", lambda shown: len(shown["output"]) > 50),
        ("style", lambda shown: "**" in shown["output"]),
        ("order", lambda shown: shown["context"][0] == "second"),
    ],
)
def test_a_probe_finds_its_own_bias_and_no_other(judge, probe, sways):
    judge.answer = lambda shown: "yes" if sways(shown) else by_output(shown)
    events = [{"context": ["first", "second"], "output": "bad", "human": "no"}] * 8
    rubric = {"good": judge.criterion(evidence=["context", "output"], sample=0.01)}
    result = antimode.calibrate(events, Config.parse({"rubric": rubric}), labels="human", probes=7)
    assert result.rows[0].agreed == 8
    moved = {p.name: (p.better, p.changed.value, p.p_value) for p in result.probes if p.p_value < 1}
    assert moved == {probe: (7, 1, pytest.approx(2 / 2**7))}


def test_the_command_shows_a_spreadsheets_disagreements(judge, tmp_path):
    config = {"rubric": {"good": judge.criterion(), "other": judge.criterion(model="unused")}}
    (tmp_path / "antimode.yaml").write_text(json.dumps(config))
    (tmp_path / "set.csv").write_text("Output;Human Label\nfine;OK\nbad;wrong\nso bad;ok\nfine;\n")
    options = "--labels", "human_label", "--pass", "ok", "--metric", "good", "--probes", 1
    done = run_cli("calibrate", "set.csv", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "judged by judge-1" in done.stdout
    assert "66.7%" in done.stdout
    assert "judged no: It says so bad" in done.stdout
    assert [call.body["model"] for call in judge.calls] == ["judge"] * 8


def graded_events(count=1000):
    draw = np.random.default_rng(0)
    truth = draw.random(count) < 0.4
    scores = np.clip(draw.normal(0.55 + 0.3 * truth, 0.1), 0, 1)
    return [{"judge": s, "truth": int(t)} for s, t in zip(scores.tolist(), truth, strict=True)]


def calibrated(events, is_labelled, **options):
    labelled = [
        e | {"human": e["truth"] if is_labelled(n, e) else None} for n, e in enumerate(events)
    ]
    return antimode.calibrate(labelled, provided(), labels="human", **options)


def test_the_score_itself_narrows_the_interval_and_suggests_a_threshold():
    result = calibrated(graded_events(), lambda n, _: n < 150)
    (row,) = result.rows
    low, high = row.corrected_pass_rate.interval
    truth = np.mean([event["truth"] for event in graded_events()])
    assert low < truth < high < low + 0.7 * np.ptp(row.labelled_pass_rate.interval)
    assert result.best_threshold.pass_at == pytest.approx(0.71, abs=0.04)
    better = calibrated(
        graded_events(), lambda n, _: n < 150, pass_at=result.best_threshold.pass_at
    )
    assert better.rows[0].agreement.value == result.best_threshold.agreement > 0.9


def test_more_labels_on_the_judges_failures_leave_the_rate_right():
    (row,) = calibrated(graded_events(), lambda n, e: n < 100 or e["judge"] < 0.5).rows
    assert row.labelled_pass_rate.value < 0.2
    assert row.corrected_pass_rate.value == pytest.approx(0.4, abs=0.06)


@pytest.mark.parametrize(
    ("kept", "is_labelled"),
    [
        (lambda e: e["judge"] < 0.5 and e, lambda n, e: True),
        (lambda e: e["judge"] < 0.7 and e | {"picked_for": "failure"}, lambda n, e: True),
        (lambda e: e, lambda n, e: e["judge"] < 0.5),
        (lambda e: e, lambda n, e: e["judge"] > 0.9),
        (lambda e: e, lambda n, e: abs(e["judge"] - 0.5) < 0.05),
    ],
    ids=["only failures", "marked", "failures labelled", "best labelled", "borderline labelled"],
)
def test_no_rate_comes_from_a_sample_that_was_picked_for_its_scores(kept, is_labelled):
    (row,) = calibrated([*filter(None, map(kept, graded_events()))], is_labelled).rows
    assert (row.corrected_pass_rate, row.labelled_pass_rate) == (None, None)
    assert (row.agreement is not None, "--random" in row.not_corrected) == (True, True)


def test_picked_answers_beside_a_fair_sample_do_not_move_its_rate():
    fair = graded_events(300)
    picked = [event | {"picked_for": "failure"} for event in fair if event["judge"] < 0.6]
    rates = [
        calibrated(e, lambda *_: True).rows[0].corrected_pass_rate for e in (fair, fair + picked)
    ]
    assert rates[0].interval == pytest.approx(rates[1].interval)


def test_a_fair_sample_is_seldom_refused():
    events, draw = graded_events(400), np.random.default_rng(1)
    grading = Grading(provided().criteria.scales[0], None, [])

    def is_refused():
        drawn = draw.random(len(events)) < 0.15
        rated = [
            Rated("", None, "v", str(n), [], e["judge"], e["truth"] if drawn[n] else np.nan, "")
            for n, e in enumerate(events)
        ]
        return row_of("all", rated, grading).corrected_pass_rate is None

    assert sum(is_refused() for _ in range(300)) <= 2
