import io
import json
import math
import zipfile
from statistics import mean

import pytest
import zstandard
from typer.testing import CliRunner

from antimode import FileEvents, InputError, compare, score
from antimode.cli import app
from antimode.ingest.scoring import Scorer
from antimode.offline.harness import arms_of
from antimode.rubric.scored import COST

TIMES = "2025-01-01T10-00-00.1", "2025-01-02T10-00-00.1"


def scores(format, *paths, config=None):
    events, found = FileEvents(*paths, format=format), {}
    for event in score(events, events.config(config)):
        for name, value in event.scores.items():
            found.setdefault(event.variant, {}).setdefault(name, []).append(value)
    return found


def write(path, *documents):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(map(json.dumps, documents)))
    return path


def row(number, kind="none", **metrics):
    return {"doc_id": number, "filter": kind, "metrics": [*metrics], "resps": [["a"]], **metrics}


def test_published_files_give_their_tools_own_scores(datasets):
    folder = datasets / "formats"
    found = scores("lm-eval", *sorted(folder.glob("lm_eval_gsm8k/*.jsonl")))
    assert [run["exact_match"] for run in found.values()] == [[1, 0, 0], [1, 0, 1]]
    found = scores("inspect", *folder.glob("inspect_json/*.json"))
    assert found["ollama/qwen2.5:0.5b"]["choice"] == [1, 0, 0]
    assert found["anthropic/claude-sonnet-4-0"]["choice"] == [1] * 5
    for name, expected in (("output.json", [1] * 8), ("v2/output.json", [0] * 8 + [1] * 8)):
        found = scores("promptfoo", folder / "promptfoo" / name)
        assert sorted(value for run in found.values() for value in run["success"]) == expected


def test_two_runs_compare_with_no_configuration_or_under_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = write(tmp_path / "old.jsonl", *(row(n, acc=1.0) for n in range(400)))
    new = write(tmp_path / "new.jsonl", *(row(n, acc=n % 8 > 0) for n in range(399, -1, -1)))

    def decide(*options):
        arguments = ["compare", "--format", "lm-eval", str(old), str(new), "--json", *options]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        decision = json.loads(result.stdout)
        checks = {check["metric"]: check for check in decision["checks"]}
        return result.exit_code, decision["canary"], checks

    code, canary, checks = decide()
    assert (code, canary, checks["acc"]["lost"], checks["acc"]["won"]) == (1, "new", 50, 0)
    assert decide("--baseline", "new.jsonl")[:2] == (0, "old")
    config = {
        "fields": {"variant": "output"},
        "rubric": {"said": {"type": "regex", "pattern": "a"}},
        "guard": {"tolerances": {"acc": 0.3, "acc.low": 0.3}},
    }
    write(tmp_path / "antimode.yaml", config)
    code, _, checks = decide()
    assert (code, checks["said"]["canary"]) == (0, 1)


@pytest.mark.parametrize(
    ("folders", "models", "names"),
    [
        (("a", "a"), (), TIMES),
        (("a", "b"), (), ("a", "b")),
        (("a", "b"), ("org/small", "org/large"), ("org/small", "org/large")),
        (("a", "a"), ("same", "same"), TIMES),
    ],
)
def test_lm_eval_runs_of_several_tasks_get_names(tmp_path, folders, models, names):
    paths = [
        write(tmp_path / folder / f"samples_{task}_{time}.jsonl", row(0, **{metric: 1}))
        for folder, time in zip(folders, TIMES, strict=True)
        for task, metric in (("arc_easy", "acc"), ("wmt", "ter"))
    ]
    for folder, time, model in zip(folders, TIMES, models, strict=False):
        results = {"model_name": model, "higher_is_better": {"wmt": {"ter": False}}}
        write(tmp_path / folder / f"results_{time}.json", results)
    events = FileEvents(*paths, format="lm-eval")
    config = events.config()
    assert arms_of(events.runs, None, None) == names
    assert {record["pair"] for record in events} == {"arc_easy/0", "wmt/0"}
    assert (config.slices, config.rubric["ter"].lower_is_better) == (["task"], bool(models))
    assert scores("lm-eval", *paths)[names[0]] == {"acc": [1], "ter": [1]}
    with pytest.raises(InputError, match=f"the variants are: {names[0]}, {names[1]}"):
        arms_of(events.runs, "nothing", None)


def test_lm_evals_filters_and_odd_metrics(tmp_path):
    odd = {"bleu": ["a", "b"], "pass@1.0": 1, "cost": 87.5, "perplexity": -3.5}
    path = write(tmp_path / "a.jsonl", row(0, "strict", em=0), row(0, "loose", em=1))
    assert scores("lm-eval", path) == {"a": {"em,strict": [0], "em,loose": [1]}}
    found = scores("lm-eval", write(path, row(0, **odd)))
    assert found == {"a": {"pass@1_0": [1], "cost_score": [87.5], "perplexity": [-3.5]}}


def sample(number, epoch, value, **more):
    return {"id": number, "epoch": epoch, "scores": {"grade": {"value": value}}, **more}


def inspect_log(*samples, model="openai/gpt-4o"):
    return {"eval": {"model": model, "task": "t", "created": "2025"}, "samples": samples}


