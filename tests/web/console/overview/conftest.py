import pytest

from webhooks_admin.installation import workers
from webhooks_admin.tasks import probe


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """Wait longer for the queue's test write, so that a busy test machine is not reported as a slow queue."""
    monkeypatch.setattr(probe, "_PATIENCE", 30)


@pytest.fixture
def overview(site, admin):
    """Provide a function that loads the overview while a worker is registered as running."""

    def look():
        site.do(workers.beat, "worker", 0)
        return admin.get("/")

    return look
