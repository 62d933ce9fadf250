import os
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.servers.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Quick tests come last, so that no core stands idle at the end."""
    quick = ("backends", "events", "hooks", "judging", "rubric", "stats")
    tests = Path(__file__).parent
    items.sort(key=lambda item: item.path.parent in [tests / folder for folder in quick])


def forbid_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return forbid_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skip_in_ci((yield))


def pytest_terminal_summary(terminalreporter):
    """For `.ci/run`, which runs these again once their servers are there."""
    if file := os.environ.get("RECORD_SKIPS"):
        skipped = terminalreporter.stats.get("skipped", [])
        Path(file).write_text("".join(f"{report.nodeid}\n" for report in skipped))


@pytest.fixture(autouse=True)
def saved_flags(tmp_path_factory, monkeypatch):
    """Or a client would begin with the flags of an earlier test at the same address."""
    folder = tmp_path_factory.getbasetemp() / "flags" / uuid.uuid4().hex
    monkeypatch.setenv("ANTIMODE_STATE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def datasets():
    """The folder of public data sets with published answers."""
    folder = os.environ.get("ANTIMODE_DATASETS")
    if not folder or not Path(folder).is_dir():
        pytest.skip("ANTIMODE_DATASETS does not name the folder of public data sets")
    return Path(folder)
