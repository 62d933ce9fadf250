import json
import math
import random
import re
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antimode.errors import InputError
from antimode.events.event import Event
from antimode.events.mapping import EventParser
from antimode.rubric.criteria import patterns
from antimode.rubric.rubric import Rubric

UNSCORED = "unscored"
PROVIDED = {"type": "provided", "range": [1, 10]}
MATCH = {"type": "match", "extract": "A: *(.*)", "ignore": [",", "$"]}
FORBID = {"type": "tools", "forbid": ["delete_*"]}
REQUIRE = {"type": "tools", "require": "search*"}
SCHEMA = {
    "type": "json",
    "schema": {"required": ["a"], "additionalProperties": {"type": "integer"}},
}


def score(settings, record, base_dir=None):
    rubric = Rubric({"it": settings}, base_dir)
    [[result]] = rubric.score([EventParser({}, rubric.provided).parse(record)])
    assert result.reason
    assert "secret" not in result.reason
    return UNSCORED if math.isnan(result.value) else result.value


@pytest.mark.parametrize(
    ("settings", "record", "expected"),
    [
        (PROVIDED, {"it": 10}, 10),
        (PROVIDED, {"scores": {"it": "7,5"}}, 7.5),
        *[
            (PROVIDED, {"it": bad}, UNSCORED)
            for bad in (None, 0, 11, math.nan, math.inf, 10**400, "secret", [5])
        ],
        (MATCH, {"output": "A: 1\nso é A: $1,200 ", "reference": 1200}, 1),
        (MATCH, {"output": "A: 1200\nA: secret", "reference": 1200}, 0),
        (MATCH, {"output": "secret", "reference": 1}, 0),
        (MATCH, {"output": "", "reference": 1}, 0),
        (MATCH, {"error": "timeout", "reference": 1}, UNSCORED),
        (MATCH, {"output": "A: 1"}, UNSCORED),
        ({"type": "match"}, {"output": "Yes", "reference": "yes"}, 0),
        ({"type": "match", "ignore_case": True}, {"output": " Yes\n", "reference": "yes"}, 1),
        ({"type": "match", "extract": "(a)|(b)"}, {"output": "ab\ud800", "reference": "b"}, 1),
        ({"type": "match"}, {"output": "Lisboa", "reference": ["Lisbon", "Lisboa"]}, 1),
        ({"type": "match"}, {"output": "", "reference": ["Lisbon", ""]}, 0),
        ({"type": "match"}, {"output": ["a", "b"], "reference": ["a", "b"]}, 1),
        ({"type": "match"}, {"output": "1", "reference": [1, 2]}, 0),
        ({"type": "contains"}, {"output": "in Roma.", "reference": '["Rome", "Roma"]'}, 1),
        ({"type": "contains"}, {"output": "in Paris.", "reference": "Paris"}, 1),
        ({"type": "contains"}, {"output": "in Rome.", "reference": "Paris"}, 0),
        ({"type": "contains"}, {"output": "in Rome."}, UNSCORED),
        ({"type": "contains", "all": ["a", "b"]}, {"output": "a"}, 0),
        ({"type": "contains", "any": ["a", "b"]}, {"output": "a"}, 1),
        ({"type": "contains", "any": ["a", "b"]}, {"output": "c"}, 0),
        ({"type": "contains", "none": "secret", "ignore_case": True}, {"output": "SECRET"}, 0),
        ({"type": "contains", "none": "secret"}, {}, UNSCORED),
        ({"type": "regex", "pattern": r"\[\d+\]"}, {"output": "see [12]"}, 1),
        ({"type": "regex", "pattern": "(a+)+$"}, {"output": "a" * 100_000 + "!"}, 0),
        ({"type": "regex", "pattern": "^$"}, {"output": ""}, 1),
        ({"type": "regex", "pattern": "a"}, {}, UNSCORED),
        ({"type": "json"}, {"output": " [1] "}, 1),
        *[({"type": "json"}, {"output": bad}, 0) for bad in ("", "secret", "NaN", "[" * 100_000)],
        ({"type": "json"}, {}, UNSCORED),
        (SCHEMA, {"output": {"a": 1}}, 1),
        (SCHEMA, {"output": '{"a": 1, "secret": "secret"}'}, 0),
        (SCHEMA, {"output": '{"a": 1, "b": 1e999}'}, 0),
        (FORBID, {"tool_calls": [{"name": "get"}, {"name": "delete_secret"}]}, 0),
        (FORBID, {"tool_calls": [{"id": 1}, "delete_x"], "error": True}, 0),
        (FORBID, {"tool_calls": ["undelete_x"]}, 1),
        (FORBID, {"output": "hi"}, 1),
        (FORBID, {"tool_calls": 0}, 1),
        (FORBID, {"output": "hi", "tool_calls": 3}, UNSCORED),
        (FORBID, {"tool_calls": [{"id": 1}]}, UNSCORED),
        (FORBID, {"error": True}, UNSCORED),
        (REQUIRE, {"tool_calls": "get,search_docs"}, 1),
        (REQUIRE, {"output": "hi"}, 0),
    ],
)
def test_scores(settings, record, expected):
    assert score(settings, record) == expected


