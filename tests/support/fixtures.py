"""Fixtures for the real parts: servers, receivers, installations and the browser."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar

import pytest
import trustme

from tests.support.installation import Installation
from tests.support.network.receiver import Receiver, tls_context
from tests.support.servers import MissingProgram, Postgres, Redis, find_program

T = TypeVar("T")

QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def or_skip(needs_a_program: Callable[[], T]) -> T:
    try:
        return needs_a_program()
    except MissingProgram as missing:
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    """Shared by the tests of one pytest process. A test that crashes a server starts its own."""
    with or_skip(lambda: Postgres(durable=False, max_connections=300)) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server() -> Iterator[Redis]:
    with or_skip(Redis) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request) -> str:
    """Runs a test on both. For one alone: `@pytest.mark.parametrize("backend", ["sqlite"])`."""
    return request.param


@pytest.fixture
def receiver() -> Iterator[Receiver]:
    with Receiver() as running:
        yield running


@pytest.fixture(scope="session")
def authority() -> trustme.CA:
    return trustme.CA()


@pytest.fixture(scope="session")
def ca_bundle(authority, tmp_path_factory):
    """The PEM file that makes `tls_receiver` trusted."""
    path = tmp_path_factory.mktemp("authority") / "ca.pem"
    authority.cert_pem.write_to_path(path)
    return path


@pytest.fixture
def tls_receiver(authority) -> Iterator[Receiver]:
    with Receiver(tls=tls_context(authority)) as running:
        yield running


@pytest.fixture
def install(request, tmp_path) -> Iterator[Callable[..., Installation]]:
    """`install(backend="sqlite", **settings)` makes an installation that is neither migrated nor running yet."""
    numbers = itertools.count(1)
    with contextlib.ExitStack() as cleanup:

        def make(backend: str = "sqlite", **settings: object) -> Installation:
            if backend == "postgresql":
                if "queue_url" not in settings:
                    settings["queue_url"] = request.getfixturevalue("redis_server").new_database()
                if "database_url" not in settings:
                    server = request.getfixturevalue("postgres")
                    settings["database_url"] = server.new_database()
                    cleanup.callback(server.drop_database, settings["database_url"])
            installation = cleanup.enter_context(Installation(tmp_path / f"installation-{next(numbers)}", **settings))
            request.node.stash.setdefault(INSTALLATIONS, []).append(installation)
            return installation

        yield make


@pytest.fixture
def installation(install, backend) -> Installation:
    """Running, with a web process and one worker, on each backend."""
    return install(backend).start()


@pytest.fixture(scope="module")
def browser():
    """Closed after each module: while Playwright runs, its event loop keeps other tests from starting one."""
    from playwright.sync_api import sync_playwright

    chromium = or_skip(lambda: find_program("chromium", "chromium"))
    with sync_playwright() as playwright:
        running = playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)
        yield running
        running.close()


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.set_default_timeout(60_000)
        yield context.new_page()


INSTALLATIONS = pytest.StashKey[list[Installation]]()


@pytest.hookimpl(wrapper=True, specname="pytest_runtest_makereport")
def pytest_show_logs_of_a_failed_test(item):
    report = yield
    if report.failed:
        for installation in item.stash.get(INSTALLATIONS, []):
            report.sections.append((f"Logs of {installation.directory.name}", installation.log_tails()))
    return report
