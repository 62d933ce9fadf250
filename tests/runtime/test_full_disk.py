"""On a small file system of the test's own, which something else keeps full."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.server import program

pytestmark = pytest.mark.slow

SCRIPT = """
import sys
from contextlib import suppress
from pathlib import Path
from antimode_client import Client
from tests.runtime.traffic import ARMS, CONFIG, pairs
from tests.servers.antimode import Antimode
from tests.servers.receiver import HookReceiver
from tests.servers.server import wait_until

folder = Path(sys.argv[1])

def fill():
    with suppress(OSError), (folder / "data/filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))

with HookReceiver() as receiver:
    hook = {"type": "webhook", "url": receiver.url, "events": ["revert"]}
    config = CONFIG | {"hooks": [hook]}
    with Antimode(folder, config=config) as service, Client(service.url) as client:
        service.post("/v1/rollouts", ARMS | {"weight": 0.99})
        served = lambda: client.run("v2", lambda call: "ok", default="v1").variant
        wait_until(lambda: served() == "v2")
        wait_until(lambda: fill() or service.api.post("/v1/events", json=pairs(50)).is_error)
        wait_until(lambda: fill() or "store" in str(service.api.get("/v1/status").text))
        fill()
        assert service.api.get("/readyz").status_code == 503
        service.post("/v1/rollouts/v2/revert", {"reason": "bad"})
        wait_until(lambda: fill() or receiver.requests)
        wait_until(lambda: {served() for _ in range(20)} == {"v1"})
        service.kill()
        (folder / "data/filler").unlink()
        service.start()
        assert service.get("/v1/rollouts/v2")["verdict"] == "revert"
"""


def test_a_revert_works_on_a_full_disk(tmp_path):
    unshare = [program("unshare"), "--mount", "--map-root-user"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("this user may not make a mount namespace")
    (tmp_path / "data").mkdir()
    mount = f'{program("mount")} -t tmpfs -o size=32m none "$1/data" && exec "$0" -c "$2" "$1"'
    command = [*unshare, "sh", "-c", mount, sys.executable, tmp_path, SCRIPT]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=200)
