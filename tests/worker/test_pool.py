import json
from contextlib import closing

import msgspec

from antimode import Config
from antimode.backends.log import Cursor, Fetch, Record
from antimode.worker.pool import Pool
from antimode.worker.scoring import Scoring

CONFIG = {
    "fields": {"output": "reply.text"},
    "slices": ["language"],
    "examples": {"keep": "7d"},
    "prices": {"judge": {"input": 1, "output": 2}},
    "rubric": {
        "digits": {"type": "regex", "pattern": "[05]", "when": {"language": "en"}},
        "shape": {"type": "json", "schema": {"type": "integer"}},
        "tone": {
            "type": "judge",
            "url": "http://127.0.0.1:9",
            "model": "judge",
            "question": "Kind?",
            "evidence": ["output"],
        },
    },
}


def scored(scoring, records):
    events, dead, questions = [], [], []
    while records:
        for portion in scoring.score(Fetch(0, "log", records, Cursor(0), Cursor(0)), 1):
            records = records[portion.done :]
            events += zip(portion.offsets, portion.events, strict=True)
            dead += portion.dead_letters
            questions += portion.questions
    for _, event in events:
        event.features = b""  # Each process learns for itself which values are safe to keep.
    return msgspec.msgpack.encode(events), dead, questions


def test_other_processes_score_as_this_one_does():
    config = Config.parse(CONFIG)
    events = [
        {"id": n, "input": "?", "reply": {"text": str(n)}, "language": "en"} for n in range(99)
    ]
    values = [b"{not json", *(json.dumps(event).encode() for event in events)]
    records = [Record(offset, 1.7e9, value) for offset, value in enumerate(values)]
    expected = scored(Scoring(config), records)
    assert (len(expected[1]), len(expected[2])) == (1, 99)
    with closing(Pool(config, 2)) as pool:
        assert scored(pool, records) == expected


def test_the_last_good_schema_still_scores_while_its_file_is_broken(tmp_path):
    (schema := tmp_path / "answer.json").write_text('{"type": "integer"}')
    config = Config.parse({"rubric": {"fits": {"type": "json", "schema": schema.name}}}, tmp_path)
    records = [Record(n, 1.7e9, b'{"id": %d, "output": "7"}' % n) for n in range(3)]
    schema.write_text("{half written")
    with closing(Pool(config, 1)) as pool:
        assert scored(pool, records) == scored(Scoring(config), records)
