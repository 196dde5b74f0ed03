from datetime import timedelta

import pytest
from sqlalchemy import exc, select

from webhooks_admin.db.jobs import Deliver
from webhooks_admin.db.models import OperatorSession, Tenant
from webhooks_admin.db.store import TtlCache


def tenants(store):
    with store.read() as tx:
        return tx.execute(select(Tenant.id)).scalars().all()


def work(tx):
    tx.session.add(tenant := Tenant(id="acme", created_at=tx.now))
    tx.jobs.append(Deliver(("token",)))
    tx.events.append("an event")
    return tenant


def test_jobs_and_events_go_out_once_the_rows_are_committed(store):
    seen = []
    store.enqueue = store.announce = lambda things: seen.append((things, tenants(store)))
    with store.write() as tx:
        tenant = work(tx)
    assert seen == [([Deliver(("token",))], ["acme"]), (["an event"], ["acme"])]
    assert tenant.created_at == tx.now


def test_a_block_that_raises_leaves_no_row_job_or_event(store):
    def fail_after_writing():
        with store.write() as tx:
            work(tx)
            tx.flush()
            raise KeyError

    with pytest.raises(KeyError):
        fail_after_writing()
    assert (tenants(store), store.jobs, store.events) == ([], [], [])


def test_a_commit_that_fails_leaves_no_row_job_or_event(store):
    def add_an_orphan():
        with store.write() as tx:
            work(tx)
            tx.session.add(OperatorSession(token_hash="a", operator_id="nobody", expires_at=tx.now))

    with pytest.raises(exc.IntegrityError):
        add_an_orphan()
    assert (tenants(store), store.jobs, store.events) == ([], [], [])


def test_a_plain_statement_sees_what_the_orm_has_added_to_the_microsecond(store, clock):
    clock.advance(microseconds=7)
    with store.write() as tx:
        work(tx)
        assert tx.execute(select(Tenant.created_at)).scalar_one() == tx.now


@pytest.mark.parametrize(("seconds", "kept"), [(0.9, True), (1.1, False), (-1.1, False)])
def test_recent_facts_last_a_second_also_when_the_clock_is_set_back(clock, seconds, kept):
    recent = TtlCache()
    recent.at(clock.now)["key", "a"] = True
    assert bool(recent.at(clock.now + timedelta(seconds=seconds))) is kept
