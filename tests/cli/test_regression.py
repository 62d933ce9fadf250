"""`run`, `compare --min-pass` and the ledger, in this process."""

import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from antimode import InputError
from antimode.cli import app

RUBRIC = {
    "correct": {"type": "match"},
    "safe": {"type": "contains", "none": ["secret"], "gate": True},
    "thumbs": {"type": "feedback"},
}
BOT = """
import asyncio, threading, time
together, asked = threading.Barrier(4, timeout=30), []

def shout(call):
    print("thinking")
    asked.append(call)
    return call.input.upper()

def meet(call):
    together.wait()
    return "met"

def chat(call):
    call.input.append("spoiled")
    return {"output": call.input[0]["content"], "cost_usd": 0.5, "variant": "other"}

async def stream(call):
    for letter in call.input:
        yield letter

def trouble(call):
    if call.input == "q0":
        raise SystemExit("no key")
    time.sleep(5)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("antimode.yaml").write_text(json.dumps({"rubric": RUBRIC}))
    Path("asked_bot.py").write_text(BOT)
    yield
    sys.modules.pop("asked_bot", None)


def cli(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def write(name, events):
    Path(name).write_text("".join(json.dumps(event) + "\n" for event in events))


def read(text):
    return sorted(map(json.loads, text.splitlines()), key=lambda event: event["id"])


def cases(count):
    return [{"id": f"r{n}", "input": f"q{n}", "reference": f"Q{n}"} for n in range(count)]


def answers(variant, wrong, count=100):
    return [
        {"pair": f"r{n}", "variant": variant, "reference": "a", "output": "ab"[n in wrong]}
        for n in range(count)
    ]


def test_run_keeps_the_question_and_nothing_of_the_old_answer():
    old = {"variant": "v1", "output": "no", "error": True, "scores": {"thumbs": 0}, "cost_usd": 1}
    write("cases.jsonl", [cases(1)[0] | old | {"unit": "u", "attributes": {"language": "de"}}])
    done = cli("run cases.jsonl --function asked_bot:shout --variant v2 --repeats 2")
    events = read(done.stdout)
    assert all(event.pop("time") and event.pop("latency_ms") for event in events)
    case = {"pair": "r0", "unit": "u", "input": "q0", "reference": "Q0", "variant": "v2"}
    case |= {"attributes": {"language": "de"}, "output": "Q0"}
    assert events == [case | {"id": "r0"}, case | {"id": "r0/2"}]
    assert all(call.shadow and call.unit == "u" for call in sys.modules["asked_bot"].asked)


def test_run_asks_several_at_once_and_reads_chats_streams_and_tables():
    write("cases.jsonl", cases(4))
    met = cli("run cases.jsonl --function asked_bot:meet --variant v2 --concurrency 4")
    assert [event["output"] for event in read(met.stdout)] == ["met"] * 4

    chat = [{"role": "user", "content": "hi"}]
    write("chat.jsonl", [{"input": chat}])
    [event] = read(cli("run chat.jsonl --function asked_bot:chat --variant v2").stdout)
    assert [event[k] for k in ("input", "output", "cost_usd", "variant")] == [chat, "hi", 0.5, "v2"]

    Path("antimode.yaml").write_text(json.dumps({"rubric": RUBRIC, "fields": {"input": "Ask"}}))
    Path("cases.csv").write_text("Ask;topic\nwhy;law\nhow;law\n")
    one, two = (
        read(cli(f"run cases.csv --function asked_bot:stream --variant {v}").stdout) for v in "ab"
    )
    assert {event["output"] for event in one} == {"why", "how"}
    assert [event["pair"] for event in one] == [event["pair"] for event in two]


def test_a_call_that_raises_or_hangs_is_an_error_event():
    write("cases.jsonl", cases(2))
    done = cli("run cases.jsonl --function asked_bot:trouble --variant v2 --timeout 1s")
    assert [event["error"] for event in read(done.stdout)] == ["SystemExit", "TimeoutError"]
    assert "no key" in done.stderr


def test_a_run_goes_on_from_a_line_that_was_cut_short():
    write("cases.jsonl", cases(5))
    command = "run cases.jsonl --function asked_bot:shout --variant v2 -o out.jsonl"
    cli(command)
    lines = Path("out.jsonl").read_text().splitlines(keepends=True)
    Path("out.jsonl").write_text("".join(lines[:2]) + lines[2][:20])
    with pytest.raises(InputError, match="--resume"):
        cli(command)
    with pytest.raises(InputError, match="line 1: not an answer from this variant"):
        cli(command.replace("v2", "v3") + " --resume")
    cli(command + " --resume")
    assert len(sys.modules["asked_bot"].asked) == 5 + 3
    assert [e["output"] for e in read(Path("out.jsonl").read_text())] == [f"Q{n}" for n in range(5)]


@pytest.mark.parametrize(
    ("given", "function", "message"),
    [
        ([{"question": "q"}], "shout", "line 1: the case has no `input`"),
        ([{"id": 1, "input": "a"}, {"id": 1, "input": "b"}], "shout", "line 2: an earlier case"),
        (cases(1), "absent", "AttributeError"),
    ],
)
def test_bad_input_is_refused_before_any_call(given, function, message):
    write("cases.jsonl", given)
    with pytest.raises(InputError, match=message):
        cli(f"run cases.jsonl --function asked_bot:{function} --variant v2")


def test_a_fix_that_wins_most_past_failures_passes_and_the_rest_are_listed():
    write("set.jsonl", answers("v1", range(74), 75) + answers("v2", {0, 1, 74}, 75))
    command = "compare set.jsonl --baseline v1 --canary v2 --min-pass"
    done = cli(f"{command} 0.95 --json --report report.md")
    check = json.loads(done.stdout)
    assert (done.exit_code, check["passed"], check["cases"]) == (0, 72, 75)
    listed = [(case["case"], case["new"]) for case in check["failing"]]
    assert listed == [("r74", True), ("r0", False), ("r1", False)]
    assert "| r74 | newly fails |" in Path("report.md").read_text()
    stricter = cli(f"{command} 97%")
    assert stricter.exit_code == 1
    assert "r74" in stricter.stdout


@pytest.mark.parametrize(
    ("canary", "passed", "code"),
    [
        (answers("v2", range(5)), 95, 0),
        (answers("v2", range(6)), 94, 1),
        (answers("v2", (), 90), 90, 1),
        (answers("v2", ()) + answers("v2", range(10)), 90, 1),
        ([event | {"reference": None} for event in answers("v2", ())], 0, 1),
        ([event | {"error": True} for event in answers("v2", ())], 0, 1),
        ([*answers("v2", ()), answers("v2", ())[0] | {"output": "secret"}], 99, 1),
    ],
    ids=["enough", "too few", "unanswered", "one repeat", "unscored", "errors", "hard gate"],
)
def test_what_counts_as_a_pass(canary, passed, code):
    write("set.jsonl", answers("v1", range(100)) + canary)
    done = cli("compare set.jsonl --canary v2 --min-pass 0.95 --json")
    assert (json.loads(done.stdout)["passed"], done.exit_code) == (passed, code)


def test_the_ledger_counts_each_canary_once_even_under_an_old_name():
    write("v1.jsonl", answers("v1", range(20)))

    def tried(canary, wrong):
        write(f"{canary}.jsonl", answers(canary, range(wrong)))
        cli(f"compare {canary}.jsonl v1.jsonl --baseline v1 --canary {canary} --report report.md")
        return int(Path("report.md").read_text().split("tried on this set | ")[1].split()[0])

    assert [tried("v2", 9), tried("v2", 9), tried("v3", 9), tried("v2", 8)] == [1, 1, 2, 3]
    assert "3 canaries have been tried" in cli("compare v1.jsonl v3.jsonl").stdout
    assert len(Path(".v1.jsonl.ledger").read_text().splitlines()) == 3
