import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antimode.errors import InputError
from antimode.events.event import Event, ToolCall
from antimode.events.files.read import read_records
from antimode.events.mapping import EventParser

RECORDS = [
    {"id": 1, "latency_s": 4.292, "helpful": 0.5, "output": "1,5"},
    {"id": 2, "latency_s": 1200.25, "helpful": None, "output": "café;\nyes"},
]
EVENTS = [
    Event(id="1", latency_ms=4292, scores={"helpful": 0.5}, output="1,5"),
    Event(id="2", latency_ms=1200250, output="café;\nyes"),
]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
HEADER = "id,latency_s,helpful,output\n"
ROWS = '1,4.292,0.5,"1,5"\n2,1200.25,,"café;\nyes"\n'
FORMS = {
    "lines.jsonl": LINES,
    "gaps.jsonl": "\ufeff\n" + LINES.replace("\n", "\r\n\r\n"),
    "lines.json": LINES,
    "array.json": json.dumps(RECORDS, indent=2),
    "array.jsonl": json.dumps(RECORDS),
    "series.log": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "clean.csv": HEADER + ROWS,
    "unnamed.txt": HEADER + ROWS,
    "bom.CSV": "\ufeffID, Latency S ,Helpful,Output\n" + ROWS,
    "title.csv": "Nightly run,,,\nExported:,today\n\n" + HEADER + ",,,\n" + ROWS + "\n",
    "index.csv": "," + HEADER + '0,1,4.292,0.5,"1,5"\n1,2,1200.25,,"café;\nyes"\n',
    "joined.csv": HEADER + ROWS.replace("\n2", f"\n{HEADER}2"),
    "german.csv": 'id;latency_s;helpful;output\n1;4,292;0,5;1,5\n2;1.200,25;;"café;\nyes"\n',
    "hint.csv": 'sep=|\nid|latency_s|helpful|output\n1|4.292|0.5|1,5\n2|1,200.25||"café;\nyes"\n',
    "tabs.tsv": 'id\tlatency_s\thelpful\toutput\n1\t4.292\t0.5\t1,5\n2\t1200.25\t\t"café;\nyes"\n',
}


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save


def events(path, format=None):
    parser = EventParser({}, ["helpful"])
    return [parser.parse(record) for _, record in read_records(path, format)]


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_events(name, save, monkeypatch):
    data = FORMS[name].encode()
    assert events(save(name, data)) == EVENTS
    assert events(save(f"{name}.gz", gzip.compress(data))) == EVENTS
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert events("-") == EVENTS


def test_format_overrides_the_extension(save):
    assert events(save("rows.json", HEADER + ROWS), "csv") == EVENTS
    with pytest.raises(InputError, match="did you mean 'jsonl'"):
        events("rows.json", "jsonll")


@pytest.mark.parametrize(
    ("name", "lines"), [("gaps.jsonl", [2, 4]), ("array.json", [2, 8]), ("title.csv", [6, 7])]
)
def test_places(name, lines, save):
    places = [place for place, _ in read_records(save(name, FORMS[name]))]
    assert places == [f"{name}, line {line}" for line in lines]


def test_cells_may_hold_json_or_long_text_and_an_empty_one_is_absent(save):
    text = io.StringIO()
    chat = '[{"role": "assistant", "content": "Hi"}]'
    csv.writer(text).writerows(
        [
            ["output", "tool_calls", "attributes", "context"],
            ['{"a":  1}', '[{"name": "x"}]', '{"language": "de"}', '["a", "b"]'],
            [chat, "", "", "x" * 500_000],
            ["", "a,b", "", ""],
        ]
    )
    assert events(save("cells.csv", text.getvalue())) == [
        Event(
            output='{"a":  1}',
            tool_calls=[ToolCall("x")],
            attributes={"language": "de"},
            context=["a", "b"],
        ),
        Event(output="Hi", context=["x" * 500_000]),
        Event(tool_calls=[ToolCall("a"), ToolCall("b")]),
    ]


def test_one_column(save):
    found = events(save("one.csv", 'output\na; b\n"c, d"\ne\n'))
    assert [event.output for event in found] == ["a; b", "c, d", "e"]


def test_numbers_that_resemble_serial_dates_are_still_numbers(save):
    found = events(save("slow.csv", "id;latency_ms;output\n45001;45730,5;45002\n"))
    assert found == [Event(id="45001", latency_ms=45730.5, output="45002")]


BAD = {
    "syntax.jsonl": (LINES + '{"output": secret}\n', "syntax.jsonl, line 3: not valid JSON"),
    "scalar.jsonl": (LINES + "3\n", "line 3: an event must be a JSON object"),
    "large.jsonl": (LINES + json.dumps({"output": "x" * 2**21}), "line 3: .*larger than 1 MiB"),
    "large.json": (json.dumps([{"output": "x" * 2**21}]), "line 1: .*larger than 1 MiB"),
    "cut.json": ('[\n{"id": 1},\n{"id": "secret', "line 3: .*never closed"),
    "cut.jsonl.gz": (gzip.compress(LINES.encode())[:-12], "cut short"),
    "wide.jsonl": (LINES.encode("utf-16"), "line 1: the text is not UTF-8"),
    "latin.csv": ((HEADER + ROWS).encode("latin-1"), "line 3: the text is not UTF-8"),
    "extra.csv": (HEADER + ROWS + "3,1,1,a,secret\n", "line 5: 5 cells, but the header"),
    "short.csv": (HEADER + ROWS + "3,1\n", "line 5: 2 cells, but the header"),
    "quote.csv": (HEADER + '1,1,1,"secret\n2,1,1,b\n', "line 2: a quote is never closed"),
    "twice.csv": ("id,output,output\n1,a,b\n", "line 1: two columns are named 'output'"),
    "headless.csv": (ROWS, "line 1: expected a header"),
    "total.csv": (HEADER + ROWS + "Total,1204.5,,\n", "line 5: the last row is a summary"),
    "serial.csv": ("id,time\n1,45730.41\n", "field 'time': .*count of days"),
    "either.csv": ("id;latency_ms\n1;1,234\n", "field 'latency_ms': .*decimals or thousands"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_names_the_place_and_the_cause(name, save):
    content, message = BAD[name]
    with pytest.raises(InputError, match=message) as raised:
        events(save(name, content))
    assert "secret" not in str(raised.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: No such file"):
        events(str(tmp_path / "gone.csv"))


@pytest.mark.parametrize(
    "content",
    [LINES * 20_000, json.dumps(RECORDS * 20_000), HEADER + ROWS * 40_000],
    ids=["jsonl", "json", "csv"],
)
def test_files_are_streamed_with_progress(content, save):
    progress = []
    records = read_records(save("long", content), on_bytes=progress.append)
    next(records)
    assert 0 < progress[-1] < len(content) / 2
    assert sum(1 for _ in records) >= 39_999
    assert progress[-1] == len(content.encode())


cells = st.text('ab ,;\t|"\n', min_size=1, max_size=8).map(lambda text: f"x{text}")


@given(
    st.lists(st.lists(cells, min_size=3, max_size=3), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
)
def test_whatever_a_csv_writer_saves_is_read_back(tmp_path_factory, rows, separator):
    file = tmp_path_factory.getbasetemp() / "written.csv"
    with file.open("w", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows([["id", "input", "output"], *rows])
    assert [list(record.values()) for _, record in read_records(str(file))] == rows
