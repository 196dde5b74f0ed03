"""In-process fixtures: a migrated database on either backend, with a clock that the test moves."""

import contextlib
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from webhooks_admin.db.database import open_database
from webhooks_admin.db.upkeep.migrating import migrate
from webhooks_admin.runtime import open_runtime
from webhooks_admin.settings import parse_settings

DEFAULTS = {
    "secret_key": "a secret key that is only for tests",
    "allow_http": True,
    "allowed_networks": "127.0.0.0/8 ::1",
    "rate_limit_per_minute": 0,
}


class Clock:
    """Ticks a millisecond at each reading, so that what happens later is stamped later."""

    def __init__(self, now=datetime(2026, 11, 7, 12, tzinfo=UTC)):
        self.now = now

    def __call__(self):
        self.now += timedelta(milliseconds=1)
        return self.now

    def advance(self, seconds=0, **units):
        self.now += timedelta(seconds=seconds, **units)


def settings_with(**values):
    """DEFAULTS and these; None leaves a setting at the product's default."""
    given = {**DEFAULTS, **values}
    return parse_settings({f"webhooks.{name}": str(value) for name, value in given.items() if value is not None}, {})


def migrated(settings):
    with contextlib.closing(open_database(settings.database)) as database:
        migrate(database, settings)
    return settings


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    return migrated(settings_with(data_dir=tmp_path_factory.mktemp("template"))).data_dir / "webhooks.db"


@pytest.fixture(scope="session")
def postgres_template(postgres):
    return migrated(settings_with(database_url=postgres.new_database())).database_url


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def make_runtime(request, backend, clock, tmp_path):
    """`make_runtime(**settings)`. All of one test's runtimes share a database; `clock=None` is the real one."""
    with contextlib.ExitStack() as cleanup:
        place = {"data_dir": tmp_path}
        if backend == "postgresql":
            server = request.getfixturevalue("postgres")
            place["database_url"] = server.new_database(template=request.getfixturevalue("postgres_template"))
            cleanup.callback(server.drop_database, place["database_url"])
        else:
            shutil.copy(request.getfixturevalue("sqlite_template"), tmp_path)

        def make(clock=clock, **values):
            return cleanup.enter_context(contextlib.closing(open_runtime(settings_with(**place | values), clock)))

        yield make


@pytest.fixture
def make_store(make_runtime):
    """`make_store(**settings)`, which keeps what its commits queue and raise in `.jobs` and `.events`."""

    def make(**values):
        store = make_runtime(**values).store
        store.jobs, store.events = [], []
        store.enqueue, store.announce = store.jobs.extend, store.events.extend
        return store

    return make


@pytest.fixture
def store(make_store):
    return make_store()
