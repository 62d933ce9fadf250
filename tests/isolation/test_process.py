import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.server import wait_until

HANGING = """
import os, re, subprocess, sys

def hang(path):
    started = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    with open(path, "w") as file:
        file.write(f"{os.getpid()} {started.pid}\\n")
    re.match("(a+)+$", "a" * 99 + "b")
"""
PARENT = """
import pathlib
from antimode.isolation.function import UserFunction
UserFunction("hanging:hang", pathlib.Path(), timeout=600).map(["pids"])
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a process on SIGIO")
def test_a_killed_parent_takes_along_a_hung_child_and_what_that_started(tmp_path):
    (tmp_path / "hanging.py").write_text(HANGING)
    (told := tmp_path / "pids").touch()
    with subprocess.Popen([sys.executable, "-c", PARENT], cwd=tmp_path) as parent:
        try:
            pids = wait_until(lambda: told.read_text().split())
            assert all(map(is_running, pids))
        finally:
            parent.kill()
    wait_until(lambda: not any(map(is_running, pids)))
