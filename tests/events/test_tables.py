"""CSV's cells, spreadsheets and Parquet."""

import csv
import gzip
import io
import json
import sys
import zipfile
from datetime import UTC, datetime
from decimal import Decimal

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from antimode import Config, FileEvents, InputError, compare, profile
from antimode.cli import app
from antimode.events.event import Event, ToolCall
from antimode.events.files.csv_file import read_csv
from antimode.events.files.read import read_records
from antimode.events.mapping import EventParser

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
MATCH = {"rubric": {"same": {"type": "match"}}}


def of_csv(text):
    return [EventParser({}, []).parse(row) for _, row in read_csv(io.BytesIO(text.encode()))]


def as_csv(*rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def events(path):
    return [EventParser({}, ["good"]).parse(record) for _, record in read_records(str(path))]


@given(
    st.lists(st.text(min_size=1, max_size=9), min_size=1, max_size=4),
    st.sampled_from([", ", "\n "]),
)
def test_a_list_as_pandas_or_numpy_prints_it(passages, between):
    cell = f"[{between.join(map(repr, passages))}]"
    assert of_csv(as_csv(["id", "context"], ["1", cell]))[0].context == passages


def test_printed_objects_are_read_and_nothing_is_run():
    calls, code = "[{'name': 'drop', 'arguments': {'all': True}}]", "['a', exit(1)]"
    (event,) = of_csv(as_csv(["tool_calls", "context", "output"], [calls, code, "['a', 'b']"]))
    assert event.tool_calls == [ToolCall("drop", {"all": True})]
    assert (event.context, event.output) == ([code], "['a', 'b']")


@pytest.mark.parametrize(
    ("cells", "outputs"),
    [
        (['"yes"'], ["yes"]),
        (['"caf\\u00e9\\n"', '""', "null", "7", '{"a": 1}'], ["café\n", "", None, "7", '{"a": 1}']),
        ([json.dumps('{"role": "assistant", "content": "Hi"}')], ["Hi"]),
        (['"Hamlet"', "Macbeth", "null"], ['"Hamlet"', "Macbeth", "null"]),
    ],
)
def test_quotes_go_only_where_the_whole_column_is_json(cells, outputs):
    found = of_csv(as_csv(["id", "output"], *enumerate(cells)))
    assert [event.output for event in found] == outputs


@given(st.lists(st.text('a ,"\n', max_size=8).map("x{}".format), min_size=2, max_size=2))
def test_spaces_around_quoted_cells_are_no_part_of_them(cells):
    row = ",".join(' "{}"  '.format(cell.replace('"', '""')) for cell in cells)
    assert (
        of_csv(f"sep=,\ninput,output\n{row}\r\n{row}")
        == [Event(input=cells[0], output=cells[1])] * 2
    )


@pytest.mark.parametrize(
    ("name", "slices", "found"),
    [
        ("typed.csv", ["topic"], {"topic=Setup": 3}),
        ("typed.csv", ["topic=setup"], {"topic=setup": 3}),
        ("typed.csv", ["model"], {"model=M": 3}),
        ("typed.csv", ["unit"], {"unit=A": 1, "unit=a": 2}),
        ("exact.jsonl", ["topic"], {"topic=Setup": 1, "topic=SETUP": 1, "topic=setup": 1}),
    ],
)
def test_a_typed_slice_takes_its_first_spelling(tmp_path, name, slices, found):
    header = ["topic", "model", "unit", "good"]
    rows = [["Setup", "M", "A", 1], ["SETUP", "m", "a", 1], ["setup ", "m", "a", 1]]
    lines = "\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in rows)
    (tmp_path / name).write_text(as_csv(header, *rows) if name.endswith("csv") else lines)
    config = Config.parse({"rubric": {"good": {"type": "provided"}}, "slices": slices})
    rows = profile(FileEvents(tmp_path / name), config).rows
    assert {row.slice: row.n for row in rows if row.metric == "good"} == found | {"all": 3}


def workbook(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


HEADER = ["id", "time", "latency_s", "good", "output", "escalated"]
ROW = [7, NOON.replace(tzinfo=None), 1.234, "0,5", "a_x000D_\nb", False]
EVENT = Event(id="7", time=NOON.timestamp(), latency_ms=1234, scores={"good": 0.5}, output="a\r\nb")


def test_a_workbook_gives_the_events_of_each_sheet_that_has_them(tmp_path):
    path = workbook(
        tmp_path / "book.xlsx",
        notes=[["Read me"], ["by", "Ann"]],
        first=[["Nightly run"], [], HEADER, ROW, [], [8, None, None, None, 42.0]],
        second=[HEADER, ROW],
        hidden=[["id", "output"], [9, "old"]],
    )
    (zipped := tmp_path / "no-name").write_bytes(gzip.compress(path.read_bytes()))
    assert events(path) == events(zipped) == [EVENT, Event(id="8", output="42"), EVENT]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        (
            {"a": [HEADER, ROW], "b": [["id", "output"]]},
            "the sheets 'a', 'b' have different columns",
        ),
        ({"a": [HEADER, ROW, ROW, ["Total", None, 2.4]]}, "sheet 'a', row 4: .* is a summary"),
        ({"a": [HEADER, [*ROW, "more"]]}, "sheet 'a', row 2: 7 cells"),
    ],
)
def test_a_doubtful_workbook_is_refused(tmp_path, sheets, message):
    with pytest.raises(InputError, match=message):
        events(workbook(tmp_path / "book.xlsx", **sheets))


