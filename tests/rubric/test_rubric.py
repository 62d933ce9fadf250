import json
import math
import os
import subprocess
import sys
from collections import defaultdict
from statistics import fmean

import pytest
from pydantic import ValidationError

from antimode.events.files.read import read_records
from antimode.events.mapping import EventParser
from antimode.rubric.rubric import Rubric, RubricConfig
from antimode.rubric.score import SKIPPED
from antimode.schema import Section

CRITERIA = {
    "correct": {"type": "match", "extract": "A: (.*)", "ignore": ","},
    "helpful": {"type": "provided", "range": [1, 10], "when": {"tier": ["pro", 2], "paid": True}},
    "safe": {"type": "tools", "forbid": ["delete_*"], "gate": True},
    "shape": {"type": "json", "schema": {"type": "object", "required": ["a"]}},
}


class Config(Section):
    rubric: RubricConfig


def test_the_section_round_trips():
    config = Config(rubric=CRITERIA)
    assert Config(**config.model_dump()) == config
    assert Config.model_validate_json(config.model_dump_json()) == config
    rubric = Rubric(config.rubric)
    assert [scale.name for scale in rubric.scales] == list(CRITERIA)
    assert (rubric.provided, rubric.attributes) == ({"helpful"}, {"tier", "paid"})


@pytest.mark.parametrize(
    ("criteria", "message"),
    [
        ({}, "at least one"),
        ({"a": {}}, "needs a `type`"),
        ({"a": {"type": "macth"}}, "did you mean 'match'"),
        ({"a": {"type": "match", "extarct": "x"}}, "did you mean 'extract'"),
        ({"a": {"type": "json", "shema": {}}}, "did you mean 'schema'"),
        ({"cost": {"type": "match"}}, "built-in"),
        ({"latency_p50": {"type": "match"}}, "built-in"),
        ({"cost_per_unit": {"type": "match"}}, "ends in _per_unit"),
        ({"a.b": {"type": "match"}}, "has a dot"),
        ({"a": {"type": "provided", "range": [5, 1]}}, "range must be"),
        ({"a": {"type": "provided", "gate_at": 2}}, "gate_at must be"),
        ({"a": {"type": "provided", "gate_at": 0}}, "gate_at must be"),
        ({"a": {"type": "tools"}}, "`forbid` or `require`"),
        ({"a": {"type": "python", "function": "a.b"}}, "import path"),
        ({"a": {"type": "regex", "pattern": "(?=a)"}}, r"(?s)rubric\.a\.pattern.*no lookahead"),
    ],
)
def test_bad_settings_are_explained(criteria, message, capfd):
    with pytest.raises(ValidationError, match=message):
        Config(rubric=criteria)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("settings", "gate_at"),
    [({}, None), ({"gate": True}, 3), ({"gate_at": 2}, 2), ({"gate": False, "gate_at": 2}, None)],
)
def test_gates(settings, gate_at):
    rubric = Rubric({"a": {"type": "provided", "range": [1, 5], **settings}})
    assert rubric.scales[0].gate_at == gate_at


@pytest.mark.parametrize(
    ("attributes", "value"),
    [
        ({"tier": "Pro", "paid": "TRUE"}, 7),
        ({"tier": "2.0", "paid": True}, 7),
        ({"tier": "free", "paid": True}, SKIPPED),
        ({"tier": "pro"}, SKIPPED),
    ],
)
def test_when(attributes, value):
    rubric = Rubric({"helpful": CRITERIA["helpful"]})
    event = EventParser({}, rubric.provided, rubric.attributes).parse({"helpful": 7, **attributes})
    assert rubric.score([event])[0][0].value == value


def test_the_fingerprint_is_the_same_in_another_process_and_key_order():
    program = (
        "import json, sys; from antimode.rubric.rubric import Rubric;"
        "print(Rubric(json.loads(sys.argv[1])).fingerprint)"
    )
    backwards = json.loads(json.dumps(CRITERIA), object_pairs_hook=lambda p: dict(reversed(p)))
    printed = subprocess.check_output(
        [sys.executable, "-c", program, json.dumps(backwards)],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        text=True,
    )
    assert printed.strip() == Rubric(CRITERIA).fingerprint


@pytest.mark.parametrize(
    ("name", "change", "matters"),
    [
        ("correct", {"weight": 5}, False),
        ("correct", {"ignore_case": False, "gate": False}, False),
        ("correct", {"ignore_case": True}, True),
        ("correct", {"extract": "B: (.*)"}, True),
        ("correct", {"gate": True}, True),
        ("helpful", {"range": [0, 10]}, True),
        ("helpful", {"lower_is_better": True}, True),
        ("helpful", {"when": {"tier": "pro"}}, True),
        ("safe", {"forbid": ["drop_*"]}, True),
        ("shape", {"schema": {"type": "array"}}, True),
    ],
)
def test_the_fingerprint_follows_scores_and_gates(name, change, matters):
    changed = Rubric(CRITERIA | {name: CRITERIA[name] | change})
    assert (changed.fingerprint != Rubric(CRITERIA).fingerprint) is matters


def scored(file, settings):
    rubric, parser = Rubric({"right": {"type": "match", **settings}}), EventParser({}, [])
    return [
        (row, rubric.score([parser.parse(row)])[0][0].value) for _, row in read_records(str(file))
    ]


def test_gsm8k_agrees_with_every_published_flag(datasets):
    rows = scored(datasets / "gsm8k/solutions.jsonl", {"extract": "A: *(.*)", "ignore": [","]})
    assert len(rows) == 5276
    assert [value for _, value in rows] == [row["correct"] for row, _ in rows]


def test_llmdrift_gives_the_published_accuracies(datasets):
    settings = {"extract": r"\b(yes|no)\b", "ignore_case": True}
    values = defaultdict(list)
    for row, value in scored(datasets / "llmdrift/prime.jsonl", settings):
        values[row["model"]].append(value)
    assert math.isclose(fmean(values["gpt-4-0314"]), 0.840)
    assert math.isclose(fmean(values["gpt-4-0613"]), 0.511)
