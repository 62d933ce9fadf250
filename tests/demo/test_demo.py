import os
import pty
import re
import select
import signal
import subprocess
from importlib.resources import files

import httpx
import pytest

from antimode.config import read_yaml
from antimode.demo.stage import DemoStage
from antimode.demo.traffic import DemoVariant
from antimode.runtime.reports import status_of
from tests.servers.antimode import ANTIMODE, run_cli
from tests.servers.server import wait_until
from tests.web.page.support import TOKEN, running

pytestmark = pytest.mark.slow

DEMO_CONFIG = read_yaml(files("antimode.demo") / "antimode.yaml")


def test_in_a_terminal_it_plays_everything_and_keeps_serving(tmp_path):
    ours, theirs = pty.openpty()
    output = bytearray()

    def finished():
        if select.select([ours], [], [], 0)[0]:
            output.extend(os.read(ours, 65536))
        return b"Still serving" in output or demo.poll() is not None

    environment = os.environ | {"TMPDIR": str(tmp_path), "TERM": "xterm", "NO_COLOR": "1"}
    demo = subprocess.Popen([ANTIMODE, "demo"], stdout=theirs, stderr=theirs, env=environment)
    try:
        wait_until(finished, seconds=600)
        text = output.decode()
        story = (
            r"The page: (http://[\d.:]+).*ALERT  Bimodal drift in faithful: v1"
            r".*topic:\S*(?:invoice|refund).*We dropped"
            r".*REVERT  Revert v2.*signed webhook: revert new-retriever"
            r".*PROMOTE  Promote v3.*signed webhook: promote shorter-prompt.*Still serving"
        )
        told = re.search(story, text, re.DOTALL)
        assert told, text
        with httpx.Client(base_url=told[1], trust_env=False, timeout=60) as client:
            counted = client.get("/v1/status").json()["counted"]
            wait_until(lambda: client.get("/v1/status").json()["counted"] > counted + 100)
            for link in re.findall(r"http://[\d.:]+(/[\w/?=-]+)", text):
                assert client.get(link).status_code == 200
        demo.send_signal(signal.SIGTERM)
        assert demo.wait(60) == 0
        assert list(tmp_path.iterdir()) == []
    finally:
        demo.kill()
        demo.wait()
        os.close(ours)
        os.close(theirs)


def test_without_a_terminal_it_plays_into_a_running_service_and_exits(tmp_path):
    with running(tmp_path, DEMO_CONFIG, token=TOKEN) as site:
        DemoStage(site.api).start("new-retriever", DemoVariant("v1"), DemoVariant("left-over"))
        result = run_cli("demo", "--url", site.url, env={"ANTIMODE_TOKEN": TOKEN})
        assert result.returncode == 0, result.stderr
        reverted = site.service.rollouts.get("new-retriever")
        assert (reverted.attempt, reverted.verdict) == (2, "revert")
        assert reverted.transitions[-1].by == "guard"
        harm = {c.slice: c.difference for c in reverted.checks if c.metric == "faithful"}
        assert abs(harm["all"]) < 0.1 < 0.3 < -harm["language=de"]
        assert site.service.rollouts.get("shorter-prompt").verdict == "promote"
        assert any(alert.kind == "bimodal_drift" for alert in site.service.alerts.all())


def test_it_sends_nothing_to_a_service_with_real_traffic(tmp_path):
    with running(tmp_path) as site:
        result = run_cli("demo", "--url", site.url, "--repeat")
        assert result.returncode == 2
        assert "not the demo's" in result.stderr
        assert status_of(site.service).accepted == 0
