from contextlib import closing

import pytest

from tests.support.erasing import traces
from tests.support.waiting import wait_for
from webhooks_admin.db.store import Store
from webhooks_admin.retention import tenant_erasure
from webhooks_admin.settings import load_settings


@pytest.mark.parametrize(
    ("backend", "messages"),
    [
        ("sqlite", 500),
        *(pytest.param(backend, 10_000, marks=pytest.mark.chaos) for backend in ("sqlite", "postgresql")),
    ],
)
def test_an_erasure_goes_on_after_its_worker_is_killed(install, receiver, backend, messages):
    def progress():
        with store.read() as tx:
            return tenant_erasure.progress(tx, "acme")

    installation = install(backend, requeue_after=1).start(workers=0)
    worker, api = installation.start_worker(wait=False), installation.api
    endpoint_ids = [api.create_endpoint(receiver.url("/acme"))["id"] for _ in range(20)]
    for endpoint_id in endpoint_ids:
        api.call("POST", f"/tenants/acme/endpoints/{endpoint_id}/pause")
    api.publish_many(messages)
    api.create_endpoint(receiver.url("/globex"), "globex")

    with closing(Store(load_settings(environ=installation.environment()))) as store:
        api.call("DELETE", "/tenants/acme")
        wait_for(lambda: progress().removed, "the first rows to go", every=0.005)
        worker.kill()
        assert 0 < progress().removed < progress().expected
        with store.write() as tx:  # spares the test the 20 s after which a silent worker counts as dead
            tx.connection.exec_driver_sql("UPDATE workers SET seen_at = 1")

        installation.start_worker()
        api.publish(tenant="globex")
        wait_for(lambda: installation.cli("retry") and not progress(), "the erasure's end", 300, every=1)

        assert api.get("/tenants/acme").status_code == 404
        assert {table: len(rows) for table, rows in traces(store, "acme", *endpoint_ids).items()} == {
            "audit_entries": 1
        }
    assert [request.path for request in receiver.wait_for(1)] == ["/globex"]
