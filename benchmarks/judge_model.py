"""Calibrate the faithfulness judge, on a real model, against BEGIN's human labels.

python benchmarks/judge_model.py URL MODEL, with ANTIMODE_DATASETS set. Not part of CI.
"""

import argparse
import os
import random
from pathlib import Path

import antimode

ROWS, PROBED = 100, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("--key-env")
    given = parser.parse_args()
    path = Path(os.environ["ANTIMODE_DATASETS"], "begin_wow", "responses.jsonl")
    rows = [row for row in antimode.FileEvents(path) if row["split"] == "test"]
    config = antimode.Config.parse(
        {
            "fields": {"id": "item_id"},
            "rubric": {"faithful": {"type": "judge", "preset": "faithfulness", **vars(given)}},
            "judging": {"concurrency": 1, "timeout": "5m"},
        }
    )
    result = antimode.calibrate(
        random.Random(0).sample(rows, ROWS),
        config,
        labels="human_label",
        passing="Fully attributable",
        probes=PROBED,
    )
    print(result.model_dump_json(indent=2))


if __name__ == "__main__":
    main()
