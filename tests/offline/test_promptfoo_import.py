"""`benchmarks/promptfoo_agreement.py` holds the importer to the real promptfoo."""

import json

import pytest
from typer.testing import CliRunner

from antimode import InputError, load_config, score
from antimode.cli import app
from antimode.offline.promptfoo_import import import_promptfoo


@pytest.fixture
def imported(tmp_path):
    def run(given):
        (source := tmp_path / "promptfooconfig.yaml").write_text(json.dumps(given))
        result = import_promptfoo(source)
        (tmp_path / "antimode.yaml").write_text(result.text)
        return load_config(tmp_path / "antimode.yaml"), result.left

    return run


@pytest.mark.parametrize("prefix", ["", "not-"])
@pytest.mark.parametrize(
    ("kind", "value", "passing", "failing"),
    [
        ("contains", "a, b", "xa, by", "a b"),
        ("contains", 0, "10", "1"),
        ("icontains", "Paris", "PARIS", "Rome"),
        ("contains-all", 'a, "b,c"', "b,c a", "a b c"),
        ("icontains-any", ["a", 7], "A", "b"),
        ("equals", "a.b", "a.b", "a.b\n"),
        ("equals", {"a": [1]}, '{ "a": [1] }', '{"a": [1], "b": 2}'),
        ("equals", "{{ expected }}", "yes", "yes "),
        ("icontains", "{{expected}}", "YES!", "no"),
        ("starts-with", "(a", "(ab", "x\n(a"),
        ("regex", r"^a\sb.$", "a\u00a0bc", "a b\r"),
        ("regex", r"^[[\s]\u00e9", "[\u00e9", "x\u00e9"),
        ("is-json", None, "null", "```json\n{}\n```"),
        ("is-json", "required: [a]", '{"a": 1}', "{}"),
    ],
)
def test_an_assertion_scores_as_it_does_in_promptfoo(
    imported, prefix, kind, value, passing, failing
):
    assertion = {"type": prefix + kind, "value": value, "metric": "m"}
    config, left = imported({"defaultTest": {"assert": [assertion]}})
    events = [{"output": text, "vars": {"expected": "yes"}} for text in (passing, failing, None)]
    expected = [0, 1, None] if prefix else [1, 0, None]
    assert ([event.scores["m"] for event in score(events, config)], left) == (expected, [])


@pytest.mark.parametrize(
    ("assertion", "why"),
    [
        ({"type": "llm-rubric", "value": "kind"}, "`judge`"),
        ({"type": "javascript", "value": "true"}, "`python`"),
        ({"type": "latency", "threshold": 5}, "guard.tolerances"),
        ({"type": "similar", "value": "a"}, "no built-in"),
        ({"type": "regex", "value": "a(?=b)"}, "RE2"),
        ({"type": "regex", "value": r"\Aa"}, "RE2"),
        ({"type": "regex", "value": "a("}, "RE2"),
        ({"type": "contains", "value": "Dear {{name}}"}, "template"),
        ({"type": "contains", "value": "file://a.py"}, "from a file"),
        ({"type": "contains", "value": "a", "transform": "output.x"}, "transforms"),
        ({"type": "is-json", "value": {"format": "email"}}, "`format`"),
        ({"type": "is-json", "value": "file://absent.json"}, "cannot be read"),
    ],
)
def test_one_that_cannot_be_carried_is_named(imported, assertion, why):
    config, (line,) = imported({"defaultTest": {"assert": [{"type": "is-json"}, assertion]}})
    assert list(config.rubric) == ["is-json"]
    assert line.startswith(f"defaultTest.assert[1] ({assertion['type']}): ")
    assert why in line


def test_assertions_of_some_tests_apply_by_a_label_and_never_by_the_prompt(imported, tmp_path):
    shared, cites = {"$ref": "#/assertionTemplates/json"}, {"type": "contains", "value": "[1]"}
    alone = {"type": "assert-set", "assert": [{"type": "equals", "value": "4"}]}
    tests = [
        {"vars": {"question": "Why", "topic": "law"}, "assert": [shared, cites, alone]},
        {"vars": {"question": "How", "topic": "law"}, "assert": [shared, cites]},
        {"vars": {"question": "Who", "topic": "art"}, "assert": [shared]},
    ]
    (tmp_path / "tests.yaml").write_text(json.dumps(tests))
    given = {"assertionTemplates": {"json": {"type": "is-json"}}, "tests": "file://tests.yaml"}
    config, (line,) = imported(given)
    conditions = {name: settings.when for name, settings in config.rubric.items()}
    assert conditions == {"is-json": {}, "contains": {"topic": ["law"]}}
    assert line.startswith("tests[0].assert[2].assert[0] (equals): it is for some tests only")

    config, left = imported(given | {"tests": [*tests, "file://more.csv"]})
    assert (list(config.rubric), "more.csv" in left[0], len(left)) == (["success"], True, 7)


@pytest.mark.parametrize("given", [{"rubric": {}}, {"tests": [7]}, {"defaultTest": {"assert": 7}}])
def test_another_kind_of_file_is_refused(imported, given):
    with pytest.raises(InputError, match="promptfoo"):
        imported(given)


def test_the_command_says_what_became_of_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kinds = [{"type": "contains", "value": v} for v in "ab"] + [{"type": "python"}]
    (tmp_path / "p.yaml").write_text(json.dumps({"tests": [{"assert": kinds}]}))
    said = CliRunner().invoke(app, ["init", "--from", "p.yaml"], catch_exceptions=False).stdout
    assert "Carried over as contains_2: tests[0].assert[1]" in said
    assert "Not carried over: tests[0].assert[2] (python)" in said
    assert "#   tests[0].assert[2] (python)" in (tmp_path / "antimode.yaml").read_text()
