import gc
import os
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from antimode.garbage import collecting_seldom

# As in the command, and before numpy is loaded. An idle BLAS thread would spin on a busy core.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")

pytest_plugins = ["tests.servers.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("seeded")


SERVER_FIXTURES = {"serve", "start_server", "kafka_server", "redis_server"}
PASSED = os.environ.get("PASSED_TESTS")
"""A file of the tests that have passed, so that `.ci/run` need not run them a second time."""


def pytest_configure(config):
    # As in the service. Otherwise a twentieth of the time goes to looking for cycles.
    config.add_cleanup((stack := ExitStack()).close)
    stack.enter_context(collecting_seldom())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    passed = set(Path(PASSED).read_text().splitlines()) if PASSED and Path(PASSED).exists() else ()
    items[:] = [item for item in items if item.nodeid not in passed]
    for item in items:
        if SERVER_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # Slow tests come first, so that no core stands idle at the end.
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_collection_finish():
    # Or every full collection of garbage would scan all the tests and their imports.
    gc.freeze()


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
    if PASSED:
        passed = terminalreporter.stats.get("passed", [])
        Path(PASSED).write_text("".join(f"{report.nodeid}\n" for report in passed))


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
