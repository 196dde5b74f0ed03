import pytest
import sqlalchemy
from sqlalchemy import event, text

from tests.support.engine import OK, Engine, reply
from webhooks_admin.delivery.capacity import Capacity
from webhooks_admin.delivery.claims import claim
from webhooks_admin.delivery.recording import record
from webhooks_admin.delivery.results import Result
from webhooks_admin.scheduling.due import token_holders
from webhooks_admin.scheduling.locks import lock_endpoints
from webhooks_admin.services.endpoints import editing, lifecycle
from webhooks_admin.services.publishing import publisher

BACKLOG = 3000
ROWS_READ = text(
    "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int FROM pg_class WHERE relname LIKE '%deliveries%'"
)


def publish(store, count):
    with store.write() as tx:
        for _ in range(max(1, count // 1000)):
            publisher.publish_batch(tx, [publisher.NewMessage("acme", "a", b"1")] * min(count, 1000))


@pytest.mark.parametrize("backend", ["postgresql"])
@pytest.mark.parametrize("history", [0, BACKLOG])
def test_a_backlog_that_the_statistics_know_nothing_of_is_not_read_whole(store, history):
    with store.write() as tx:
        endpoint = editing.create_endpoint(tx, "acme", url="http://127.0.0.1:1/")
        lifecycle.disable(tx, None, endpoint.id)
    publish(store, history)
    with store.write() as tx:
        lifecycle.enable(tx, None, endpoint.id)
        tx.execute(text("ANALYZE"))
    publish(store, BACKLOG)
    publish(store, 1)

    with store.write() as tx:
        before = tx.execute(ROWS_READ).scalar_one()
        holders = token_holders(tx, store.jobs[-1].tokens)
        claims = claim(tx, {each.id: 32 for each in holders.endpoints}, Capacity(per_endpoint=32, requests=4096)).claims
        locked = lock_endpoints(tx, [endpoint.id], wait=True)
        assert len(record(tx, locked, [Result(each, OK, tx.now, 1) for each in claims])) == 32
        assert 32 < tx.execute(ROWS_READ).scalar_one() - before < BACKLOG / 5


@pytest.mark.parametrize("backend", ["sqlite"])
def test_publishing_and_sending_take_no_more_steps_beside_other_tenants_endpoints_and_backlogs(store):
    def steps_beside(endpoints):
        engine.add_endpoints([f"other{endpoints}"] * endpoints)
        engine.publish_many(2, f"other{endpoints}")
        engine.queue.clear()
        steps = []

        def count_steps(connection, *_):
            connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 10)

        event.listen(sqlalchemy.Engine, "before_cursor_execute", count_steps)
        try:
            engine.publish()
            assert len(engine.run(reply(500))) == 1
        finally:
            event.remove(sqlalchemy.Engine, "before_cursor_execute", count_steps)
        return len(steps)

    engine = Engine(store)
    engine.add_endpoint()
    assert steps_beside(10) * 1.2 > steps_beside(300) > 0
