import json

import numpy as np
import pytest
from ruamel.yaml import YAML

import antimode
from antimode import Config, InputError
from benchmarks.drift import attribute_events, mixed
from tests.servers.antimode import run_cli

RUBRIC = {"rubric": {"faithful": {"type": "provided"}}}
CONFIG = Config.parse(RUBRIC)


def planted(bad, good, n=2000):
    """A tenth of the events are `bad`, and collapse."""
    rng = np.random.default_rng(0)
    low = rng.random(n) < 0.1
    scores = mixed(rng, low)
    return [{"faithful": s, **(bad if b else good)(rng)} for s, b in zip(scores, low, strict=True)]


def text(*words):
    return lambda rng: {"input": " ".join([*rng.choice(words, 1), "." * rng.integers(30)])}


FEATURES = {
    "context_chars>3000": (
        lambda rng: {"context": "x" * rng.integers(3001, 9000)},
        lambda rng: {"context": "x" * rng.integers(3000)},
    ),
    "script=cjk": (text("返金はどこ", "请退款", "注文の確認"), text("why", "how", "что")),
    "input has refund": (text("my refund", "a Refund?"), text("my parcel", "an order?")),
    "tools has search": (
        lambda rng: {"tool_calls": [{"name": "fetch"}, {"name": "search"}]},
        lambda rng: {"tool_calls": [{"name": "fetch"}]},
    ),
    "hour>21": (
        lambda rng: {"time": 1_700_006_400 + 3600 * rng.uniform(22, 24)},
        lambda rng: {"time": 1_700_006_400 + 3600 * rng.uniform(0, 22)},
    ),
    "document is absent": (lambda rng: {}, lambda rng: {"document": f"d{rng.integers(500)}"}),
    'tenant="AT&T"': (lambda rng: {"tenant": "AT&T"}, lambda rng: {"tenant": rng.integers(9)}),
}


@pytest.mark.parametrize("rule", FEATURES)
def test_each_kind_of_feature_is_found_and_works_when_pasted(rule):
    events = planted(*FEATURES[rule])
    result = antimode.discover(events, CONFIG)
    assert [found.rule for found in result.slices] == [rule]
    assert result.unexplained == 0
    adopted = Config.parse(RUBRIC | YAML(typ="safe").load(result.configuration))
    rows = antimode.profile(events, adopted).rows
    [row] = [row for row in rows if (row.slice, row.metric) == (rule, "faithful")]
    assert row.n == sum(event["faithful"] < result.threshold for event in events)


def test_two_causes_are_two_rules_and_the_rest_stays_unexplained():
    rng = np.random.default_rng(0)
    tenant, language = rng.integers(10, size=(2, 6000))
    scores = mixed(rng, (tenant == 3) | (language == 7) | (rng.random(6000) < 0.06))
    events = [
        {"faithful": s, "tenant": f"t{t}", "language": f"l{g}"}
        for s, t, g in zip(scores, tenant, language, strict=True)
    ]
    result = antimode.discover(events, CONFIG)
    assert {found.rule for found in result.slices} == {"tenant=t3", "language=l7"}
    assert result.unexplained == pytest.approx(0.81 * 0.06 / (0.19 + 0.81 * 0.06), abs=0.04)
    assert result.unexplained + sum(found.explains for found in result.slices) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(5))
def test_a_few_bad_conversations_are_not_a_slice(seed):
    rng = np.random.default_rng(seed)
    events = [
        {"unit": unit, "faithful": score} | {f"a{i}": f"v{v}" for i, v in enumerate(traits)}
        for unit, traits in enumerate(rng.integers(4, size=(80, 10)))
        for score in mixed(rng, np.full(25, rng.random() < 0.25))
    ]
    assert not antimode.discover(events, CONFIG).found


def test_the_high_mode_is_the_bad_one_for_latency():
    rng = np.random.default_rng(0)
    regions = rng.choice(["eu", "us", "ap"], 900)
    events = [{"region": r, "latency_ms": rng.lognormal(6 + 2 * (r == "ap"), 0.3)} for r in regions]
    assert antimode.discover(events, CONFIG, metric="latency_ms").slices[0].rule == "region=ap"


@pytest.mark.parametrize(
    ("events", "cause"),
    [([{"faithful": 0.1}] * 9, "Too few"), ([{"faithful": 1, "a": 1}] * 500, "no low mode")],
)
def test_nothing_to_search_is_a_result(events, cause):
    result = antimode.discover(events, CONFIG)
    assert (result.found, result.slices) == (False, [])
    assert cause in result.summary


@pytest.mark.parametrize("options", [{"metric": "faithfull"}, {"variant": "defualt"}])
def test_an_unknown_name_suggests_the_near_one(options):
    with pytest.raises(InputError, match="did you mean"):
        antimode.discover([{"faithful": 1}], CONFIG, **options)


def test_the_commands_on_a_file(tmp_path):
    (tmp_path / "antimode.yaml").write_text(json.dumps(RUBRIC))
    events = attribute_events(0, 4000, 5, planted=True)
    (tmp_path / "run.json").write_text(json.dumps(events))
    (tmp_path / "good.json").write_text(json.dumps([e for e in events if e["faithful"] > 0.5]))
    found = run_cli("discover", "run.json", "--metric", "faithful", cwd=tmp_path)
    assert found.stdout.endswith('slices:\n  - "tenant=acme & language=de"\n')
    gate = run_cli("profile", "run.json", "--fail-on", "bimodal", cwd=tmp_path)
    assert gate.returncode == 1
    assert "two populations" in gate.stdout.splitlines()[0]
    assert run_cli("profile", "good.json", "--fail-on", "bimodal", cwd=tmp_path).returncode == 0


def test_a_column_named_like_a_criterion_is_no_feature():
    right = {"output": "yes", "reference": "yes", "correct": 1, "task": "sums"}
    wrong = {"output": "nah", "reference": "yes", "correct": 0, "task": "primes"}
    events = [right, right, right, wrong, wrong, wrong, right | {"task": "primes"}] * 100
    config = Config.parse({"rubric": {"correct": {"type": "match"}}})
    assert [found.rule for found in antimode.discover(events, config).slices] == ["task=primes"]
