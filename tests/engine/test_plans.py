import contextlib
from functools import partial

import psycopg
import pytest
import sqlalchemy
from sqlalchemy import event, text

from tests.support.engine import OK, Engine, reply
from tests.support.pulling import PullingEngine
from webhooks_admin.access import pull_tokens
from webhooks_admin.endpoints import creating, lifecycle
from webhooks_admin.engine.capacity import Capacity
from webhooks_admin.engine.claims import claim
from webhooks_admin.engine.recording import record
from webhooks_admin.publishing import publisher
from webhooks_admin.queue.due import DueSince, endpoints_with_tokens
from webhooks_admin.sending.results import Result

BACKLOG = 8000  # PostgreSQL rightly reads a table of fewer rows whole
ROWS_READ = text(
    "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int FROM pg_class WHERE relname ~ 'deliveries|queue'"
)


def note_rows_read(store):
    """A list that gets, for each transaction that writes from now on, the rows and index entries that it read."""
    read = []

    @contextlib.contextmanager
    def counting(write):
        with write() as tx:
            # The server's counts run on over several transactions, until it gets round to reporting them.
            before = tx.execute(ROWS_READ).scalar_one()
            yield tx
            read.append(tx.execute(ROWS_READ).scalar_one() - before)

    store.write = partial(counting, store.write)
    return read


def publish(store, count):
    with store.write() as tx:
        for _ in range(max(1, count // 1000)):
            publisher.publish_batch(tx, [publisher.NewMessage("acme", "a", b"1")] * min(count, 1000))


@pytest.mark.parametrize("backend", ["postgresql"])
@pytest.mark.parametrize("history", [0, BACKLOG])
def test_a_backlog_that_the_statistics_know_nothing_of_is_not_read_whole(store, history):
    with store.write() as tx:
        endpoint = creating.create_endpoint(tx, "acme", url="http://127.0.0.1:1/")
        lifecycle.disable(tx, None, endpoint.id)
    publish(store, history)
    with store.write() as tx:
        lifecycle.enable(tx, None, endpoint.id)
        tx.execute(text("ANALYZE"))
    publish(store, BACKLOG)
    publish(store, 1)

    with store.write() as tx:
        before = tx.execute(ROWS_READ).scalar_one()
        holders = endpoints_with_tokens(tx, store.jobs[-1].tokens)
        claims = claim(
            tx, {each: 32 for each, _ in holders}, Capacity(per_endpoint=32, requests=4096), DueSince()
        ).claims
        assert len(record(tx, [Result(each, OK, tx.now, 1) for each in claims]).counted) == 32
        assert 32 < tx.execute(ROWS_READ).scalar_one() - before < BACKLOG / 5


@pytest.mark.parametrize("backend", ["postgresql"])
def test_no_pull_reads_a_backlog_whole_whatever_the_statistics_know_of_it(store):
    engine = PullingEngine(store)
    with store.write() as tx:
        tokens = [pull_tokens.issue(creating.create_endpoint(tx, tenant, kind="pull")) for tenant in ("acme", "idle")]
        tx.execute(text("ANALYZE"))
    publish(store, BACKLOG)
    store.read, read = lambda: store.write(), note_rows_read(store)
    for _ in range(2):
        store.cache.forget()
        busy, idle = (pull_tokens.authenticate(store, token).endpoint_id for token in tokens)
        assert (engine.report(busy, engine.pull(busy)), engine.pull(idle)) == (10, [])
        assert 0 < sum(read) < BACKLOG / 5
        with store.write() as tx:
            tx.execute(text("ANALYZE"))
        read.clear()


def work_beside_a_stuck_line(engine):
    """Send a delivery with another key, and add a delivery to the stuck ordering group."""
    engine.publish_keyed(["free", "free", "stuck"])
    assert len(engine.run()) == 2


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_stuck_group_that_the_statistics_know_nothing_of_is_not_read_whole(store):
    engine = Engine(store)
    engine.add_endpoint(ordered=True)
    with store.write() as tx:
        tx.execute(text("ANALYZE"))
    for _ in range(BACKLOG // 1000):
        engine.publish_keyed(["stuck"] * 1000)
    engine.run(reply(500))
    read = note_rows_read(store)
    work_beside_a_stuck_line(engine)
    assert 0 < sum(read) < BACKLOG / 5


@contextlib.contextmanager
def sqlite_steps():
    steps = []

    def count_steps(connection, *_):
        connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 10)

    event.listen(sqlalchemy.Engine, "begin", count_steps)
    try:
        yield steps
    finally:
        event.remove(sqlalchemy.Engine, "begin", count_steps)


@pytest.mark.parametrize("backend", ["sqlite"])
def test_other_keys_take_no_more_steps_beside_a_long_stuck_group(store):
    def steps_beside(more):
        engine.publish_keyed(["stuck"] * more)
        engine.run(reply(500))
        with sqlite_steps() as steps:
            work_beside_a_stuck_line(engine)
        return len(steps)

    engine = Engine(store)
    engine.add_endpoint(ordered=True)
    assert steps_beside(10) * 1.2 > steps_beside(1000) > 0


@pytest.mark.parametrize("backend", ["sqlite"])
def test_publishing_and_sending_take_no_more_steps_beside_other_tenants_endpoints_and_backlogs(store):
    def steps_beside(endpoints):
        engine.add_endpoints([f"other{endpoints}"] * endpoints)
        engine.publish_many(2, f"other{endpoints}")
        engine.queue.clear()
        with sqlite_steps() as steps:
            engine.publish()
            assert len(engine.run(reply(500))) == 1
        return len(steps)

    engine = Engine(store)
    engine.add_endpoint()
    assert steps_beside(10) * 1.2 > steps_beside(300) > 0


@pytest.mark.parametrize("backend", ["postgresql"])
def test_under_a_held_snapshot_a_claim_does_not_read_through_what_was_sent_before_the_last_poll(store):
    engine = Engine(store)
    engine.add_endpoint()
    with psycopg.connect(store.settings.database) as backup:
        backup.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM queue")
        engine.publish_many(3000)
        engine.run()
        engine.clock.advance(5)
        engine.poll()
        engine.publish()
        read = note_rows_read(store)
        assert len(engine.run()) == 1
    assert 0 < sum(read) < 50