def test_a_workbook_that_unzips_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("antimode.events.harnesses.run.MAX_FILE_BYTES", 1 << 16)
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * (1 << 17))
    with pytest.raises(InputError, match="larger than the limit"):
        events(tmp_path / "book.xlsx")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"PK\x03\x04cut", "not an .xlsx workbook"),
        (b"\xd0\xcf\x11\xe0old", "save it as .xlsx"),
        (b"PAR1cut", "not Parquet, or cut short"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(InputError, match=message):
        events(tmp_path / "file")


def test_parquet_keeps_its_types(tmp_path, monkeypatch):
    columns = {
        "id": [7, None],
        "time": pyarrow.array([int(NOON.timestamp()) * 10**9 + 1, None], "timestamp[ns]"),
        "cost_usd": [Decimal("0.25"), None],
        "output": [b"", None],
        "context": [["a", "b"], None],
        "scores": [{"good": 0.5}, None],
        "attributes": pyarrow.array([[("plan", "pro")], None], pyarrow.map_("string", "string")),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "rows.parquet")
    plain = {"id": "7", "time": NOON.timestamp(), "cost_usd": 0.25, "output": ""}
    nested = {"context": ["a", "b"], "scores": {"good": 0.5}, "attributes": {"plan": "pro"}}
    assert events(path) == [Event(**plain, **nested), Event()]
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"install 'antimode\[parquet\]'"):
        events(path)


@pytest.mark.parametrize(
    ("arguments", "arms", "difference"),
    [
        ("old.csv new.csv", ["old", "new"], -1),
        ("old.csv new.csv --canary old.csv", ["new", "old.csv"], 1),
        ("old.csv later/old.csv", ["old.csv", "later/old.csv"], -1),
    ],
)
def test_files_without_variants_are_one_each(tmp_path, monkeypatch, arguments, arms, difference):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "later").mkdir()
    (tmp_path / "antimode.yaml").write_text(json.dumps(MATCH))
    for name, output in {"old.csv": "a", "new.csv": "b", "later/old.csv": "b"}.items():
        rows = ([number, output, "a"] for number in range(40))
        (tmp_path / name).write_text(as_csv(["id", "output", "reference"], *rows))
    printed = CliRunner().invoke(app, ["compare", "--json", *arguments.split()]).stdout
    files = FileEvents(*arguments.split()[:2])
    decision = compare(files, Config.parse(MATCH), baseline=arms[0], canary=arms[1])
    (check,) = (c for c in decision.checks if (c.metric, c.slice) == ("same", "all"))
    assert check.difference == difference
    assert json.loads(printed)["reason"] == decision.reason


def test_a_number_typed_in_full_width(tmp_path):
    (path := tmp_path / "wide.csv").write_text("id,good\n1,\uff10\uff0e\uff15\n", "utf-8")
    assert events(path)[0].scores == {"good": 0.5}


@pytest.mark.parametrize("output", ["Yes, sure\nbye", 'Yes, "sure"\nbye', "a, b\nc, d\ne, f"])
@pytest.mark.parametrize("title", ["", "Answers of May\n"])
@pytest.mark.parametrize("count", [3, 49, 50, 60])
def test_semicolons_win_over_the_commas_in_long_cells_and_decimals(output, title, count):
    rows = [["id", "output", "ok"], *([n, output, "0,5"] for n in range(count))]
    csv.writer(text := io.StringIO(), delimiter=";").writerows(rows)
    found = [record for _, record in read_csv(io.BytesIO((title + text.getvalue()).encode()))]
    assert [record["output"] for record in found] == [output] * count
