import contextlib
import shutil
import uuid
from types import SimpleNamespace

import pytest

from tests.client.service import Service, Wire
from tests.client.shops import DjangoShop, SqlAlchemyShop
from tests.support.store import Clock, settings_with
from webhooks_admin.runtime import open_runtime
from webhooks_admin_client import Client, clients
from webhooks_admin_client.outbox import relay


@pytest.fixture(scope="package")
def service(sqlite_template, tmp_path_factory):
    """Run one service for all tests of this package. Each test must therefore use only its own `tenant`."""
    shutil.copy(sqlite_template, data_dir := tmp_path_factory.mktemp("service"))
    runtime = open_runtime(settings_with(data_dir=data_dir), Clock())
    with contextlib.closing(runtime), Service(runtime) as running:
        yield running


@pytest.fixture
def tenant():
    return f"tenant-{uuid.uuid4().hex}"


@pytest.fixture
def wire():
    return Wire()


@pytest.fixture
def waits(monkeypatch):
    """Stop the clients from sleeping between retries, and collect the seconds that they would have slept."""
    seconds = []

    async def sleep(duration):
        seconds.append(duration)

    monkeypatch.setattr(clients, "time", SimpleNamespace(sleep=seconds.append))
    monkeypatch.setattr(clients, "asyncio", SimpleNamespace(sleep=sleep))
    return seconds


@pytest.fixture
def client(service, wire, waits):
    with Client(service.url, service.key, transport=wire) as opened:
        yield opened


@pytest.fixture(params=["sqlalchemy", "django"])
def orm(request):
    return request.param


@pytest.fixture(scope="package")
def shop_database(postgres):
    url = postgres.new_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def shop(request, orm, backend, service, tmp_path, monkeypatch):
    """Return an application with an outbox, and set the environment variables that the outbox command reads."""
    url = request.getfixturevalue("shop_database") if backend == "postgresql" else f"sqlite:///{tmp_path}/shop.db"
    with contextlib.closing({"sqlalchemy": SqlAlchemyShop, "django": DjangoShop}[orm](url)) as opened:
        monkeypatch.setenv("OUTBOX_DATABASE_URL", url)
        monkeypatch.setenv("OUTBOX_API_URL", service.url)
        monkeypatch.setenv("OUTBOX_API_KEY", service.key)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(relay, "MIN_PATIENCE", 600)  # A busy machine must not make a batch count as slow.
        yield opened
        if backend == "postgresql":
            opened.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
