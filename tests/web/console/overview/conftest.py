import pytest

from webhooks_admin.installation import workers
from webhooks_admin.tasks import probe


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """So that a loaded machine is not taken for a slow queue."""
    monkeypatch.setattr(probe, "_PATIENCE", 30)


@pytest.fixture
def overview(site, admin):
    """As it looks while a worker is alive."""

    def look():
        site.do(workers.beat, "worker", 0)
        return admin.get("/")

    return look
