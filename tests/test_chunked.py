import itertools
from types import SimpleNamespace

from webhooks_admin import chunked
from webhooks_admin.request_slots import RequestSlot, SlotPool


def test_a_job_rests_longer_while_the_same_tenant_runs_another_but_not_for_another_tenants(store, monkeypatch):
    rests, slots = [], SlotPool(3, per_owner=3)
    # By this clock every write takes one second.
    monkeypatch.setattr(chunked, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    monkeypatch.setattr(chunked, "sleep_without_slot", rests.append)

    def run(tenant, meanwhile=lambda: None):
        chunks = iter([chunked.Chunk(lambda tx: True), None])

        def find(store, subject, cursor):
            if chunk := next(chunks):
                meanwhile()
            return chunk

        with RequestSlot(slots, tenant):
            chunked.run_to_the_end(store, find, chunked.Continue(chunked.Kind.PRUNE))

    run("acme", lambda: (run("acme"), run("globex")))
    assert rests == [3.5, 0.5, 0.5]
