"""CPU time and peak memory of `profile` and `compare`, beside the last release's.

python -m benchmarks.files [--rows 1000000]
"""

import argparse
import json
import os
import subprocess
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.faults import LAST_RELEASE
from benchmarks.speed import stream
from tests.distributed.traffic import CONFIG
from tests.servers.antimode import ANTIMODE


def measure(folder, arguments, **environment):
    """CPU seconds and megabytes, in a process of its own."""
    command = [ANTIMODE, *arguments, "events.jsonl", "--json"]
    process = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, env=os.environ | environment
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) != 2
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with TemporaryDirectory() as folder:
        Path(folder, "antimode.yaml").write_text(json.dumps(CONFIG | {"fields": {"unit": ""}}))
        with Path(folder, "events.jsonl").open("wb") as file:
            for number, (_, line) in enumerate(islice(stream(turns=1), rows)):
                file.write(b'{"pair": %d, %b\n' % (number // 2, line[1:]))
        source = subprocess.check_output(["git", "archive", LAST_RELEASE, "service", "client"])
        subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
        for arguments in (["profile"], ["compare", "--baseline", "v1", "--canary", "v2"]):
            seconds, megabytes = measure(folder, arguments)
            before = measure(folder, arguments, PYTHONPATH=str(Path(folder, "service")))
            print(
                f"{arguments[0]:8} {seconds:6.1f} CPU s {megabytes:6,.0f} MB; "
                f"{seconds / before[0]:.2f} and {megabytes / before[1]:.2f} of the last release's",
                flush=True,
            )


if __name__ == "__main__":
    main()
