import pytest

from antimode import InputError, load_config

RUBRIC = "rubric:\n  correct: {type: provided, range: [1, 10]}\n"


def load(tmp_path, text):
    (path := tmp_path / "antimode.yaml").write_bytes(
        text.encode() if isinstance(text, str) else text
    )
    return load_config(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RUBRIC + "gaurd: {}", "unknown key 'gaurd'; did you mean 'guard'"),
        (RUBRIC + "guard: {alpah: 0.1}", "guard: unknown key 'alpah'; did you mean 'alpha'"),
        (RUBRIC + "guard: {lateness: soon}", "guard.lateness: 'soon' is not a duration"),
        (
            RUBRIC + "guard: {tolerances: {corect: 1}}",
            "unknown metric 'corect'; did you mean 'correct'",
        ),
        (RUBRIC + "guard: {tolerances: {cost: 0.002}}", "tolerances.cost: write a percentage"),
        (RUBRIC + "guard: {tolerances: {errors: 2}}", "tolerances.errors: 2.0 is more than"),
        (RUBRIC + "guard: {tolerances: {errors: -1}}", "tolerances.errors: expected a number"),
        (RUBRIC + "  correct: {type: json}", 'line 3: found duplicate key "correct"'),
        ("rubric:\n  a: {type: mach}", "rubric.a: unknown type 'mach'; did you mean 'match'"),
        (RUBRIC + "name: My app", "name: expected letters and digits"),
        (
            RUBRIC + "hooks: [{type: command, command: [x], name: on call}]",
            "name: expected up to 64 letters",
        ),
        ("name: x", "rubric: this is needed"),
        ("", "expected keys and values"),
        ("rubric: [", "line 1: "),
        (b"name: \xe9", "save it as UTF-8"),
    ],
)
def test_an_error_names_its_file_and_place(tmp_path, text, message):
    with pytest.raises(InputError) as error:
        load(tmp_path, text)
    assert str(error.value).startswith(str(tmp_path / "antimode.yaml"))
    assert message in str(error.value)


def test_defaults_and_the_units_of_tolerances(tmp_path):
    def tolerances(text):
        return {rule.metric: rule.tolerance for rule in load(tmp_path, RUBRIC + text).plan.rules}

    defaults = {"correct": 0.03, "correct.low": 0.03, "correct.missing": 0.02, "latency_p95": 0.2}
    assert tolerances("guard:\nslices:") == defaults | {
        "latency_p50": 0.2,
        "latency_p99": 0.5,
        "cost": 0.2,
        "escalation": 0.02,
        "errors": 0.01,
    }
    found = tolerances("guard: {tolerances: {correct: 0.9, errors: 5%, cost: null}}")
    assert (found["correct"], found["errors"], "cost" in found) == (0.1, 0.05, False)
    assert tolerances('guard: {tolerances: {errors: "0.04"}}')["errors"] == 0.04
