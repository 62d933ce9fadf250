import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import antimode
from antimode import Config
from antimode.errors import UnavailableError
from antimode.isolation import function
from antimode.isolation.function import Failure, UserFunction
from tests.servers.server import program, wait_until

SOURCE = """
import asyncio, ctypes, os, re, time

def act(output):
    if output == "hang": time.sleep(600)
    if output == "backtrack": re.match("(a+)+$", "a" * 99 + "!")
    if output == "exit": os._exit(0)
    if output == "segfault": ctypes.string_at(0)
    if output == "cancel": raise asyncio.CancelledError
    if output == "interrupt": raise KeyboardInterrupt
    if output == "nap": time.sleep(0.1)
    return os.getpid() if output == "pid" else 1
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "own.py").write_text(SOURCE)
    return tmp_path


def is_running(pid):
    command = [program("ps"), "-o", "stat=", "-p", str(pid)]
    state = subprocess.run(command, capture_output=True).stdout
    return bool(state) and not state.startswith(b"Z")


def test_a_poison_event_is_unscored_on_that_criterion_and_all_else_goes_on(folder):
    own = {"type": "python", "function": "own:act", "timeout": "1s"}
    config = Config.parse({"rubric": {"own": own, "has": {"type": "contains", "all": "t"}}}, folder)
    reasons = {
        "hang": "timed out after 1s",
        "backtrack": "timed out after 1s",
        "exit": "crashed its process",
        "segfault": "crashed its process",
        "cancel": "raised CancelledError",
        "interrupt": "raised KeyboardInterrupt",
    }
    outputs = [output for poison in reasons for output in (poison, "fine")]
    results = list(antimode.score([{"output": output} for output in outputs], config))
    assert [result.scores for result in results] == [
        {"own": None if output in reasons else 1, "has": "t" in output} for output in outputs
    ]
    said = [result.reasons["own"] for result in results[::2]]
    assert said == [f"the scorer {reason}" for reason in reasons.values()]


def test_a_quick_function_is_sent_many_events_at_once(folder, monkeypatch):
    trips, run = [], function._Process.run
    monkeypatch.setattr(function._Process, "run", lambda *given: trips.append(1) or run(*given))
    config = Config.parse({"rubric": {"own": {"type": "python", "function": "own:act"}}}, folder)
    assert antimode.profile([{"output": "fine"}] * 2000, config).rows[0].n == 2000
    assert len(trips) <= 20


def test_the_limit_is_on_each_call_and_a_budget_gives_the_first_results(folder):
    act = UserFunction("own:act", folder, timeout=1)
    assert act.map(["nap"] * 12) == [1] * 12
    assert act.map(["nap"] * 12, seconds=0) == [1]


def test_a_restart_runs_the_source_as_first_read_and_blames_no_event(folder):
    act = UserFunction("own:act", folder)
    [pid] = act.map(["pid"])
    (folder / "own.py").write_text("def act(output): return 0")
    os.kill(pid, 9)
    wait_until(lambda: not is_running(pid))
    assert act.map(["fine", "exit", "fine"]) == [1, Failure("crashed its process"), 1]


def test_an_interruption_ends_a_hung_call_and_blames_no_event(folder):
    act = UserFunction("own:act", folder, timeout=600)
    [pid] = act.map(["pid"])
    threading.Timer(0.3, act.interrupt).start()
    with pytest.raises(UnavailableError, match="interrupted"):
        act.map(["backtrack"])
    wait_until(lambda: not is_running(pid))


def test_a_script_with_no_main_guard_runs_once_and_leaves_no_process(folder):
    (folder / "script.py").write_text(
        "from pathlib import Path\nfrom antimode.isolation.function import UserFunction\n"
        "act = UserFunction('own:act', Path('.'))\nprint(*act.map(['pid']))"
    )
    said = subprocess.check_output([sys.executable, Path("script.py")], cwd=folder, timeout=60)
    wait_until(lambda: not is_running(int(said)))
