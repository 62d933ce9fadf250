"""Records that are read and scored together come out as each would by itself."""

import json
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antimode import FileEvents, score
from antimode.config import Config
from antimode.errors import InputError
from antimode.events import columns
from antimode.events.content import read_input
from antimode.events.event import Event, ToolCall
from antimode.events.files.chunks import chunked
from antimode.events.values import Cell
from antimode.ingest.scoring import Scorer
from antimode.offline.files import DataHash

REPLY = {"choices": [{"message": {"role": "assistant", "content": "Answer: yes"}}], "model": "m"}
USUAL = {
    "id": ["a", "b", "7.0"],
    "time": [1.8e9, "2025-03-01T14:30:00Z"],
    "variant": ["v1", " v2"],
    "pair": ["p", "Why?"],
    "unit": ["u", "null"],
    "input": ["Why?", "Wofür?", [{"role": "user", "content": "Hi"}]],
    "output": ["Answer: yes", "Answer: no. Answer: yes!", "", REPLY],
    "reference": ["yes", " "],
    "tool_calls": [[{"name": "delete_all", "arguments": {}}], "search, find", 2],
    "attributes": [{"language": "de"}, {"language": "en", "Plan": 1}, {"plan": True}],
    "scores": [{"good": 3}, {"Good": 11.0}],
    "good": ["yes", 2.0],
    "language": ["fr", ""],
    "latency_ms": [5.5, 7],
    "latency_s": [2],
    "end_time": [1.8e9 + 1],
    "cost_usd": [0.01, "0,5"],
    "error": [False, "ok", "timeout"],
    "abandoned": [False, True],
    "shadow": [False, True],
    "model": ["m"],
    "rollout": [{"name": "r", "attempt": "1"}, "r"],
    "usage": [{"prompt_tokens": 9, "cached_tokens": 2}, {"prompt_tokens": 9, "cached_tokens": "x"}],
    "meta": [{"arm": {"name": "v3"}}, '{"arm": {"name": "v4"}}', {"Arm": 1, "ARM": 2}],
}
ODD = [None, True, 1, 1.0, "1", -1, math.nan, 2**70, "", "N/A", "x" * 300, "a\nb", "\ud800", [], {}]
ODD += [[1], {"a": 1}, Cell.meaning("1", 2.0), {"LANGUAGE": 1, "Language": 2}]
CONFIG = {
    "rubric": {
        "right": {"type": "match", "extract": r"Answer: (\w+)"},
        "good": {"type": "provided", "range": [1, 10]},
        "safe": {"type": "tools", "forbid": ["delete_*"], "gate": True},
        "terse": {"type": "regex", "pattern": "!", "negate": True, "when": {"language": "de"}},
    },
    "slices": ["language", "plan", "model", "input_chars>4"],
}
FIELDS = [{}, {"variant": "meta.arm.name", "input_tokens": "usage.prompt_tokens", "error": ""}]


def records(seed, count=300):
    draw = random.Random(seed)
    shapes = [draw.sample([*USUAL], draw.randint(1, len(USUAL))) for _ in range(1 + seed % 3)]
    odd = draw.choice([0, 0.002, 0.1])
    return [
        {
            key: draw.choice(ODD if draw.random() < odd else USUAL[key])
            for key in draw.choice(shapes)
        }
        if draw.random() >= odd / 10
        else draw.choice(ODD)
        for _ in range(count)
    ]


@pytest.mark.parametrize("seed", range(24))
def test_together_as_each_by_itself(seed):
    scorer, given = Scorer(Config.parse(CONFIG | {"fields": FIELDS[seed % 2]})), records(seed)
    for is_strict in (True, False):
        together = scorer.parse_all(given, dropped := None if is_strict else {})
        for row, record in enumerate(given):
            [alone] = scorer.parse_all([record], own := None if is_strict else {})
            assert repr(together[row]) == repr(alone)
            assert is_strict or dropped.get(row) == own.get(0)
    events = [event for event in together if isinstance(event, Event)]
    assert repr(scorer.score_all(events)) == repr([*map(scorer.score, events)])


@pytest.mark.parametrize("odd", ["de", *ODD], ids=range(len(ODD) + 1))
def test_attributes_with_the_same_keys_together_as_each_by_itself(odd):
    scorer = Scorer(Config.parse(CONFIG))
    groups = [{"user": v, "Language": v, "prompt": v, "text": v} for v in [*["en"] * 20, odd]]
    given = [{"attributes": group} for group in groups]
    assert repr(scorer.parse_all(given)) == repr([*map(scorer.parse, given)])


@pytest.mark.parametrize("read", columns._IS_TIDY)
@given(
    st.lists(st.floats() | st.floats(0, 1e11) | st.just(20250314.0), min_size=1, max_size=3)
    | st.lists(st.text() | st.sampled_from(["a-1", "7.0", " a", "NaN", "x" * 300]), min_size=1)
    | st.lists(st.sampled_from([*ODD, "a", 1.8e9]), min_size=1, max_size=2)
)
def test_a_column_that_passes_as_tidy_is_one_that_its_reader_would_not_change(read, column):
    if columns._IS_TIDY[read](column):
        assert repr([*map(read, column)]) == repr(column)


@pytest.mark.parametrize("odd", ["", "\ufeff{}", '{"output": "\\ud83d"}'])
@pytest.mark.parametrize(
    ("bad", "why"), [("{", "not valid JSON"), ('{"time": -1}', "field 'time'")]
)
def test_a_long_file_is_scored_up_to_its_first_bad_line(tmp_path, odd, bad, why):
    lines = [json.dumps({"id": number, "output": "x" * 500}) for number in range(1500)]
    lines[700], lines[1200], lines[1201] = odd, bad, "[]"
    (path := tmp_path / "events.jsonl").write_text("\n".join(lines), "utf-8")
    found = []
    with pytest.raises(InputError, match=f"events.jsonl, line 1201: {why}"):
        found.extend(event.id for event in score(FileEvents(path), Config.parse(CONFIG)))
    assert [*filter(None, found)] == [str(number) for number in range(1200) if number != 700]


def test_a_generator_may_change_what_it_has_yielded():
    def events():
        record = {"scores": {}}
        for number in (1, 2, 3):
            record["id"] = record["scores"]["good"] = number
            yield record

    found = [(event.id, event.scores["good"]) for event in score(events(), Config.parse(CONFIG))]
    assert found == [("1", 1), ("2", 2), ("3", 3)]


def test_a_slow_source_is_not_waited_for(monkeypatch):
    monkeypatch.setattr("antimode.events.files.chunks._LONGEST_WAIT", -1)
    assert [*chunked("ab")] == [["a"], ["b"]]


def test_the_data_hash_takes_any_arguments_of_a_tool():
    hashes = set()
    for arguments in (1, 2**70, 2**70 + 1, "\ud800", object):
        (data_hash := DataHash()).add([Event(tool_calls=[ToolCall("a", arguments)])])
        hashes.add(str(data_hash))
    assert len(hashes) == 5


def test_a_plain_chat_reads_as_one_whose_messages_have_more_keys():
    texts = {"system": "", "user": " Wofür?\n", "assistant": "\ud800", "tool": '{"choices": []}'}
    chat = [{"role": role, "content": text} for role, text in texts.items()]
    assert read_input(chat) == read_input([message | {"name": "n"} for message in chat])