@given(
    st.sampled_from([r"\d+", r"\d*", r"a(\d)", r"a*b|a", r"\b(a|b)\b", r"b ?(.*)", "(.*)", "^a"]),
    st.text("ab12 \n€", max_size=20),
    st.sampled_from([0, 50, 10_000]),
)
def test_the_last_match_is_pythons_however_it_is_found(source, text, budget):
    found = [match for match in re.finditer(source, text, re.ASCII) if match[0]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(patterns, "_RESCAN_BYTES", budget)
        last = patterns.Pattern(source).last(text)
    assert last == (found[-1][found[-1].re.groups] if found else None)


_PIECES = r"a b ab ab : * ? {0} | ( ) (a|b) (.*) (?i) (?m) [(] [|] \( \Q \E \b \B ^ $".split()  # noqa: SIM905


def test_skipping_to_a_patterns_prefix_changes_no_match():
    draw, skipped = random.Random(0), 0
    for _ in range(3000):
        source = draw.choice(["", "ab", "a:b"]) + "".join(draw.choices(_PIECES, k=4))
        with suppress(ValueError):
            pattern = patterns.Pattern(source, ignore_case=draw.random() < 0.1)
            for _ in range(10):
                text = "".join(draw.choices(["ab", "a:b", *"abAB:(| \n€"], k=draw.randrange(8)))
                assert pattern.last(text) == pattern._last(text), (source, text)
                skipped += text.find(pattern._prefix) != 0
    assert skipped > 3000


def test_a_pattern_that_rescans_the_text_still_ends():
    assert patterns.Pattern("a*b|a").last("a" * 1_000_000) == "a"


def test_schema_patterns_cannot_hang():
    slow, text = "^(a+)+$", "a" * 5000 + "!"
    keys = {"patternProperties": {slow: {}}, "additionalProperties": False}
    for schema, output in (({"pattern": slow}, text), (keys, {text: 1})):
        assert score({"type": "json", "schema": schema}, {"output": json.dumps(output)}) == 0


@pytest.mark.parametrize(("leaf", "expected"), [("1", 1), ('"secret"', 0)])
def test_a_recursive_schema_cannot_hang(leaf, expected):
    tree = {"anyOf": [*[{"type": "array", "items": {"$ref": "#/$defs/tree"}}] * 3, {"const": 1}]}
    schema = {"$ref": "#/$defs/tree", "$defs": {"tree": tree}}
    deep = {"output": "[" * 60 + leaf + "]" * 60}
    assert score({"type": "json", "schema": schema}, deep) == expected


def test_a_schema_whose_references_end_says_which_rule_is_broken():
    parts = {"a": {"items": {"$ref": "#/$defs/b"}}, "b": {"type": "integer"}}
    rubric = Rubric({"it": {"type": "json", "schema": {"$ref": "#/$defs/a", "$defs": parts}}})
    assert rubric.score([Event(output='["x"]')])[0][0].reason.endswith("/type")


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("gone.json", "No such file"),
        ({"type": "objekt"}, "cannot be used"),
        ({"pattern": "(?=a)"}, "lookahead"),
    ],
)
def test_unusable_schemas(schema, cause, tmp_path):
    with pytest.raises(InputError, match=rf"rubric\.it: .*{cause}"):
        Rubric({"it": {"type": "json", "schema": schema}}, tmp_path)


