import pyarrow
from pyarrow.parquet import write_table

from antimode import Config, FileEvents, score
from antimode.events.files.read import read_records
from antimode.events.mapping import EventParser


def test_binary_ids_stay_apart_and_short_floats_keep_their_digits(tmp_path):
    short = pyarrow.array([0.7, None], pyarrow.float32())
    nested = pyarrow.StructArray.from_arrays([short], ["b"])
    table = pyarrow.table({"id": [b"\xff" * 16, b"\xfe" * 16], "a": short, "scores": nested})
    write_table(table, path := tmp_path / "run.parquet")
    config = Config.parse({"rubric": {name: {"type": "provided"} for name in "ab"}})
    first, second = score(FileEvents(path), config)
    assert first.id != second.id
    assert (first.scores, second.scores) == ({"a": 0.7, "b": 0.7}, {"a": None, "b": None})


def test_durations_and_short_floats_at_any_depth(tmp_path):
    short = pyarrow.float32()
    columns = {
        "latency_ms": pyarrow.array([1_500_000_001], pyarrow.duration("ns")),
        "scores": pyarrow.array([[("a", 0.7)]], pyarrow.map_(pyarrow.string(), short)),
        "steps": pyarrow.array([[{"b": 0.7}]], pyarrow.list_(pyarrow.struct({"b": short}))),
        "vector": pyarrow.array([[0.7, None]], pyarrow.list_(short, 2)),
    }
    write_table(pyarrow.table(columns), path := tmp_path / "run.parquet")
    [(_, record)] = read_records(str(path))
    assert EventParser({}, ()).parse(record).latency_ms == 1500
    assert [record[name] for name in list(columns)[1:]] == [{"a": 0.7}, [{"b": 0.7}], [0.7, None]]
