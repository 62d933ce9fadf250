import pyarrow
from pyarrow.parquet import write_table

from antimode import Config, FileEvents, score


def test_binary_ids_stay_apart_and_short_floats_keep_their_digits(tmp_path):
    short = pyarrow.array([0.7, None], pyarrow.float32())
    nested = pyarrow.StructArray.from_arrays([short], ["b"])
    table = pyarrow.table({"id": [b"\xff" * 16, b"\xfe" * 16], "a": short, "scores": nested})
    write_table(table, path := tmp_path / "run.parquet")
    config = Config.parse({"rubric": {name: {"type": "provided"} for name in "ab"}})
    first, second = score(FileEvents(path), config)
    assert first.id != second.id
    assert (first.scores, second.scores) == ({"a": 0.7, "b": 0.7}, {"a": None, "b": None})