def zipped(log, zstd):
    buffer = io.BytesIO()
    members = {f"samples/{s['id']}_epoch_{s['epoch']}.json": s for s in log["samples"]}
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, document in {**members, "header.json": {"eval": log["eval"]}}.items():
            data = json.dumps(document).encode()
            if not zstd:
                archive.writestr(name, data, zipfile.ZIP_DEFLATED)
                continue
            archive.writestr(name, zstandard.compress(data[:9]) + zstandard.compress(data[9:]))
            member = archive.getinfo(name)
            member.compress_type, member.file_size, member.CRC = 93, len(data), zipfile.crc32(data)
    return buffer.getvalue()


@pytest.mark.parametrize("zstd", [None, False, True])
def test_inspects_grades_in_every_container(tmp_path, zstd):
    given = ["C", "P", "I", "N", math.nan, "unclear", True]
    log = inspect_log(*(sample(n, 1, value) for n, value in enumerate(given)))
    (path := tmp_path / "log").write_bytes(
        json.dumps(log, indent=1).encode() if zstd is None else zipped(log, zstd)
    )
    assert scores("inspect", path)["openai/gpt-4o"] == {"grade": [1, 0.5, 0, 0, None, None, 1]}
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="log, as a whole"):
        scores("inspect", path)


def test_an_items_number_has_one_spelling(tmp_path):
    log = write(tmp_path / "log", inspect_log(sample(7.0, 1.0, "C")))
    rows = write(tmp_path / f"samples_t_{TIMES[0]}.jsonl", row(7.0, acc=1))
    events = *FileEvents(log, format="inspect"), *FileEvents(rows, format="lm-eval")
    assert [record["pair"] for record in events] == ["t/7#1", "t/7"]


def test_inspects_epochs_are_one_unit(tmp_path):
    samples = [sample(n, epoch, {"a": "C", "b": n}) for n in range(5) for epoch in (1, 2, 3)]
    paths = [write(tmp_path / name, inspect_log(*samples, model=name)) for name in "xy"]
    events = FileEvents(*paths, format="inspect")
    decision = compare(events, events.config(), baseline="x", canary="y")
    assert decision.canary_units == 5
    assert mean(scores("inspect", paths[0])["x"]["b"]) == 2


@pytest.mark.parametrize(("given", "total"), [(600, None), (600, 1100), (1000, 1100)])
def test_inspects_cost_counts_cached_tokens_once_and_leaves_the_grader_out(tmp_path, given, total):
    usage = {"input_tokens": given, "input_tokens_cache_read": 400, "output_tokens": 100}
    usage["total_tokens"] = total
    call = {"event": "model", "model": "openai/gpt-4o", "output": {"usage": usage}}
    steps = [call, {"event": "span_begin", "type": "scorers"}, call]
    path = write(tmp_path / "log", inspect_log(sample(1, 1, "C", events=steps)))
    events = FileEvents(path, format="inspect")
    scorer, (record,) = Scorer(events.config()), events
    assert scorer.score(scorer.parse(record)).values[COST] == pytest.approx(0.003)


def result(topic, **more):
    return {
        "provider": {"id": "echo"},
        "prompt": {"raw": "a", "label": "{{topic}}"},
        "vars": {"topic": topic},
        "response": {"output": "a"},
        "success": False,
        "score": 0.5,
        "namedScores": {"tone": 0, "form": 1},
        "gradingResult": {"pass": False},
    } | more


def test_promptfoos_failures_to_grade_are_unscored(tmp_path):
    failure = {"assertion": {"metric": "tone"}, "metadata": {"graderError": True}}
    rows = [
        result("wrong"),
        result("judge", gradingResult={"componentResults": [{"pass": True}, failure]}),
        result("down", error="500", failureReason=2, namedScores={}),
    ]
    path = write(tmp_path / "out.json", {"results": {"version": 3, "results": rows}})
    assert scores("promptfoo", path)["echo"] == {
        "success": [0, None, None],
        "score": [0.5, None, None],
        "tone": [0, None, None],
        "form": [1, 1, None],
    }
    assert [record["error"] for record in FileEvents(path, format="promptfoo")] == [0, 0, 1]


def test_promptfoos_tests_pair_by_their_variables_and_repeats_are_one_unit(tmp_path):
    rows = [result(topic, success=topic == "a") for topic in "aabbc"]
    paths = write(tmp_path / "x.jsonl", *rows), write(tmp_path / "y.jsonl", *reversed(rows))
    events = FileEvents(*paths, format="promptfoo")
    decision = compare(events, events.config(), baseline="x", canary="y")
    check = next(check for check in decision.checks if check.metric == "success")
    assert (decision.canary_units, check.n_canary, check.lost, check.won) == (3, 5, 0, 0)


@pytest.mark.parametrize("format", ["lm-eval", "inspect", "promptfoo"])
@pytest.mark.parametrize("text", ["", "[]", "7", '{"a": "secret"}', "secret", '{"results": [1]}'])
def test_another_kind_of_file_is_refused_by_name(tmp_path, format, text):
    (path := tmp_path / "other.json").write_text(text)
    with pytest.raises(InputError, match=r"other\.json, (?!.*secret)"):
        scores(format, path)


def test_two_lm_eval_runs_in_one_file_are_refused(tmp_path):
    with pytest.raises(InputError, match="line 2: a document recurs"):
        scores("lm-eval", write(tmp_path / "a.jsonl", row(0, acc=1), row(0, acc=0)))
