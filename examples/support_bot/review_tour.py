"""A wordy canary fools the judge, and labels catch it. A script simulates the reviewer."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import httpx
from tour import HERE, UVICORN, run, serving, serving_bot, visit


@contextmanager
def judged_service(folder: Path, model: httpx.Client) -> Iterator[httpx.Client]:
    config = (HERE / "judged.yaml").read_text()
    (folder / "antimode.yaml").write_text(
        config.replace("http://127.0.0.1:8001", str(model.base_url))
    )
    os.environ.pop("ANTIMODE_CONFIG", None)
    with serving("antimode serve --data-dir data", folder) as antimode:
        yield antimode


def label_one(antimode: httpx.Client) -> None:
    """A person would do this on the page. This reviewer looks for the help page's own words."""
    reply = antimode.get("/v1/review/next", params={"criterion": "faithful"}).raise_for_status()
    if reply.status_code == 200:
        task = reply.json()
        is_supported = any(page.partition(": ")[2] in task["output"] for page in task["context"])
        label = {"label": "supported" if is_supported else "unsupported", "comment": "Simulated."}
        antimode.post(f"/v1/review/{task['ticket']}", json=label).raise_for_status()


def tour(folder: Path, antimode: httpx.Client, bot: httpx.Client) -> None:
    def rollout() -> Any:
        return antimode.get("/v1/rollouts/cite-always").json()

    def is_reverted() -> bool:
        for _ in range(4):
            label_one(antimode)
        return bool(rollout()["verdict"] == "revert")

    print(f"\nv1 is in production. People label at {antimode.base_url}/review", flush=True)
    run("antimode rollout start cite-always --baseline v1 --canary v3 --steps 50%,100%", folder)
    time.sleep(2)
    batches = count()
    visit(bot, lambda: next(batches) >= 20, votes=False)
    visit(bot, is_reverted, votes=False)
    print(f"REVERT  {rollout()['reason']}")
    for row in antimode.get("/v1/calibration").json()["rows"][1:]:
        judge, people = row["judge_pass_rate"], row["corrected_pass_rate"]["value"]
        print(f"{row['slice']}: the judge passes {judge:.0%}, simulated labels {people:.0%}")
    run("antimode cases export --labelled", folder, "labelled.jsonl")
    run("antimode calibrate labelled.jsonl --labels labels.faithful --probes 0", folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        here = Path(scratch)
        with (
            serving(f"{UVICORN} model:app", here) as model,
            judged_service(here, model) as antimode,
            serving_bot(here, antimode, model) as bot,
        ):
            tour(here, antimode, bot)
