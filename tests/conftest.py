import gc
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.web.apps", "tests.support.fixtures", "tests.support.store"]

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=100,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

IN_MEMORY = Path("/dev/shm")
# Begun first, so that no process is left to run one of them alone at the end.
LONGEST = ("test_nothing_is_lost", "test_restoring", "test_api_description", "test_in_a_browser")


def pytest_xdist_auto_num_workers():
    """More than there are cores, since the tests that start processes spend much of their time waiting."""
    return (os.cpu_count() or 1) + 2


def pytest_addoption(parser):
    parser.addoption("--chaos", action="store_true", help="Also run the long and the large fault tests.")


def pytest_configure(config):
    config.addinivalue_line("markers", "chaos: too long or too large for every run; selected by --chaos")
    # Thousands of databases are made and removed. The long fault tests need a real disk's delays, and more room.
    roomy = os.access(IN_MEMORY, os.W_OK) and shutil.disk_usage(IN_MEMORY).free > 8 << 30
    if roomy and not config.getoption("--chaos"):
        tempfile.tempdir = os.environ.setdefault("TMPDIR", str(IN_MEMORY))
    # Or the tests would send spans to the developer's own collector.
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    # A shell's background job, or one under nohup, starts with these ignored, and so would every process that a test
    # starts. A handler that does nothing is not inherited.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--chaos"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("chaos")])
        items[:] = [item for item in items if not item.get_closest_marker("chaos")]
    items.sort(key=lambda item: item.path.stem not in LONGEST)
    # Or every full collection would visit all that the tests have imported.
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped in CI. {report.longrepr[2]}"
    return report
