import httpx
import pytest

from tests.end_to_end.operations.test_restoring import publishing
from tests.support.releases.next_release import migrate_further
from tests.support.store import settings_with
from tests.support.waiting import wait_for


@pytest.mark.parametrize("backend", [pytest.param("sqlite", marks=pytest.mark.chaos), "postgresql"])
def test_old_processes_work_through_added_columns_and_can_restart(install, backend, receiver):
    installation = install(backend).start(workers=0)
    old_worker = installation.start_worker(wait=False)
    installation.api.create_endpoint(receiver.url())

    with publishing(installation.api) as accepted:
        receiver.wait_for(120)  # enough calls for PostgreSQL's statements to be prepared
        migrate_further(settings_with(**installation.settings), "0001")
        assert httpx.get(f"{installation.url}/readyz", trust_env=False, timeout=60).is_success
        receiver.wait_for(len(accepted) + 50)
    assert old_worker.stop() == installation.web.stop() == 0

    worker = installation.start_worker(wait=False)
    installation.start_web()
    accepted.append(installation.api.publish()["id"])
    wait_for(lambda: {one["status"] for one in installation.api.deliveries()} == {"succeeded"}, "every delivery")
    assert sorted(request.headers["webhook-id"] for request in receiver.requests) == sorted(accepted)
    assert worker.alive
    assert not [line for one in installation.processes for line in one.log.splitlines() if " ERROR " in line]
