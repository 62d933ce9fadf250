import json

import numpy as np
import pytest
from ruamel.yaml import YAML

import antimode
from antimode import Config, InputError
from antimode.monitor.discovery.phrases import phrases_of
from antimode.topics.topic import members, save_topic
from benchmarks.topics import RUBRIC, events_of, questions, trial
from tests.servers.antimode import run_cli

CONFIG = Config.parse(RUBRIC)
MODEL = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture
def clinc(datasets):
    return questions()


def asked(seed=0, count=1500):
    """Texts, and which of them are about travel."""
    rng = np.random.default_rng(seed)
    things = "luggage flight passport invoice password recipe playlist weather timer salary tyres"
    chosen = rng.integers(11, size=count)
    openings = rng.choice(["help with my", "what about the", "I lost our"], count)
    texts = [f"{o} {things.split()[t]}" for o, t in zip(openings, chosen, strict=True)]
    return np.array(texts), chosen < 3


@pytest.mark.parametrize("broken", [["travel"], ["small_talk"], ["banking", "kitchen_and_dining"]])
def test_failing_domains_are_found_from_the_text_alone(clinc, broken):
    texts, domain, _ = clinc
    result, precision, recall = trial(texts, np.isin(domain, broken), 0, CONFIG)
    assert min(precision, recall) >= 0.8
    assert not any("input has" in found.rule for found in result.slices)
    assert result.unexplained + sum(found.explains for found in result.slices) == pytest.approx(1)


def test_text_without_spaces_has_topics_and_phrases(clinc):
    texts, domain, _ = clinc
    signs = {ord(c): 0x4E00 + ord(c) for c in "abcdefghijklmnopqrstuvwxyz"} | {ord(" "): None}
    texts = np.array([text.translate(signs) for text in texts])
    result, precision, recall = trial(texts, domain == "credit_cards", 0, CONFIG)
    assert min(precision, recall) >= 0.8
    assert "card".translate(signs) in "".join(result.slices[0].phrases)


def test_a_real_model_finds_a_domain_in_few_requests_and_its_topic_is_a_slice(clinc, tmp_path):
    pytest.importorskip("onnxruntime")
    texts, domain, _ = (column[::6] for column in clinc)
    config = Config.parse(RUBRIC | {"discovery": {"embeddings": MODEL}})
    result, precision, recall = trial(texts, domain == "auto_and_commute", 0, config)
    assert min(precision, recall) >= 0.7
    save_topic("cars", result.slices[0].topic, tmp_path)
    adopted = Config.parse(RUBRIC | {"slices": ["topic:cars"]}, tmp_path)
    events = [{"input": text, "good": 1} for text in ("my truck needs petrol", "bake a cake")]
    rows = antimode.profile(events, adopted).rows
    assert [row.n for row in rows if (row.slice, row.metric) == ("topic:cars", "good")] == [1]


def test_a_folder_that_is_no_model_is_named(tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / "model").mkdir()
    config = Config.parse(RUBRIC | {"discovery": {"embeddings": "model"}}, tmp_path)
    with pytest.raises(InputError, match=r"discovery.embeddings: 'model'.*tokenizer.json"):
        antimode.discover(events_of(*asked(), 0)[0], config)


def test_conversations_that_fail_for_no_reason_are_no_topic():
    """Each repeats its own words, which a split by event would take for a cause."""
    alarms = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        words = ["".join(rng.choice(list("abcdefgh"), 6)) for _ in range(100)]
        events = [
            {"unit": f"{seed}{word}", "input": f"tell me about {word}", "good": good}
            for word, good in zip(words, (rng.random(100) > 0.25).tolist(), strict=True)
        ]
        alarms += antimode.discover(events * 6, CONFIG).found
    assert alarms <= 1


def test_a_logged_attribute_comes_before_a_topic_and_a_symptom_after_it():
    texts, travel = asked()
    events, low = events_of(texts, travel, 0)
    for event, desk, bad in zip(events, travel, low, strict=True):
        event |= {"desk": "travel" if desk else "other", "output": "no" if bad else "Here it is."}

    def found(*ignore):
        slices = antimode.discover(events, CONFIG, ignore=ignore).slices
        return [(s.rule.partition(":")[0], s.symptom) for s in slices]

    symptom = ("output_chars<=2", True), ("output_chars=2", True)
    assert found()[0] == ("desk=travel", False)
    assert found("desk")[0] == ("topic", False)
    assert found("desk")[-1] in symptom
    assert found("desk", "input", "input_chars")[0] in symptom
    with pytest.raises(InputError, match="did you mean 'desk'"):
        found("desks")


def test_a_phrase_of_four_units_is_never_shown():
    texts = ["ask about zebulon"] * 40 + ["ask about flights"] * 5
    units = [*[1, 2, 3, 4] * 10, 5, 6, 7, 8, 9]
    phrases = phrases_of(texts, units, ["ask about cooking"] * 100)
    assert phrases == ["flights"]


def test_a_long_template_around_the_question_does_not_hide_it():
    texts, travel = asked()
    texts = np.array([f"{'You are a helpful assistant. ' * 80}{text}" for text in texts])
    result, precision, recall = trial(texts, travel, 0, CONFIG)
    assert min(precision, recall) > 0.95
    assert "assistant" not in result.model_dump_json()


def test_more_rows_than_are_learned_from_still_give_the_topic():
    _, precision, recall = trial(*asked(count=12_000), 0, CONFIG)
    assert min(precision, recall) > 0.95


def test_a_saved_topic_is_a_slice_of_new_traffic(tmp_path):
    (tmp_path / "antimode.yaml").write_text(json.dumps(RUBRIC))
    (tmp_path / "run.json").write_text(json.dumps(events_of(*asked(), 0)[0]))
    result = json.loads(run_cli("discover", "run.json", "--save", "--json", cwd=tmp_path).stdout)
    assert "weights" not in json.dumps(result)
    adopted = Config.parse(RUBRIC | YAML(typ="safe").load(result["configuration"]), tmp_path)
    texts, travel = asked(seed=1)
    rows = antimode.profile(events_of(texts, travel, 1)[0], adopted).rows
    assert sum(r.n for r in rows if r.slice != "all" and r.metric == "good") == travel.sum()


def test_a_topic_is_not_saved_over_another_and_holds_no_empty_text(tmp_path):
    first, second = (
        antimode.discover(events_of(*asked(), seed)[0], CONFIG).slices[0].topic for seed in (0, 1)
    )
    save_topic("travel", first, tmp_path)
    with pytest.raises(InputError, match="another topic"):
        save_topic("travel", second, tmp_path)
    assert not members([first], ["", " ", "\ud800"], CONFIG.encoder).any()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent", "", "discover --save"),
        ("../t", "", "topic:NAME"),
        ("t", "\x80\x04pickled", "not a topic"),
        ("t", '{"thresholds": [0], "columns": [1, 2], "weights": [[1]]}', "a weight a column"),
    ],
)
def test_a_bad_topic_is_refused_with_the_configuration(tmp_path, name, content, cause):
    (tmp_path / "topics").mkdir()
    (tmp_path / "topics/t.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        Config.parse(RUBRIC | {"slices": [f"topic:{name}"]}, tmp_path)


def test_a_files_topics_come_from_redacted_text(tmp_path):
    (tmp_path / "privacy.py").write_text("def redact(text): return text.replace('passport', '#')")
    config = Config.parse(RUBRIC | {"examples": {"redact": "privacy:redact"}}, tmp_path)
    result = antimode.discover(events_of(*asked(), 0)[0], config)
    assert {phrase for found in result.slices for phrase in found.phrases} == {"luggage", "flight"}
