"""CPU time and peak memory of `compare` beside `profile`, each in a process of its own.

python -m benchmarks.files [--rows 1000000]
"""

import argparse
import json
import os
import subprocess
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import stream
from tests.distributed.traffic import CONFIG
from tests.servers.antimode import ANTIMODE


def measure(folder, *arguments):
    command = [ANTIMODE, *arguments, "events.jsonl", "--json"]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) != 2
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{arguments[0]:8} {seconds:6.1f} CPU s {usage.ru_maxrss / 1024:6,.0f} MB", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with TemporaryDirectory() as folder:
        Path(folder, "antimode.yaml").write_text(json.dumps(CONFIG | {"fields": {"unit": ""}}))
        with Path(folder, "events.jsonl").open("wb") as file:
            for number, (_, line) in enumerate(islice(stream(turns=1), rows)):
                file.write(b'{"pair": %d, %b\n' % (number // 2, line[1:]))
        profile = measure(folder, "profile")
        compare = measure(folder, "compare", "--baseline", "v1", "--canary", "v2")
    print(f"compare takes {compare / profile:.2f} times the CPU of profile")


if __name__ == "__main__":
    main()
