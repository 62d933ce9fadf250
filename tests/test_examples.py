import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TOUR = Path(__file__).parents[1] / "examples/support_bot/tour.py"


def test_the_support_bot_goes_from_an_alert_to_a_promoted_fix(tmp_path):
    done = subprocess.run([sys.executable, TOUR, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    cases = [json.loads(line) for line in (tmp_path / "cases.jsonl").read_text().splitlines()]
    assert len(cases) >= 10
    assert all("refund" in case["input"] for case in cases)
    assert f"v2 passes {len(cases)} of {len(cases)} cases" in done.stdout
    steps = re.findall(r"users saw v1 (\d+) times, and v2 (\d+)", done.stdout)
    shadow, quarter, half = (int(v2) / (int(v1) + int(v2)) for v1, v2 in steps)
    assert shadow == 0 < quarter < half < 1, done.stdout
    assert "\nPROMOTE" in done.stdout, done.stdout
    assert done.stdout.endswith("Refunds take five working days. [help/refund]\n")


def test_labels_catch_the_canary_that_fools_the_judge():
    tour = TOUR.with_name("review_tour.py")
    done = subprocess.run([sys.executable, tour], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "REVERT  Revert v3: the rating by people of faithful" in done.stdout
    rates = dict(
        re.findall(r"variant=(v\d): the judge passes 100%, simulated labels (\d+)", done.stdout)
    )
    assert (rates["v1"], 20 < int(rates["v3"]) < 80) == ("100", True), done.stdout