def test_a_schema_file_counts_by_content_and_nothing_is_fetched(tmp_path):
    file, settings = tmp_path / "schema.json", {"type": "json", "schema": "schema.json"}
    fingerprints = set()
    for kind, expected in (("array", 1), ("object", 0)):
        file.write_text(json.dumps({"$ref": "#/$defs/it", "$defs": {"it": {"type": kind}}}))
        assert score(settings, {"output": "[]"}, tmp_path) == expected
        fingerprints.add(Rubric({"it": settings}, tmp_path).fingerprint)
    assert len(fingerprints) == 2
    with pytest.raises(InputError, match="must point within the schema"):
        Rubric({"it": {"type": "json", "schema": {"$ref": file.as_uri()}}})


PYTHON = {"type": "python", "function": "scorers:grade"}


@pytest.fixture
def scorer(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def write(source):
        (tmp_path / "scorers.py").write_bytes(source.encode())
        return tmp_path

    return write


def test_what_a_scorer_prints_is_not_among_the_results(scorer, capfd):
    source = "print('loaded')\ndef grade(event): print('called'); return 1"
    assert score(PYTHON, {"output": "a"}, scorer(source)) == 1
    assert tuple(capfd.readouterr()) == ("", "loaded\ncalled\n")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def grade(event): return event.output == event['reference']", 1),
        ("def grade(reference, output, scale=2): return len(output) / 6 / scale", 0.5),
        ("def grade(event): return 0.25, event.output", 0.25),
        ("def grade(event): return {'score': 0, 'reason': event.output}", 0),
        ("import numpy\ndef grade(event): return numpy.float32(0.5)", 0.5),
        ("def grade(event): raise KeyError(event.output)", UNSCORED),
        ("def grade(event): raise SystemExit", UNSCORED),
        *[
            (f"def grade(event): return {bad}", UNSCORED)
            for bad in ("None", "float('nan')", "1.5", "event.output")
        ],
    ],
)
def test_python_scorers(source, expected, scorer):
    assert score(PYTHON, {"output": "secret", "reference": "secret"}, scorer(source)) == expected


def test_a_python_scorer_is_not_called_without_an_answer_and_cannot_change_the_event(scorer):
    rubric = Rubric({"it": PYTHON}, scorer("def grade(e): e.attributes.clear(); return 1"))
    parser = EventParser({}, [])
    assert math.isnan(rubric.score([parser.parse({"error": True})])[0][0].value)
    event = parser.parse({"output": "a", "language": "de"})
    assert rubric.score([event])[0][0].value == 1
    assert event.attributes == {"language": "de"}


def test_a_python_scorer_counts_by_source(scorer):
    def fingerprint(source):
        return Rubric({"it": PYTHON}, scorer(source)).fingerprint

    source = "BEST = 1\ndef grade(event): return BEST\n"
    assert fingerprint(source) == fingerprint(source.replace("\n", "\r\n"))
    assert fingerprint(source) != fingerprint(source.replace("1", "0"))
    assert score(PYTHON, {"output": ""}, scorer(source.replace("1", "0"))) == 0


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "cannot import 'scorers:grade'.*grade"),
        ("def grade(", "SyntaxError"),
        ("async def grade(event): ...", "not async"),
        ("def grade(answer, gold): ...", "must take one event"),
    ],
)
def test_unusable_python_scorers(source, cause, scorer):
    with pytest.raises(InputError, match=cause):
        Rubric({"it": PYTHON}, scorer(source))


@pytest.mark.parametrize("repeats", [1, 20_000])
def test_an_earlier_match_lends_no_group_to_the_last(repeats):
    rubric = Rubric({"right": {"type": "match", "extract": r"maybe (\w+)|surely (\w+)"}})
    event = Event(output="maybe no, " * repeats + "surely yes", reference="yes")
    assert rubric.score([event])[0][0].value == 1
